"""ONNX's products, convolutions, pools and norms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from relay_lite import op
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Expr
from relay_lite.ir.types import TensorType
from relay_lite.ops.movement import reshape_to
from relay_lite.ops.rules import broadcast_shapes, normalize_axis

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
        return reshape_to(op.nn.matmul(a, reshape_to(b, (*right, 1))), left[:-1])
    if len(right) == 2:
        return op.nn.matmul(a, b)
    batch = TensorType(broadcast_shapes(left[:-2], right[:-2])).concrete_shape

    def batched(x: Expr, shape: tuple[int, ...]) -> Expr:
        matrix = (1, *shape)[-2:]
        if math.prod(shape[:-2]) == 1:
            return reshape_to(x, (1, *matrix))
        whole = x if shape[:-2] == batch else op.broadcast_to(x, batch + matrix)
        return reshape_to(whole, (math.prod(batch), *matrix))

    product = op.nn.batch_matmul(batched(a, left), batched(b, right), transpose_b=False)
    return reshape_to(product, batch + kept)


@converts("Gemm")
def _gemm(node: Node) -> Expr:
    def scaled(x: Expr, factor: float) -> Expr:
        return x if factor == 1 else x * node.scalar(factor)

    flips = {"transpose_a": node.attribute("transA", 0), "transpose_b": node.attribute("transB", 0)}
    result = scaled(op.nn.matmul(node[0], node[1], **flips), node.attribute("alpha", 1))
    addend, beta = node.optional(2), node.attribute("beta", 1)
    return result if addend is None or beta == 0 else result + scaled(addend, beta)


def _window(node: Node, sizes: Sequence[int]) -> tuple[Callable[..., Expr], dict[str, Any]]:
    """The builder for this many spatial axes, and its strides, dilation and padding."""
    rank, builders = len(node.shape()) - 2, _WINDOWED[node.op_type]
    if not 1 <= rank <= len(builders):
        raise UnsupportedError(f"{rank} spatial axes are not supported")
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    padding = node.attribute("pads", [0] * 2 * rank)
    match node.attribute("auto_pad", "NOTSET"):
        case "SAME_UPPER" | "SAME_LOWER" as side:
            axes = zip(node.shape()[2:], sizes, strides, dilations, strict=True)
            totals = [max((n - 1) // s * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
            less, more = [t // 2 for t in totals], [t - t // 2 for t in totals]
            padding = less + more if side == "SAME_UPPER" else more + less
        case "VALID":
            padding = [0] * 2 * rank
        case other if other not in ("NOTSET", ""):
            raise UnsupportedError(f"auto_pad={other!r} is not supported")
    return builders[rank - 1], {"strides": strides, "dilation": dilations, "padding": padding}


@converts("Conv")
def _conv(node: Node) -> Expr:
    sizes = node.attribute("kernel_shape", node.shape(1)[2:])
    convolve, window = _window(node, sizes)
    groups, filters = node.attribute("group", 1), node.shape(1)[0]
    result = convolve(
        node[0], node[1], groups=groups, channels=filters, kernel_size=sizes, **window
    )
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
    result = pool(node[0], sizes, ceil_mode=ceil_mode, count_include_pad=with_padding, **window)
    if not ceil_mode:
        return result
    # Unlike Relay, ONNX drops a last window that would start in the padding.
    axes = zip(node.shape()[2:], window["padding"], window["strides"], strict=False)
    ends = [-(-(extent + before) // stride) for extent, before, stride in axes]
    return op.strided_slice(result, [0] * len(ends), ends, axes=range(2, 2 + len(ends)))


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


def _as_rows(node: Node, axis: int) -> tuple[Expr, int]:
    """The first input with the axes from `axis` on merged, and the extent of the merged one."""
    axis = normalize_axis(axis, len(node.shape()))
    length = math.prod(node.shape()[axis:])
    return reshape_to(node[0], (*node.shape()[:axis], length)), length


@converts("LayerNormalization")
def _layer_norm(node: Node) -> Expr:
    node.attribute("stash_type")  # The statistics are always kept in float32 at least.
    rows, length = _as_rows(node, node.attribute("axis", -1))
    unused, epsilon = op.broadcast_to(node.scalar(0), [length]), node.attribute("epsilon", 1e-5)
    plain = op.nn.layer_norm(rows, unused, unused, epsilon=epsilon, center=False, scale=False)
    result, bias = reshape_to(plain, node.shape()) * node[1], node.optional(2)
    return result if bias is None else result + bias


@converts("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Expr:
    softmax = op.nn.softmax if node.op_type == "Softmax" else op.nn.log_softmax
    if node.opset >= 13:
        return softmax(node[0], node.attribute("axis", -1))
    rows, _ = _as_rows(node, node.attribute("axis", 1))
    return reshape_to(softmax(rows), node.shape())
