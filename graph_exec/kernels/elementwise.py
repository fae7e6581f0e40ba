"""Elementwise operators. Each float16 one is computed in float32 and rounded."""

import functools
import math
import operator
from collections.abc import Callable

from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.graph_exec.kernels.tools import arithmetic
from relay_lite.graph_exec.kernels.tools.arithmetic import cast, widened
from relay_lite.graph_exec.kernels.tools.tensors import Tensor, extents_of
from relay_lite.graph_exec.loops import elementary, libm, mathlib
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.values import Opcode, Value, compute, literal, select
from relay_lite.ir.types import TensorType
from relay_lite.ops import elementwise as ops
from relay_lite.ops.creation import Arange, Iota
from relay_lite.ops.nn.activations import LeakyRelu, Relu


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.is_float else x


_FORMULAS: dict[type[ops.Pointwise], Callable[..., Value]] = {
    ops.Copy: lambda x: x,
    ops.Negative: operator.neg,
    ops.Abs: abs,
    ops.Sign: lambda x: (x > 0).converted(x.dtype) - (x < 0).converted(x.dtype),
    Relu: lambda x: select(x < 0, 0, x),
    ops.Floor: _rounding(lambda x: compute(Opcode.FLOOR, x)),
    ops.Ceil: _rounding(lambda x: compute(Opcode.CEIL, x)),
    ops.Trunc: _rounding(lambda x: compute(Opcode.TRUNC, x)),
    ops.Round: _rounding(arithmetic.round_half_away),
    ops.Sqrt: lambda x: compute(Opcode.SQRT, x),
    ops.Rsqrt: lambda x: 1 / compute(Opcode.SQRT, x),
    ops.Isnan: lambda x: x.ne(x),
    ops.Isinf: lambda x: abs(x).eq(math.inf),
    ops.Isfinite: lambda x: abs(x) < math.inf,
    ops.LogicalNot: operator.invert,
    ops.BitwiseNot: operator.invert,
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Divide: arithmetic.divide,
    ops.FloorDivide: arithmetic.floor_divide,
    ops.FloorMod: arithmetic.floor_remainder,
    ops.TruncDivide: arithmetic.trunc_divide,
    ops.TruncMod: arithmetic.trunc_remainder,
    ops.Maximum: arithmetic.maximum,
    ops.Minimum: arithmetic.minimum,
    ops.Equal: Value.eq,
    ops.NotEqual: Value.ne,
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
    ops.LogicalAnd: operator.and_,
    ops.LogicalOr: operator.or_,
    ops.LogicalXor: operator.xor,
    ops.BitwiseAnd: operator.and_,
    ops.BitwiseOr: operator.or_,
    ops.BitwiseXor: operator.xor,
    ops.LeftShift: lambda a, count: arithmetic.shift(a, count, left=True),
    ops.RightShift: lambda a, count: arithmetic.shift(a, count, left=False),
}
_BRANCHING_FORMULAS: dict[type[ops.Pointwise], Callable[..., Value]] = {
    ops.Exp: mathlib.exp,
    ops.Log: mathlib.log,
    ops.Log2: functools.partial(mathlib.log, base=2),
    ops.Log10: functools.partial(mathlib.log, base=10),
    ops.Sigmoid: mathlib.sigmoid,
    ops.Erf: libm.erf,
    ops.Tanh: libm.tanh,
    ops.Sin: libm.sin,
    ops.Cos: functools.partial(libm.sin, cosine=True),
    ops.Tan: elementary.tan,
    ops.Asin: elementary.asin,
    ops.Acos: elementary.acos,
    ops.Atan: elementary.atan,
    ops.Sinh: elementary.sinh,
    ops.Cosh: elementary.cosh,
    ops.Asinh: elementary.asinh,
    ops.Acosh: elementary.acosh,
    ops.Atanh: elementary.atanh,
    ops.Log1p: elementary.log1p,
    ops.Expm1: elementary.expm1,
    ops.Power: libm.power,
    ops.Mod: lambda k, a, b: libm.fmod(k, a, b) if a.is_float else arithmetic.remainder(a, b),
}


def _each(result: TensorType, formula: Callable[..., Value], *operands: Tensor) -> Tensor:
    shape = extents_of(result)
    spread = [operand.broadcast(shape) for operand in operands]
    return Tensor(
        operands[0].k,
        shape,
        result.dtype,
        lambda index: cast(formula(*[widened(x[index]) for x in spread]), result.dtype),
    )


@compose.register
def _pointwise(op: ops.Pointwise, k: KernelBuilder, result: TensorType, *xs: Tensor) -> Tensor:
    if type(op) in _BRANCHING_FORMULAS:
        return _each(result, functools.partial(_BRANCHING_FORMULAS[type(op)], k), *xs)
    return _each(result, _FORMULAS[type(op)], *xs)


@compose.register
def _cast(op: ops.Cast, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    return _each(result, lambda value: value, x)


@compose.register
def _reinterpret(op: ops.Reinterpret, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    if "bool" in (x.dtype, op.dtype) or x.dtype == op.dtype:
        return x.mapped(op.dtype, lambda value: cast(value, op.dtype))
    return x.mapped(op.dtype, lambda value: value.bits_as(op.dtype))


def _attribute(number: float, dtype: str) -> Value:
    """A float attribute, cast to an operand's dtype."""
    if dtype == "float32":  # A literal is rounded as it is written, so no float64 is left to run.
        return literal(number, dtype)
    return widened(cast(literal(number, "float64"), dtype))


@compose.register
def _clip(op: ops.Clip, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    low, high = _attribute(op.a_min, x.dtype), _attribute(op.a_max, x.dtype)

    def clip(value: Value) -> Value:
        capped = select(value > high, high, value)
        return select(capped < low, low, capped)

    return _each(result, clip, x)


@compose.register
def _leaky_relu(op: LeakyRelu, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    alpha = _attribute(op.alpha, x.dtype)
    return _each(result, lambda value: select(value > 0, value, value * alpha), x)


@compose.register
def _where(op: ops.Where, k: KernelBuilder, result: TensorType, *operands: Tensor) -> Tensor:
    return _each(result, lambda condition, x, y: select(cast(condition, "bool"), x, y), *operands)


@compose.register
def _arange(op: Arange, k: KernelBuilder, result: TensorType, *bounds: Tensor) -> Tensor:
    start, _, step = bounds
    counts = compose(Iota(result.exact_shape, result.dtype), k, result)
    return _each(result, operator.add, start, _each(result, operator.mul, counts, step))
