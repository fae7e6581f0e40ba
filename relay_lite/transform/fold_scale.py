"""Folding a per-channel factor, such as a batch norm's, into the weight beside it.

The public passes fold wherever Relay's did, which rounds each weight once more. Where the terms
of a sum cancel, that rounding can be all that is left, and a factor above 1 can overflow them. So
the compiler folds only powers of two up to 1, into constants. Any other factor stays where it was
written, and the product's kernel applies it to each result while that is still in a register.
"""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from relay_lite.ir.analysis import use_counts
from relay_lite.ir.expr import Call, Constant, Expr, Function, Var, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ops.declaration import Operator
from relay_lite.ops.elementwise import Add, Multiply, Subtract
from relay_lite.ops.nn.activations import BiasAdd
from relay_lite.ops.nn.convolution import Convolution
from relay_lite.ops.nn.matmuls import Linear
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.fold_constant import fold_call
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite

_MAX_SHIFTS = 4
_LARGEST_SHIFT = 2.0**100  # Adding it cannot overflow, which the scaled sum would hide.


@attrs.frozen
class _Folder:
    shared: set[Expr]
    is_eager: bool

    def backward(self, e: Expr) -> Expr | None:
        """(conv(x, W) + b) * s -> conv(x, W * s) + b * s; likewise after `dense`."""
        if (found := _as_scaled(e)) and (self.is_eager or _only_lowers_exponents(found[1])):
            return self.scaled(*found, _MAX_SHIFTS)
        return None

    def scaled(self, e: Expr, scale: Array, steps_left: int) -> Expr | None:
        """`e * scale` without the multiplication, if `e` is a product that only this one uses."""
        if e in self.shared or not isinstance(e, Call):
            return None
        operands: list[Expr | None]
        match e:
            case Call(Add() | Subtract(), [x, Constant() as amount]) if steps_left:
                if not (self.is_eager or (np.abs(as_numpy(amount.data)) < _LARGEST_SHIFT).all()):
                    return None
                operands = [self.scaled(x, scale, steps_left - 1), self.times(amount, scale)]
            case Call(Convolution() | Linear(), [x, weight]):
                operands = [x, self.scaled_filters(e, weight, scale)]
            case _ if not (self.is_eager and steps_left):
                return None
            case Call(Operator(commutes_with_scaling=True), [x]) if (scale > 0).all():
                operands = [self.scaled(x, scale, steps_left - 1)]
            case Call(BiasAdd(axis), [x, bias]) if (along := _along(scale, e, axis)) is not None:
                operands = [self.scaled(x, scale, steps_left - 1), self.times(bias, along)]
            case Call(Add() | Subtract(), terms):
                operands = [self.scaled(term, scale, steps_left - 1) for term in terms]
                for position, term in enumerate(terms):
                    if any(operands) and term.checked_type != e.checked_type:
                        operands[position] = operands[position] or self.times(term, scale)
            case _:
                return None
        found = [operand for operand in operands if operand is not None]
        return e.attrs(*found) if len(found) == len(operands) else None

    def scaled_filters(self, product: Call, weight: Expr, scale: Array) -> Expr | None:
        if isinstance(op := product.attrs, Convolution):
            result_axis, axis = op.result_layout.index("C"), op.kernel_layout.index("O")
        else:
            result_axis, axis = -1, 0 if op.transpose_b else 1
        return self.scaled_weight(weight, _along(scale, product, result_axis), axis)

    def scaled_weight(self, weight: Expr, factors: Array | None, axis: int) -> Expr | None:
        t = tensor_type(weight)
        if factors is None or factors.dtype != t.dtype or factors.size not in (1, t.shape[axis]):
            return None
        if weight in self.shared and not self.is_eager:
            return None  # Each use would get a copy of its own.
        return self.times(weight, factors.reshape([-1 if n == axis else 1 for n in range(t.rank)]))

    def times(self, e: Expr, scale: Array) -> Expr | None:
        """None if the product overflows or underflows: that would change more than rounding."""
        if not isinstance(e, Constant):
            return e * Constant(scale) if self.is_eager else None
        try:
            with np.errstate(all="raise"):
                return Constant(as_numpy(e.data) * scale)
        except FloatingPointError:
            return None

    def forward(self, e: Expr) -> Expr | None:
        """conv(x * s + b, W) -> conv(x + b / s, W * s); likewise before `dense`."""
        match e:
            case Call(Convolution() as op, [x, weight]):
                is_depthwise = 1 < op.groups == tensor_type(x).shape[op.data_layout.index("C")]
                if op.groups > 1 and not is_depthwise:
                    return None
                data_axis = op.data_layout.index("C")
                axis = op.kernel_layout.index("O" if is_depthwise else "I")
            case Call(Linear() as op, [x, weight]):
                data_axis, axis = -2 if op.transpose_a else -1, 1 if op.transpose_b else 0
            case _:
                return None
        if (found := self.factored(x, _MAX_SHIFTS)) is None or op.out_dtype:
            return None
        folded = self.scaled_weight(weight, _along(found[1], x, data_axis), axis)
        return None if folded is None else op(found[0], folded)

    def factored(self, e: Expr, steps_left: int) -> tuple[Expr, Array] | None:
        """`e` as something of its own type times a constant."""
        if e in self.shared:
            return None
        if found := _as_scaled(e):
            return found if found[0].checked_type == e.checked_type else None
        match e:
            case Call(
                Operator(commutes_with_scaling=True) | Add() | Subtract() | BiasAdd() as op,
                [x, *rest],
            ):
                if not steps_left or x.checked_type != e.checked_type:
                    return None
                if (found := self.factored(x, steps_left - 1)) is None:
                    return None
                inner, scale = found
                if not rest:
                    return (op(inner), scale) if (scale > 0).all() else None
                divisor = _along(scale, e, op.axis) if isinstance(op, BiasAdd) else scale
                if divisor is not None and isinstance(rest[0], Constant | Var):
                    return op(inner, rest[0] / Constant(divisor)), scale
        return None


def _as_scaled(e: Expr) -> tuple[Expr, Array] | None:
    match e:
        case Call(Multiply(), [x, Constant(data)] | [Constant(data), x]):
            scale = np.asarray(data)
            if scale.dtype in ("float32", "float64") and np.isfinite(scale).all() and scale.all():
                return x, scale
    return None


def _only_lowers_exponents(scale: Array) -> bool:
    return bool(((np.frexp(scale)[0] == 0.5) & (scale <= 1)).all())


def _along(scale: Array, beside: Expr, axis: int) -> Array | None:
    """The scale as a vector, if it varies only along this axis of `beside`, and adds no axis."""
    t = tensor_type(beside)
    if scale.ndim > t.rank:
        return None
    channels = ((1,) * (t.rank - scale.ndim) + scale.shape)[axis]
    return scale.ravel() if scale.size == channels and channels in (1, t.shape[axis]) else None


_Direction = Callable[[_Folder, Expr], Expr | None]


def _folding(name: str, level: int, is_eager: bool, directions: Sequence[_Direction]) -> Pass:
    def run(function: Function, mod: IRModule) -> Function:
        shared = {node for node, count in use_counts(function).items() if count > 1}
        folder = _Folder(shared, is_eager)
        rules = [functools.partial(direction, folder) for direction in directions]
        return rewrite(function, fold_call, *rules, shared=shared)

    return pure_pass(name, level, run)


def FoldScalesIntoConstants() -> Pass:
    """The compiler's `FoldScaleAxis`."""
    return _folding("FoldScaleAxis", 2, False, [_Folder.backward])


def BackwardFoldScaleAxis() -> Pass:
    """Moves a constant factor for each channel after a convolution or `dense` into its weight."""
    return _folding("BackwardFoldScaleAxis", 3, True, [_Folder.backward])


def ForwardFoldScaleAxis() -> Pass:
    """Moves a constant factor for each channel before a convolution or `dense` into its weight."""
    return _folding("ForwardFoldScaleAxis", 3, True, [_Folder.forward])


def FoldScaleAxis() -> Pass:
    """Folds in both directions."""
    return _folding("FoldScaleAxis", 3, True, [_Folder.backward, _Folder.forward])
