"""ONNX's operators that measure and rearrange tensors."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from relay_lite import op
from relay_lite.errors import TypeCheckError
from relay_lite.frontend.onnx import extents
from relay_lite.frontend.onnx.extents import Extent, are_known, are_numbers, as_scalar
from relay_lite.frontend.onnx.node import Node, converts, needs_fixed_shapes
from relay_lite.ir import dims
from relay_lite.ir.dims import Size
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ops.creation import ShapeOf
from relay_lite.ops.movement import reshape_to
from relay_lite.ops.resampling.blocks import DepthToSpace, SpaceToDepth
from relay_lite.ops.rules import normalize_axes, normalize_axis


@converts("Shape")
def _shape(node: Node) -> Expr:
    part = slice(node.attribute("start", 0), node.attribute("end"))
    if are_known(shape := node.shape()[part]):
        return extents.as_vector(shape)
    whole = ShapeOf("int64")(node[0])
    if len(shape) == node.rank():
        return whole
    start, end, _ = part.indices(node.rank())
    return op.strided_slice(whole, [start], [end])


@converts("Size")
def _size(node: Node) -> Expr:
    return as_scalar(extents.product(node.shape()))


@converts("Reshape")
def _reshape(node: Node) -> Expr:
    codes, allowzero = node.sizes(1, "shape"), node.attribute("allowzero", 0)
    if any(isinstance(code, int) and code < -1 for code in codes):  # Relay has more codes.
        raise TypeCheckError(
            f"cannot reshape to {['?' if isinstance(c, Expr) else c for c in codes]}"
        )
    old = node.shape()
    if are_numbers(codes) and (are_numbers(old) or not are_known(old)):
        return op.reshape(node[0], codes, allowzero)
    if not allowzero and 0 in codes[len(old) :]:
        raise TypeCheckError(f"a 0 in its shape has no dimension of {node[0].checked_type} to keep")
    new = [old[axis] if code == 0 and not allowzero else code for axis, code in enumerate(codes)]
    if not are_known(new):
        return extents.with_numbers(op.reshape(node[0], node[1], allowzero), new)
    if are_known(old) and new.count(-1) == 1 and 0 not in new:
        return reshape_to(node[0], [_left_over(old, new) if n == -1 else n for n in new])
    return reshape_to(node[0], new)


def _left_over(old: Sequence[Size], new: Sequence[Size]) -> Size:
    """What -1 stands for. Sums such as `past + n` cancel only before they are multiplied out."""
    above, below = list(old), []
    for size in new:
        if size in above:
            above.remove(size)
        elif size != -1:
            below.append(size)
    return dims.product(above) // dims.product(below)


@converts("Flatten")
def _flatten(node: Node) -> Expr:
    shape, axis = node.shape(), node.attribute("axis", 1)
    if axis != len(shape):
        axis = normalize_axis(axis, len(shape))
    return extents.reshaped(node[0], (extents.product(shape[:axis]), extents.product(shape[axis:])))


@converts("Squeeze")
def _squeeze(node: Node) -> Expr:
    axes = node.numbers(1, "axes")
    if not axes and node.optional(1) is not None:
        return node[0]
    if not axes and not are_numbers(node.shape()):
        reason = f"with no axes, its rank depends on the sizes in {node[0].checked_type}"
        if not are_known(shape := node.shape()):
            raise needs_fixed_shapes(reason)
        return reshape_to(node[0], [n for n in shape if node.holds(n - 1, reason)])
    return op.squeeze(node[0], axes or None)


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Expr:
    listed, shape = node.numbers(1, "axes"), node.shape()
    rank = len(shape) + len(listed)
    axes = normalize_axes(listed, rank)
    if not are_known(shape):
        return functools.reduce(op.expand_dims, sorted(axes), node[0])
    sizes = iter(shape)
    return reshape_to(node[0], [1 if axis in axes else next(sizes) for axis in range(rank)])


@converts("Transpose")
def _transpose(node: Node) -> Expr:
    return op.transpose(node[0], node.attribute("perm"))


@converts("Expand")
def _expand(node: Node) -> Expr:
    old, asked = node.shape(), node.sizes(1, "shape")
    if are_known(old) and are_known(asked):
        new = extents.common_shape(old, asked)
        if all(size in (1, got) for size, got in zip(asked[::-1], new[::-1], strict=False)):
            return op.broadcast_to(node[0], new)
    # Only the run tells which of the two shapes gives way, and an elementwise operator checks both.
    return op.where(extents.broadcast(Constant(np.array(True)), asked), node[0], node[0])


@converts("Tile")
def _tile(node: Node) -> Expr:
    copies = node.sizes(1, "repeats")
    shape = [extents.times(*pair) for pair in zip(copies, node.shape(), strict=True)]
    if extents.are_known(copies):
        return op.tile(node[0], copies)
    return extents.with_numbers(op.tile(node[0], extents.as_vector(copies)), shape)


@converts("DepthToSpace", "SpaceToDepth")
def _blockwise(node: Node) -> Expr:
    declaration = DepthToSpace if node.op_type == "DepthToSpace" else SpaceToDepth
    return declaration(node.attribute("blocksize"), mode=node.attribute("mode", "DCR"))(node[0])


@converts("Concat")
def _concat(node: Node) -> Expr:
    return op.concatenate(node.inputs, node.attribute("axis"))


@converts("Split")
def _split(node: Node) -> list[Expr]:
    x, shape = node[0], node.shape()
    axis = normalize_axis(node.attribute("axis", 0), len(shape))
    extent, count = shape[axis], node.attribute("num_outputs", node.output_count)
    sizes = node.sizes(1, "split")
    is_covered = not sizes and node.opset >= 18 and count == node.output_count
    if not sizes and node.opset < 18 and not isinstance(extent, int):
        sizes = [extents.quotient(extent, count)] * count  # Older opsets have equal parts only.
    elif not sizes:
        chunk = extents.ceil_quotient(extent, count)
        rests = (extents.minus(extent, extents.times(chunk, i)) for i in range(node.output_count))
        sizes = [extents.larger(extents.smaller(chunk, rest), 0) for rest in rests]
        if isinstance(chunk, dims.SymbolicDim) and chunk * count == extent:
            sizes = [chunk] * node.output_count
    edges = [0, *itertools.accumulate(sizes, extents.plus)]
    if are_known(sizes) and not isinstance(extent, Expr):
        gap = extent - sum(sizes)
        if (isinstance(gap, int) and gap) or any(dims.bounds(size)[1] < 0 for size in sizes):
            raise TypeCheckError(f"cannot split {extent} into {sizes}")

    def with_extent(size: Extent) -> list[Extent]:
        return [*shape[:axis], size, *shape[axis + 1 :]]

    if edges[-1] != extent and not is_covered:
        # The reshape checks, as the model runs, that the parts add up and that none is negative.
        total = edges[-1]
        if isinstance(total, Expr):
            is_sound = op.min(extents.as_vector(sizes)) >= as_scalar(0)
            total = op.where(is_sound, total, as_scalar(-2))
        x = extents.reshaped(x, with_extent(total))
    parts = []
    for size, (begin, end) in zip(sizes, itertools.pairwise(edges), strict=True):
        part, wanted = node.typed(extents.sliced(x, [axis], [begin], [end], [1])), with_extent(size)
        # A slice's own formula for its length allows for bounds that are out of range.
        is_clearer = are_known(wanted) and tensor_type(part).shape != tuple(wanted)
        parts.append(extents.reshaped(part, wanted) if is_clearer else part)
    return parts


@converts("Slice")
def _slice(node: Node) -> Expr:
    starts, ends, shape = node.sizes(1, "starts"), node.sizes(2, "ends"), node.shape()
    axes = normalize_axes(node.numbers(3, "axes") or range(len(starts)), len(shape))
    steps = node.sizes(4, "steps") or [1] * len(starts)

    def clamped(start: Extent, step: Extent, extent: Extent) -> Extent:
        """Going backwards from before the first element, ONNX takes it and Python takes nothing."""
        is_harmless = _is_at_least(step, 0) or _is_at_least(start, -1)
        if is_harmless and not are_numbers([start, extent]):
            return start
        return extents.larger(start, extents.minus(0, extent))

    moves = zip(starts, steps, axes, strict=True)
    starts = [clamped(start, step, shape[axis]) for start, step, axis in moves]
    return extents.sliced(node[0], axes, starts, ends, steps)


def _is_at_least(extent: Extent, least: int) -> bool:
    return not isinstance(extent, Expr) and dims.never_negative(extent - least)


@converts("Pad")
def _pad(node: Node) -> Expr:
    rank, amounts = node.rank(), node.sizes(1, "pads")
    axes = normalize_axes(node.numbers(3, "axes") or range(rank if amounts else 0), rank)
    pairs = dict(
        zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True)
    )
    given = node.optional(2)
    fill = node.scalar(node.attribute("value", 0)) if given is None else reshape_to(given, ())
    mode = node.attribute("mode", "constant")
    return extents.padded(node[0], [pairs.get(axis, (0, 0)) for axis in range(rank)], fill, mode)
