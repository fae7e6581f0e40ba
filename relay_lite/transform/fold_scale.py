"""Folding a per-channel factor, such as a batch norm's, into the weight before it."""

import numpy as np

from relay_lite.ir.analysis import use_counts
from relay_lite.ir.expr import Call, Constant, Expr, Function, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ops.contraction import MatrixProduct
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.elementwise import Add, Multiply, Subtract
from relay_lite.runtime.dtypes import Array
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.fold_constant import fold_call
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite

_MAX_SHIFTS = 4


def FoldScaleAxis() -> Pass:
    """(conv(x, W) + b) * s -> conv(x, W * s) + b * s, for constants; likewise after `dense`."""

    def run(function: Function, mod: IRModule) -> Function:
        shared = {node for node, count in use_counts(function).items() if count > 1}

        def fold(e: Expr) -> Expr | None:
            match e:
                case Call(Multiply(), [x, Constant(scale)] | [Constant(scale), x]):
                    return _scaled(x, np.asarray(scale), shared, _MAX_SHIFTS)
            return None

        return rewrite(function, fold_call, fold, shared=shared)

    return pure_pass("FoldScaleAxis", 3, run)


def _scaled(e: Expr, scale: Array, shared: set[Expr], shifts_left: int) -> Expr | None:
    """`e * scale` without the multiplication, if `e` is a product that only this one uses."""
    if e in shared or scale.dtype not in ("float32", "float64"):
        return None
    match e:
        case Call(Add() | Subtract() as shift, [x, Constant(amount)]) if shifts_left:
            if (inner := _scaled(x, scale, shared, shifts_left - 1)) is not None:
                if (folded := _safe_product(np.asarray(amount), scale)) is not None:
                    return shift(inner, folded)
        case Call(_, [_, operand]) if operand in shared:
            return None  # Each use would get a copy of its own.
        case Call(Convolution() as conv, [x, Constant(weight)]):
            axes = conv.result_layout.index("C"), conv.kernel_layout.index("O")
            if (folded := _scaled_weight(e, np.asarray(weight), scale, *axes)) is not None:
                return conv(x, folded)
        case Call(MatrixProduct() as product, [x, Constant(weight)]):
            axes = tensor_type(e).rank - 1, 0 if product.transpose_b else 1
            if (folded := _scaled_weight(e, np.asarray(weight), scale, *axes)) is not None:
                return product(x, folded)
    return None


def _scaled_weight(
    product: Expr, weight: Array, scale: Array, result_axis: int, weight_axis: int
) -> Constant | None:
    result = tensor_type(product)
    if scale.ndim > result.rank or weight.dtype != scale.dtype:
        return None
    channels = ((1,) * (result.rank - scale.ndim) + scale.shape)[result_axis]
    is_per_channel = channels == weight.shape[weight_axis] == result.shape[result_axis]
    if scale.size != channels or not (channels == 1 or is_per_channel):
        return None
    shape = [channels if axis == weight_axis else 1 for axis in range(weight.ndim)]
    return _safe_product(weight, scale.reshape(shape))


def _safe_product(values: Array, scale: Array) -> Constant | None:
    """The product, unless it overflows or underflows: that would change more than rounding."""
    if not (np.isfinite(scale).all() and scale.all()):
        return None
    try:
        with np.errstate(all="raise"):
            return Constant(values * scale)
    except FloatingPointError:
        return None
