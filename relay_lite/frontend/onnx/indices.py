"""ONNX's indices, which may count from the end, as the positions that the core operators take."""

from collections.abc import Mapping, Sequence

import numpy as np

from relay_lite import op
from relay_lite.errors import TypeCheckError
from relay_lite.frontend.onnx import extents
from relay_lite.frontend.onnx.extents import Extent, as_scalar
from relay_lite.frontend.onnx.node import Node, needs_fixed_shapes
from relay_lite.ir.expr import Constant, Expr, tensor_type


def from_start(indices: Expr, extent: Extent) -> Expr:
    """int64 positions. One that was out of range still is."""
    wide = indices.astype("int64")
    return op.where(wide < as_scalar(0), wide + as_scalar(extent), wide)


def coordinate_count(node: Node, most: int) -> int:
    """How many numbers make up each index in input 1, along its last axis."""
    count = node.shape(1)[-1]
    if not isinstance(count, int):
        raise needs_fixed_shapes("the last dimension of its indices must be static")
    if count > most:
        raise TypeCheckError(f"its indices have {count} coordinates, for {most} axes")
    return count


def flat_positions(node: Node, shape: Sequence[Extent]) -> Expr:
    """Where each index in input 1 lies in a flattened `shape`. Each coordinate is checked."""
    flat: Expr = op.sum(node[1], -1).astype("int64")  # Zeros, if there are no coordinates.
    for axis, extent in enumerate(shape):
        at = node.typed(from_start(op.take(node[1], as_scalar(axis), -1), extent))
        if not _is_within(at, extent):
            at = op.take(extents.positions(extent), at, 0, mode="fast")
        flat = flat * as_scalar(extent) + at if axis else at
    return flat


def _is_within(at: Expr, extent: Extent) -> bool:
    if not (isinstance(at, Constant) and isinstance(extent, int)):
        return False
    values = np.asarray(at.data)
    return bool(np.all((values >= 0) & (values < extent)))


def spread(vector: Expr, axis: int, rank: int) -> Expr:
    """`vector` along `axis`, with 1 for each other dimension."""
    return op.expand_dims(op.expand_dims(vector, 1, rank - 1 - axis), 0, axis)


def leading(x: Expr, counts: Mapping[int, Extent]) -> Expr:
    """The first so many elements along some axes of a typed tensor, which must have that many."""
    shape, declared = extents.extents_of(x), tensor_type(x).shape
    cut = {axis: count for axis, count in counts.items() if count != declared[axis]}
    if not cut:
        return x
    part = extents.sliced(x, list(cut), [0] * len(cut), list(cut.values()), [1] * len(cut))
    return extents.reshaped(part, [cut.get(axis, size) for axis, size in enumerate(shape)])


def take_along(x: Expr, picks: Expr, axis: int, rank: int, mode: str = "clip") -> Expr:
    """For each place in the other axes, the elements that `picks` has the positions of there."""
    if axis == rank - 1:
        return op.take(x, picks, axis, batch_dims=axis, mode=mode)
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    rows = take_along(op.transpose(x, order), op.transpose(picks, order), rank - 1, rank, mode)
    return op.transpose(rows, order)


def true_positions(vector: Expr) -> Expr:
    return op.squeeze(op.argwhere(vector), [1]).astype("int64")
