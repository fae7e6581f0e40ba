"""Rules for operators that work on each element alone. `y` is the result, and `g` its adjoint."""

import math
from collections.abc import Callable

import numpy as np

from relay_lite.ir.expr import Constant, Expr
from relay_lite.ops import creation, dynamic
from relay_lite.ops import elementwise as ops
from relay_lite.ops.annotation import Annotation, DeviceCopy
from relay_lite.ops.declaration import Operator
from relay_lite.ops.ordering import Argsort
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import (
    is_zero,
    number,
    one_where,
    only,
    shape_of,
)


def _either(condition: Expr, g: Expr) -> Shares:
    return only(condition, g), ops.Where()(condition, number(0, g), g)


def _power(y: Expr, g: Expr, a: Expr, b: Expr) -> Shares:
    """`a ** 0` is constant in `a`, and `0 ** b` in `b`, though the formulas give NaN there."""
    is_plain = isinstance(b, Constant) and np.asarray(b.data).all()
    base = a if is_plain else one_where(ops.LogicalAnd()(is_zero(a), is_zero(b)), a)
    return g * (b * base ** (b - 1)), g * (y * ops.Log()(one_where(is_zero(a), a)))


_FORMULAS: dict[type[Operator], Callable[..., Shares]] = {
    ops.Copy: lambda y, g, x: [g],
    ops.Cast: lambda y, g, x: [g],
    ops.Reinterpret: lambda y, g, x: [g],  # Between floats, it changes nothing.
    ops.Negative: lambda y, g, x: [-g],
    ops.Abs: lambda y, g, x: [g * ops.Sign()(x)],
    ops.Relu: lambda y, g, x: [only(y > 0, g)],
    ops.Sqrt: lambda y, g, x: [g / (y * 2)],
    ops.Rsqrt: lambda y, g, x: [g * (y / x * -0.5)],
    ops.Exp: lambda y, g, x: [g * y],
    ops.Expm1: lambda y, g, x: [g * ops.Exp()(x)],
    ops.Log: lambda y, g, x: [g / x],
    ops.Log2: lambda y, g, x: [g / (x * math.log(2))],
    ops.Log10: lambda y, g, x: [g / (x * math.log(10))],
    ops.Log1p: lambda y, g, x: [g / (x + 1)],
    ops.Erf: lambda y, g, x: [g * (ops.Exp()(-x * x) * (2 / math.sqrt(math.pi)))],
    ops.Tanh: lambda y, g, x: [g * ((1 - y) * (1 + y))],
    ops.Sigmoid: lambda y, g, x: [g * (y * (1 - y))],
    ops.Sin: lambda y, g, x: [g * ops.Cos()(x)],
    ops.Cos: lambda y, g, x: [-g * ops.Sin()(x)],
    ops.Tan: lambda y, g, x: [g * (1 + y * y)],
    ops.Asin: lambda y, g, x: [g * ops.Rsqrt()((1 - x) * (1 + x))],
    ops.Acos: lambda y, g, x: [-g * ops.Rsqrt()((1 - x) * (1 + x))],
    ops.Atan: lambda y, g, x: [g / (1 + x * x)],
    ops.Sinh: lambda y, g, x: [g * ops.Cosh()(x)],
    ops.Cosh: lambda y, g, x: [g * ops.Sinh()(x)],
    ops.Asinh: lambda y, g, x: [g / ops.Cosh()(y)],
    ops.Acosh: lambda y, g, x: [g / ops.Sinh()(y)],
    ops.Atanh: lambda y, g, x: [g / ((1 - x) * (1 + x))],
    ops.Add: lambda y, g, a, b: [g, g],
    ops.Subtract: lambda y, g, a, b: [g, -g],
    ops.Multiply: lambda y, g, a, b: [g * b, g * a],
    ops.Divide: lambda y, g, a, b: [g / b, -g * (y / b)],
    ops.Mod: lambda y, g, a, b: [g, g * ops.Round()((y - a) / b)],
    ops.FloorMod: lambda y, g, a, b: [g, -g * (a // b)],
    ops.TruncMod: lambda y, g, a, b: [g, -g * ops.TruncDivide()(a, b)],
    ops.Power: _power,
    ops.Maximum: lambda y, g, a, b: _either(a >= b, g),
    ops.Minimum: lambda y, g, a, b: _either(a <= b, g),
    ops.Where: lambda y, g, condition, a, b: [None, *_either(condition, g)],
    dynamic.DynamicFull: lambda y, g, value, shape: [g, None],
    Annotation: lambda y, g, x: [g],
}
_STEPWISE_CONSTANT = (
    *(ops.Sign, ops.Floor, ops.Ceil, ops.Trunc, ops.Round, ops.FloorDivide, ops.TruncDivide),
    *(creation.ZerosLike, creation.OnesLike, creation.Measurement, Argsort),
)


def _register(declaration: type[Operator], formula: Callable[..., Shares]) -> None:
    differentiate.register(declaration, lambda op, *values: formula(*values))


for _declaration, _formula in _FORMULAS.items():
    _register(_declaration, _formula)
for _declaration in _STEPWISE_CONSTANT:
    _register(_declaration, lambda y, g, *operands: [None] * len(operands))


@differentiate.register
def _clip(op: ops.Clip, y: Expr, g: Expr, x: Expr) -> Shares:
    return [only(ops.Equal()(x, y), g) if op.a_min < op.a_max else None]


@differentiate.register
def _leaky_relu(op: ops.LeakyRelu, y: Expr, g: Expr, x: Expr) -> Shares:
    return [ops.Where()(x > 0, g, g * op.alpha)]


@differentiate.register
def _arange(op: dynamic.Arange, y: Expr, g: Expr, *bounds: Expr) -> Shares:
    return [g, None, g * creation.Iota(shape_of(g), op.dtype)()]


@differentiate.register
def _device_copy(op: DeviceCopy, y: Expr, g: Expr, x: Expr) -> Shares:
    return [DeviceCopy(op.dst_virtual_device, op.src_virtual_device)(g)]
