"""ONNX's products, convolutions, pools and norms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from relay_lite import op
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx import extents
from relay_lite.frontend.onnx.extents import Extent, are_known, are_numbers, reshaped
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Expr
from relay_lite.ops.rules import normalize_axis

_WINDOWED: dict[str, Sequence[Callable[..., Expr]]] = {
    "Conv": (op.nn.conv1d, op.nn.conv2d, op.nn.conv3d),
    "MaxPool": (op.nn.max_pool1d, op.nn.max_pool2d, op.nn.max_pool3d),
    "AveragePool": (op.nn.avg_pool1d, op.nn.avg_pool2d, op.nn.avg_pool3d),
}


@converts("MatMul")
def _matmul(node: Node) -> Expr:
    """numpy's rule: a vector gains an axis that the result loses again, and batches broadcast."""
    (a, b), left, right = node.inputs, node.shape(0), node.shape(1)
    kept = (*left[-2:-1], *right[1:][-1:])
    if len(right) == 1:
        return reshaped(op.nn.matmul(a, reshaped(b, (*right, 1))), left[:-1])
    if len(right) == 2:
        return op.nn.matmul(a, b)
    batch = extents.common_shape(left[:-2], right[:-2])

    def batched(x: Expr, shape: tuple[Extent, ...]) -> Expr:
        matrix = (1, *shape)[-2:]
        if all(extent == 1 for extent in shape[:-2]):
            return reshaped(x, (1, *matrix))
        whole = x if shape[:-2] == batch else extents.broadcast(x, batch + matrix)
        return reshaped(whole, (extents.product(batch), *matrix))

    product = op.nn.batch_matmul(batched(a, left), batched(b, right), transpose_b=False)
    return reshaped(product, batch + kept)


@converts("Gemm")
def _gemm(node: Node) -> Expr:
    def scaled(x: Expr, factor: float) -> Expr:
        return x if factor == 1 else x * node.scalar(factor)

    flips = {"transpose_a": node.attribute("transA", 0), "transpose_b": node.attribute("transB", 0)}
    result = scaled(op.nn.matmul(node[0], node[1], **flips), node.attribute("alpha", 1))
    addend, beta = node.optional(2), node.attribute("beta", 1)
    return result if addend is None or beta == 0 else result + scaled(addend, beta)


def _window(node: Node, sizes: Sequence[int]) -> tuple[Callable[..., Expr], dict[str, Any]]:
    """The builder for this many spatial axes, and its strides, dilation and padding.

    Automatic padding may depend on dynamic dimensions, and then needs `_padded_first`.
    """
    rank, builders = node.rank() - 2, _WINDOWED[node.op_type]
    if not 1 <= rank <= len(builders):
        raise UnsupportedError(f"{rank} spatial axes are not supported")
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    padding = node.attribute("pads", [0] * 2 * rank)
    match node.attribute("auto_pad", "NOTSET"):
        case "SAME_UPPER" | "SAME_LOWER" as side:
            axes = zip(node.shape()[2:], sizes, strides, dilations, strict=True)
            pairs = [_same_padding(n, (k - 1) * d + 1, s, side) for n, k, s, d in axes]
            padding = [before for before, _ in pairs] + [after for _, after in pairs]
        case "VALID":
            padding = [0] * 2 * rank
        case other if other not in ("NOTSET", ""):
            raise UnsupportedError(f"auto_pad={other!r} is not supported")
    return builders[rank - 1], {"strides": strides, "dilation": dilations, "padding": padding}


def _same_padding(extent: Extent, reach: int, stride: int, side: str) -> tuple[Extent, Extent]:
    """What makes the output `extent / stride` long, rounded up."""
    lacking: Extent = reach - 1
    if isinstance(extent, int) or (stride > 1 and reach > 1):
        last_start = extents.times(extents.quotient(extents.minus(extent, 1), stride), stride)
        lacking = extents.minus(extents.plus(last_start, reach), extent)
    total = extents.larger(lacking, 0)
    before = extents.quotient(total if side == "SAME_UPPER" else extents.plus(total, 1), 2)
    # Cropping what no window reads keeps `max` out of the formula for the output's extent.
    return before, extents.minus(total if isinstance(lacking, int) else lacking, before)


def _padded_first(x: Expr, window: dict[str, Any], fill: Expr) -> tuple[Expr, dict[str, Any]]:
    """An operand and its window, with padding that no attribute can hold applied beforehand."""
    if are_numbers(padding := window["padding"]):
        return x, window
    rank = len(padding) // 2
    widths = [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)]
    return extents.padded(x, widths, fill), window | {"padding": [0] * 2 * rank}


@converts("Conv")
def _conv(node: Node) -> Expr:
    weight = node.static_shape(1, "weight")
    sizes, groups = node.attribute("kernel_shape", weight[2:]), node.attribute("group", 1)
    convolve, window = _window(node, sizes)
    x, window = _padded_first(node[0], window, node.scalar(0))
    result = convolve(x, node[1], groups=groups, channels=weight[0], kernel_size=sizes, **window)
    bias = node.optional(2)
    return result if bias is None else op.nn.bias_add(result, bias)


@converts("MaxPool", "AveragePool")
def _pool(node: Node) -> Expr:
    node.attribute("storage_order")  # It concerns only the second output, the positions.
    is_automatic = node.unread.get("auto_pad", b"") not in (b"NOTSET", b"")
    sizes, ceil_mode = (
        node.attribute("kernel_shape"),
        node.attribute("ceil_mode", 0) and not is_automatic,
    )
    pool, window = _window(node, sizes)
    with_padding = node.attribute("count_include_pad", 0)

    def pooled(x: Expr, fill: float) -> Expr:
        x, rest = _padded_first(x, window, node.scalar(fill))
        return pool(x, sizes, ceil_mode=ceil_mode, count_include_pad=with_padding, **rest)

    result = pooled(node[0], -math.inf if node.op_type == "MaxPool" else 0)
    if node.op_type == "AveragePool" and not with_padding and not are_numbers(window["padding"]):
        ones = node.typed(extents.broadcast(node.scalar(1), (1, 1, *node.shape()[2:])))
        return result / pooled(ones, 0)  # The share of each window that is not padding.
    return _without_late_windows(node, result, sizes, window) if ceil_mode else result


def _without_late_windows(
    node: Node, result: Expr, sizes: Sequence[int], window: dict[str, Any]
) -> Expr:
    """Unlike Relay, ONNX drops a last window that would start in the padding."""
    spatial, padding, strides = node.shape()[2:], window["padding"], window["strides"]
    axes = zip(spatial, padding, strides, strict=False)
    ends = [extents.ceil_quotient(extents.plus(n, before), stride) for n, before, stride in axes]
    rank = len(ends)
    trimmed = extents.sliced(result, range(2, 2 + rank), [0] * rank, ends, [1])
    if are_numbers(spatial):
        return trimmed
    # Which of the two lengths is the shorter does not depend on the extent.
    moves = zip(sizes, window["dilation"], strides, padding[rank:], strict=True)
    is_late = [after + stride > (size - 1) * step + 1 for size, step, stride, after in moves]
    if not any(is_late):
        return result
    batch, channels, *lengths = extents.extents_of(node.typed(result))
    kept = (end if late else n for end, late, n in zip(ends, is_late, lengths, strict=True))
    shape = batch, channels, *kept
    return reshaped(trimmed, shape) if are_known(shape) else trimmed


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Expr:
    reduce = op.mean if node.op_type == "GlobalAveragePool" else op.max
    return reduce(node[0], (0, 1), keepdims=True, exclude=True)


@converts("BatchNormalization")
def _batch_norm(node: Node) -> Expr:
    node.attribute("momentum")
    if node.attribute("training_mode", 0) or not node.attribute("spatial", 1):
        raise UnsupportedError("only inference with one statistic for each channel is supported")
    dtype = max(map(node.dtype, range(5)))  # The statistics may be wider than the data.
    x, gamma, beta, mean, variance = (operand.astype(dtype) for operand in node.inputs)
    epsilon = node.attribute("epsilon", 1e-5)
    return op.nn.batch_norm(x, gamma, beta, mean, variance, epsilon=epsilon)[0].astype(node.dtype())


def _over_rows(node: Node, axis: int, compute: Callable[[Expr, Extent], Expr]) -> Expr:
    """`compute(rows, length)` on the first input with the axes from `axis` on merged."""
    shape = node.shape()
    axis = normalize_axis(axis, len(shape))
    length = extents.product(shape[axis:])
    if axis == len(shape) - 1 and not are_known(shape):
        return compute(node[0], length)  # A `dyn.reshape` would forget the named dimensions.
    return reshaped(compute(reshaped(node[0], (*shape[:axis], length)), length), shape)


@converts("LayerNormalization")
def _layer_norm(node: Node) -> Expr:
    node.attribute("stash_type")  # The statistics are always kept in float32 at least.
    epsilon = node.attribute("epsilon", 1e-5)

    def normalized(rows: Expr, length: Extent) -> Expr:
        unused = extents.broadcast(node.scalar(0), [length])
        return op.nn.layer_norm(rows, unused, unused, epsilon=epsilon, center=False, scale=False)

    result = _over_rows(node, node.attribute("axis", -1), normalized) * node[1]
    bias = node.optional(2)
    return result if bias is None else result + bias


@converts("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Expr:
    softmax = op.nn.softmax if node.op_type == "Softmax" else op.nn.log_softmax
    if node.opset >= 13:
        return softmax(node[0], node.attribute("axis", -1))
    return _over_rows(node, node.attribute("axis", 1), lambda rows, _: softmax(rows))
