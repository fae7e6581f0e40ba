"""Turning the indices that frameworks allow into the positions that the operators take."""

from collections.abc import Mapping

from relay_lite import ops
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.extents import Extent, as_scalar
from relay_lite.ir.expr import Expr, tensor_type


def from_start(indices: Expr, extent: Extent) -> Expr:
    """Makes int64 positions of indices that may count from the end. One out of range stays so."""
    wide = indices.astype("int64")
    return ops.where(wide < as_scalar(0), wide + as_scalar(extent), wide)


def last_axis_first(x: Expr, rank: int) -> Expr:
    return ops.transpose(x, [rank - 1, *range(rank - 1)])


def spread(vector: Expr, axis: int, rank: int) -> Expr:
    """`vector` along `axis`, with 1 for each other dimension."""
    return ops.expand_dims(ops.expand_dims(vector, 1, rank - 1 - axis), 0, axis)


def leading(x: Expr, counts: Mapping[int, Extent]) -> Expr:
    """The first so many elements along some axes of a typed tensor, which must have that many."""
    shape, declared = extents.extents_of(x), tensor_type(x).shape
    cut = {axis: count for axis, count in counts.items() if count != declared[axis]}
    if not cut:
        return x
    part = extents.sliced(x, list(cut), [0] * len(cut), list(cut.values()), [1] * len(cut))
    return extents.reshaped(part, [cut.get(axis, size) for axis, size in enumerate(shape)])


def true_positions(vector: Expr) -> Expr:
    return ops.squeeze(ops.argwhere(vector), [1]).astype("int64")
