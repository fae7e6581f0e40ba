"""ONNX's operators that make, measure and rearrange tensors."""

import itertools
import math

import numpy as np

from relay_lite import op
from relay_lite.errors import TypeCheckError, UnsupportedError
from relay_lite.frontend.onnx.files import constant_of
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ops.movement import reshape_to
from relay_lite.ops.rules import broadcast_shapes, normalize_axes, normalize_axis

_MAX_RANGE = 2**28


@converts("Constant")
def _constant(node: Node) -> Expr:
    if (tensor := node.attribute("value")) is not None:
        return constant_of(tensor)
    for name, dtype in (("float", "float32"), ("int", "int64")):
        value = node.attribute(f"value_{name}", node.attribute(f"value_{name}s"))
        if value is not None:
            return Constant(np.array(value, dtype))
    raise UnsupportedError("only dense tensors of numbers are supported")


@converts("ConstantOfShape")
def _constant_of_shape(node: Node) -> Expr:
    tensor = node.attribute("value")
    fill = Constant(np.float32(0)) if tensor is None else reshape_to(constant_of(tensor), ())
    return op.broadcast_to(fill, node.numbers(0, "shape"))


@converts("Range")
def _range(node: Node) -> Expr:
    node.attribute("stash_type")
    (start,), (limit,), (delta,) = map(node.numbers, range(3), ("start", "limit", "delta"))
    count = max(math.ceil((limit - start) / delta), 0)
    if count > _MAX_RANGE:
        raise UnsupportedError(f"a range of more than {_MAX_RANGE:,} numbers is not supported")
    return Constant((start + np.arange(count) * delta).astype(node.dtype()))


@converts("Shape")
def _shape(node: Node) -> Expr:
    dims = node.shape()[node.attribute("start", 0) : node.attribute("end")]
    return Constant(np.array(dims, np.int64))


@converts("Reshape")
def _reshape(node: Node) -> Expr:
    shape = node.numbers(1, "shape")
    if min(shape, default=0) < -1:  # Relay would read these as codes.
        raise TypeCheckError(f"cannot reshape to {shape}")
    return op.reshape(node[0], shape, node.attribute("allowzero", 0))


@converts("Flatten")
def _flatten(node: Node) -> Expr:
    shape, axis = node.shape(), node.attribute("axis", 1)
    if axis != len(shape):
        axis = normalize_axis(axis, len(shape))
    return reshape_to(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


@converts("Squeeze")
def _squeeze(node: Node) -> Expr:
    return op.squeeze(node[0], node.numbers(1, "axes") or None)


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Expr:
    listed, dims = node.numbers(1, "axes"), iter(node.shape())
    rank = len(node.shape()) + len(listed)
    axes = normalize_axes(listed, rank)
    return reshape_to(node[0], [1 if axis in axes else next(dims) for axis in range(rank)])


@converts("Transpose")
def _transpose(node: Node) -> Expr:
    return op.transpose(node[0], node.attribute("perm"))


@converts("Expand")
def _expand(node: Node) -> Expr:
    return op.broadcast_to(node[0], broadcast_shapes(node.shape(), tuple(node.numbers(1, "shape"))))


@converts("Concat")
def _concat(node: Node) -> Expr:
    return op.concatenate(node.inputs, node.attribute("axis"))


@converts("Split")
def _split(node: Node) -> list[Expr]:
    axis = normalize_axis(node.attribute("axis", 0), len(node.shape()))
    extent, count = node.shape()[axis], node.attribute("num_outputs", node.output_count)
    sizes = node.numbers(1, "split")
    if not sizes:
        chunk = -(-extent // count)
        sizes = [max(min(chunk, extent - chunk * part), 0) for part in range(node.output_count)]
    if sum(sizes) != extent or min(sizes) < 0:
        raise TypeCheckError(f"cannot split {extent} into {sizes}")
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [op.strided_slice(node[0], [begin], [end], axes=[axis]) for begin, end in edges]


@converts("Slice")
def _slice(node: Node) -> Expr:
    starts, ends = node.numbers(1, "starts"), node.numbers(2, "ends")
    axes = normalize_axes(node.numbers(3, "axes") or range(len(starts)), len(node.shape()))
    steps = node.numbers(4, "steps") or [1] * len(starts)
    # Going backwards from before the first element, ONNX takes it where Python takes nothing.
    starts = [max(start, -node.shape()[axis]) for start, axis in zip(starts, axes, strict=True)]
    return op.strided_slice(node[0], starts, ends, steps, axes)


@converts("Gather")
def _gather(node: Node) -> Expr:
    axis = normalize_axis(node.attribute("axis", 0), len(node.shape()))
    indices = node[1].astype("int64")
    zero, extent = (Constant(np.int64(n)) for n in (0, node.shape()[axis]))
    return op.take(node[0], op.where(indices < zero, indices + extent, indices), axis, mode="fast")


@converts("Pad")
def _pad(node: Node) -> Expr:
    rank, amounts = len(node.shape()), node.numbers(1, "pads")
    axes = normalize_axes(node.numbers(3, "axes") or range(rank), rank)
    pairs = dict(
        zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True)
    )
    given = node.optional(2)
    fill = node.scalar(node.attribute("value", 0)) if given is None else reshape_to(given, ())
    if (mode := node.attribute("mode", "constant")) == "wrap":
        raise UnsupportedError("mode 'wrap' is not supported")
    return op.nn.pad(node[0], [pairs.get(axis, (0, 0)) for axis in range(rank)], fill, mode)
