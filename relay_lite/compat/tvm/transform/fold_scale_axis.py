"""Relay's `FoldScaleAxis`, which folds any factor into a weight, and so may change rounding."""

from relay_lite.ir.expr import Call, Constant, Expr, Var, tensor_type
from relay_lite.ops.declaration import Operator
from relay_lite.ops.elementwise import Add, Subtract
from relay_lite.ops.nn.activations import BiasAdd
from relay_lite.ops.nn.convolution import Convolution
from relay_lite.ops.nn.matmuls import Linear
from relay_lite.runtime.dtypes import Array
from relay_lite.transform.fold_scale import (
    MAX_SHIFTS,
    ScaleFolder,
    as_scaled,
    channel_factors,
    folding_scales,
)
from relay_lite.transform.manager import Pass


def BackwardFoldScaleAxis() -> Pass:
    """Moves a constant factor for each channel after a convolution or `dense` into its weight."""
    return folding_scales(
        "BackwardFoldScaleAxis", 3, lambda shared: [_EagerFolder(shared).backward]
    )


def ForwardFoldScaleAxis() -> Pass:
    """Moves a constant factor for each channel before a convolution or `dense` into its weight."""
    return folding_scales("ForwardFoldScaleAxis", 3, lambda shared: [_EagerFolder(shared).forward])


def FoldScaleAxis() -> Pass:
    """Folds in both directions."""
    return folding_scales(
        "FoldScaleAxis",
        3,
        lambda shared: [(folder := _EagerFolder(shared)).backward, folder.forward],
    )


class _EagerFolder(ScaleFolder):
    """It also goes through activations and sums, and scales weights that are not constants."""

    def backward(self, e: Expr) -> Expr | None:
        return self.scaled(*found, MAX_SHIFTS) if (found := as_scaled(e)) else None

    def scaled_operands(self, e: Call, scale: Array, steps_left: int) -> list[Expr | None]:
        match e:
            case Call(Convolution() | Linear(), [x, weight]):
                return [x, self.scaled_filters(e, weight, scale)]
            case _ if not steps_left:
                return []
            case Call(Add() | Subtract(), [x, Constant() as amount]):
                return [self.scaled(x, scale, steps_left - 1), self.times(amount, scale)]
            case Call(Operator(commutes_with_scaling=True), [x]) if (scale > 0).all():
                return [self.scaled(x, scale, steps_left - 1)]
            case Call(BiasAdd(axis), [x, bias]):
                if (factors := channel_factors(scale, e, axis)) is not None:
                    return [self.scaled(x, scale, steps_left - 1), self.times(bias, factors)]
            case Call(Add() | Subtract(), terms):
                operands = [self.scaled(term, scale, steps_left - 1) for term in terms]
                for position, term in enumerate(terms):
                    if any(operands) and term.checked_type != e.checked_type:
                        operands[position] = operands[position] or self.times(term, scale)
                return operands
        return []

    def times(self, e: Expr, scale: Array) -> Expr | None:
        return super().times(e, scale) if isinstance(e, Constant) else e * Constant(scale)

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
        if (found := self.factored(x, MAX_SHIFTS)) is None or op.out_dtype:
            return None
        folded = self.scaled_weight(weight, channel_factors(found[1], x, data_axis), axis)
        return None if folded is None else op(found[0], folded)

    def factored(self, e: Expr, steps_left: int) -> tuple[Expr, Array] | None:
        """`e` as something of its own type times a constant."""
        if e in self.shared:
            return None
        if found := as_scaled(e):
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
                divisor = channel_factors(scale, e, op.axis) if isinstance(op, BiasAdd) else scale
                if divisor is not None and isinstance(rest[0], Constant | Var):
                    return op(inner, rest[0] / Constant(divisor)), scale
        return None
