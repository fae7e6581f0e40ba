"""Quantising real numbers to integer codes and back, and the elementwise operators on codes."""

from collections.abc import Sequence

import numpy as np

from relay_lite import ops
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.precision import is_zero, round_half_even
from relay_lite.frontend.onnx.node import OnnxNode, converts
from relay_lite.frontend.onnx.operators.pools import average_pool
from relay_lite.frontend.onnx.operators.reductions import extreme
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ops.rules import normalize_axis
from relay_lite.runtime.dtypes import FLOATS, integer_range
from relay_lite.transform.fold_constant import FOLDING
from relay_lite.transform.rewrite import Rewriter

_CODES = ("int8", "uint8", "int16", "uint16")
_SHIFTER = np.float32(1.5 * 2**23)  # Adding it leaves the nearest integer in the lowest bits.


def parameter(node: OnnxNode, position: int, axis: int = -1, rank: int = 1) -> Expr | None:
    """A scale or a zero point. One number becomes a scalar, and a vector lies along `axis`."""
    if (given := node.optional(position)) is None or node.rank(position) != 1:
        return given
    if node.shape(position) == (1,):
        return node.typed(ops.reshape_to(given, []))
    return node.typed(ops.along_axis(given, normalize_axis(axis, rank), rank))


def scale_of(node: OnnxNode, position: int, axis: int = -1, rank: int = 1) -> Expr:
    """A `parameter` that is required, in float32."""
    scale = parameter(node, position, axis, rank)
    return (node[position] if scale is None else scale).astype("float32")


def folded_separately(x: Expr) -> Expr:
    """Folds arithmetic on weights. The importer's own folding would keep each step's result."""
    return Rewriter(FOLDING)(x)


def centered(codes: Expr, zero: Expr | None, dtype: str) -> Expr:
    wide = codes.astype(dtype)
    return wide if zero is None or is_zero(zero) else wide - zero.astype(dtype)


def encoded(steps: Expr, zero: Expr | None, dtype: str) -> Expr:
    """A float32 count of steps as a code. It rounds halves to even, and saturates. A NaN gets
    the least code, as in ONNX Runtime."""
    if dtype not in _CODES:
        raise UnsupportedError(f"quantising to {dtype} is not supported")
    least, most = Constant(np.float32(-(2**20))), Constant(np.float32(2**20))
    raised = ops.where(steps > least, steps, least)
    shifted = ops.where(raised < most, raised, most) + Constant(_SHIFTER)
    whole = ops.reinterpret(shifted, "int32") - Constant(_SHIFTER.view(np.int32))
    codes = whole if zero is None else whole + zero.astype("int32")
    return ops.clip(codes, *integer_range(dtype)).astype(dtype)


def _scale_and_zero(node: OnnxNode) -> tuple[Expr, Expr | None]:
    """The second and third inputs, shaped to broadcast against the first."""
    axis, block, rank = node.attribute("axis", 1), node.attribute("block_size", 0), node.rank()

    def spread(position: int) -> Expr | None:
        if not block or not node.has(position) or node.shape(position) in ((), (1,)):
            return parameter(node, position, axis if rank > 1 else 0, rank)
        along = normalize_axis(axis, rank)
        blocks = ops.floor_divide(extents.positions(node.shape()[along]), block)
        return ops.take(node[position], blocks, along, mode="fast")

    scale = spread(1)
    return node[1] if scale is None else scale, spread(2)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: OnnxNode) -> Expr:
    node.ignore("saturate")  # It concerns only float8.
    scale, zero = _scale_and_zero(node)
    dtype = node.dtype_attribute("output_dtype", "uint8" if zero is None else node.dtype(2))
    follows_scale = node.opset >= 23 and node.dtype(1) in FLOATS
    precision = node.dtype_attribute("precision", node.dtype(1) if follows_scale else "float32")
    steps: Expr = node[0].astype(precision) / scale.astype(precision)
    if precision == "float64":
        steps = round_half_even(steps)
    return _of_first_input(node, encoded(steps.astype("float32"), zero, dtype))


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(node: OnnxNode) -> Expr:
    scale, zero = _scale_and_zero(node)
    steps = centered(node[0], zero, "float32" if node.dtype() in _CODES else "int64")
    real = steps.astype("float32") * scale.astype("float32")
    return _of_first_input(node, real.astype(node.dtype_attribute("output_dtype", node.dtype(1))))


def _of_first_input(node: OnnxNode, result: Expr) -> Expr:
    return folded_separately(result) if isinstance(node[0], Constant) else result


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(node: OnnxNode) -> list[Expr]:
    x, axes = node[0], range(node.rank())
    low = ops.minimum(0, extreme(x, axes, keepdims=False, greatest=False))
    high = ops.maximum(0, extreme(x, axes, keepdims=False, greatest=True))
    scale = ops.where(ops.equal(high, low), node.scalar(1), (high - low) / 255)
    zero = encoded(-low / scale, None, "uint8")
    return [encoded(x / scale, zero, "uint8"), scale, zero]


def decoded(node: OnnxNode, position: int) -> Expr:
    """An input, decoded by the scale and the zero point that follow it."""
    steps = centered(node[position], parameter(node, position + 2), "float32")
    return steps * scale_of(node, position + 1)


def _zero_or_0(node: OnnxNode, position: int) -> Expr:
    zero = parameter(node, position)
    return Constant(np.float32(0)) if zero is None else zero.astype("float32")


def _fused(a: Expr, b: Expr, c: Expr) -> Expr:
    """a * b + c in float32, with an exact product."""
    return (a.astype("float64") * b.astype("float64") + c.astype("float64")).astype("float32")


@converts("com.microsoft.QLinearAdd")
def _add(node: OnnxNode) -> Expr:
    """The steps are ONNX Runtime's, since their order decides what is close to a half."""
    a_ratio, b_ratio = (scale_of(node, position) / scale_of(node, 6) for position in (1, 4))
    a_zero, b_zero, zero = (_zero_or_0(node, position) for position in (2, 5, 7))
    offset = zero - _fused(a_ratio, a_zero, b_ratio * b_zero)
    return encoded(_fused(node[0], a_ratio, _fused(node[3], b_ratio, offset)), None, node.dtype())


@converts("com.microsoft.QLinearMul")
def _multiply(node: OnnxNode) -> Expr:
    a, b = (centered(node[at], parameter(node, at + 2), "float32") for at in (0, 3))
    ratio = scale_of(node, 1) * scale_of(node, 4) / scale_of(node, 6)
    return encoded(a * b * ratio + _zero_or_0(node, 7), None, node.dtype())


@converts("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu")
def _activate(node: OnnxNode) -> Expr:
    name = node.op_type.removeprefix("QLinear")
    (result,) = node.call(name, decoded(node, 0), **node.other_attributes())
    return encoded(result / scale_of(node, 3), parameter(node, 4), node.dtype())


@converts("com.microsoft.QLinearSoftmax")
def _softmax(node: OnnxNode) -> Expr:
    axis, shape = node.axis(-1), node.shape()
    x = decoded(node, 0)
    if node.attribute("opset", 13) < 13:  # All the axes from that one on are a row.
        x = extents.reshaped(x, (*shape[:axis], extents.product(shape[axis:])))
    result = extents.reshaped(ops.nn.softmax(x, axis), shape)
    return encoded(result / scale_of(node, 3), parameter(node, 4), node.dtype())


@converts("com.microsoft.QLinearWhere")
def _where(node: OnnxNode) -> Expr:
    chosen = ops.where(node[0], decoded(node, 1), decoded(node, 4))
    return encoded(chosen / scale_of(node, 7), parameter(node, 8), node.dtype(1))


@converts("com.microsoft.QLinearAveragePool")
def _average(node: OnnxNode) -> Expr:
    order = list(range(node.rank()))
    if node.attribute("channels_last", 0):
        order.insert(1, order.pop())
    spatial = [node.shape()[axis] for axis in order[2:]]
    is_padded = any(node.unread.get("pads", ())) or b"SAME" in node.unread.get("auto_pad", b"")
    if list(node.unread.get("kernel_shape", ())) == spatial and not is_padded:
        node.other_attributes()  # ONNX Runtime takes this for a global pool, and rounds as there.
        return _averaged_over(node, order[2:])
    x = ops.transpose(decoded(node, 0), order)
    means = average_pool(node.with_inputs(x), pads_overhang=True)
    steps = ops.transpose(means, np.argsort(order).tolist()) / scale_of(node, 3)
    # ONNX Runtime adds this zero point before it rounds, so an odd one turns each tie around.
    return encoded(steps + _zero_or_0(node, 4), None, node.dtype())


@converts("com.microsoft.QLinearConcat")
def _concatenate(node: OnnxNode) -> Expr:
    parts = [decoded(node, position) for position in range(2, len(node.inputs), 3)]
    (joined,) = node.call("Concat", *parts, **node.other_attributes())
    return encoded(joined / scale_of(node, 0), parameter(node, 1), node.dtype(1))


@converts("com.microsoft.QLinearGlobalAveragePool")
def _global_average(node: OnnxNode) -> Expr:
    first = 1 if node.attribute("channels_last", 0) else 2
    return _averaged_over(node, range(first, first + node.rank() - 2))


def _averaged_over(node: OnnxNode, axes: Sequence[int]) -> Expr:
    count = extents.as_scalar(extents.product([node.shape()[axis] for axis in axes]))
    total = ops.sum(centered(node[0], parameter(node, 2), "int32"), axes, keepdims=True)
    ratio = scale_of(node, 1) / (scale_of(node, 3) * count.astype("float32"))
    return encoded(total.astype("float32") * ratio, parameter(node, 4), node.dtype())
