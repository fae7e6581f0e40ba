"""Reading at computed positions. An index out of range is an error."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from relay_lite.errors import OutOfRangeError, TypeCheckError
from relay_lite.ir.dims import Shape, Size
from relay_lite.ir.expr import Expr, Tuple, tensor_type
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.ops import numerics
from relay_lite.ops.composite import Composite, fields_of, tensor_types
from relay_lite.ops.conditions import below, none_is_zero, shortfall, unequal
from relay_lite.ops.creation import Iota
from relay_lite.ops.declaration import DType, Fusion, Operator, defop
from relay_lite.ops.elementwise import Cast, Equal, Where
from relay_lite.ops.movement import ExpandDims, along_axis
from relay_lite.ops.rules import broadcast_shapes, normalize_axis, require_dtype, require_rank
from relay_lite.runtime.dtypes import INTEGERS, NUMBERS, Array


class Indexing(Operator):
    @property
    def can_fail(self) -> bool:
        return True


def require_elements(x: TensorType, indexed: Shape, picks: Shape) -> None:
    """None of the `indexed` extents of `x` is 0, unless there is nothing to pick."""
    if any(none_is_zero(shortfall(extent, 1), *picks) for extent in indexed):
        raise TypeCheckError(f"cannot index an empty axis of {x}")


def positions(indices: Array, extent: int, may_count_back: bool) -> Array:
    if np.any((indices < -extent * may_count_back) | (indices >= extent)):
        raise OutOfRangeError(f"an index is out of range for an axis of size {extent}")
    return indices.astype(np.intp)


def coordinate_count(indices: TensorType, axes: int, declared: int | None = None) -> int:
    """How many of `axes` the coordinates along the first axis of `indices` are for."""
    require_dtype(indices, INTEGERS)
    if not indices.rank:
        raise TypeCheckError("the indices need a first axis, which holds the coordinates")
    count = indices.shape[0] if isinstance(indices.shape[0], int) else declared
    if count is None:
        raise TypeCheckError(f"the first dimension of the indices {indices} must be static")
    if not 0 <= count <= axes:
        raise TypeCheckError(f"the indices have {count} coordinates, for {axes} axes")
    if unequal(indices.shape[0], count):
        raise TypeCheckError(f"the indices {indices} do not have {count} coordinates")
    return count


@defop("gather", Fusion.INJECTIVE)
class Gather(Indexing):
    """For each index, the element at its own place, but that the index stands in for `axis`."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        axis = normalize_axis(self.axis, x.rank)
        require_dtype(indices, INTEGERS)
        require_rank(indices, x.rank, "the indices")
        if any(below(x.shape[a] - n, 0) for a, n in enumerate(indices.shape) if a != axis):
            raise TypeCheckError(f"{indices} is larger than {x} in an axis other than {axis}")
        require_elements(x, (x.shape[axis],), indices.shape)
        return TensorType(indices.shape, x.dtype)

    def reference(self, x: Array, indices: Array) -> Array:
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = positions(indices, x.shape[self.axis], may_count_back=False)
        return x[tuple(places)]


@defop("gather_nd", Fusion.INJECTIVE)
class GatherNd(Indexing):
    """The first axis of the indices holds coordinates. Their next `batch_dims` axes are paired with
    the data's first. `index_rank` is the number of coordinates, where the type does not tell it."""

    batch_dims: int = 0
    index_rank: int | None = None

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        batch, own = self.batch_dims, indices.shape[1:]
        if not 0 <= batch <= min(x.rank, len(own)) or any(map(unequal, x.shape[:batch], own)):
            raise TypeCheckError(f"{x} and {indices} do not share {batch} batch axes")
        end = batch + coordinate_count(indices, x.rank - batch, self.index_rank)
        require_elements(x, x.shape[batch:end], shape := own + x.shape[end:])
        return TensorType(shape, x.dtype)

    def reference(self, x: Array, indices: Array) -> Array:
        batches = np.indices(indices.shape[1:], sparse=True)[: self.batch_dims]
        return _indexed(x, [*batches, *indices], indices.shape[1:], may_count_back=False)


def _indexed(x: Array, picks: Sequence[Array], shape: Sequence[int], may_count_back: bool) -> Array:
    result = np.empty((*shape, *x.shape[len(picks) :]), x.dtype)
    if result.size:
        pairs = zip(picks, x.shape, strict=False)
        result[...] = x[tuple(positions(pick, extent, may_count_back) for pick, extent in pairs)]
    return result


@defop("adv_index", Fusion.INJECTIVE)
class AdvIndex(Indexing):
    """numpy's `x[i, j, ...]`, for a tuple of `x` and then integer tensors that broadcast."""

    takes_tuple: ClassVar[bool] = True

    def infer(self, operands: TupleType) -> TensorType:
        types = tensor_types(operands)
        if not types or len(types) - 1 > types[0].rank:
            raise TypeCheckError(f"needs a tensor and at most an index for each axis: {operands}")
        x, *picks = types
        for pick in picks:
            require_dtype(pick, INTEGERS)
        shape = functools.reduce(broadcast_shapes, (pick.shape for pick in picks), x.shape[:0])
        require_elements(x, x.shape[: len(picks)], shape := shape + x.shape[len(picks) :])
        return TensorType(shape, x.dtype)

    def reference(self, operands: list[Array]) -> Array:
        x, *picks = operands
        shape = np.broadcast_shapes(*(pick.shape for pick in picks))
        return _indexed(x, picks, shape, may_count_back=True)

    def expand(self, operands: Expr) -> Expr | None:
        """Spells the tuple out, since kernels take only tensors."""
        return None if isinstance(operands, Tuple) else self(Tuple(fields_of(operands)))


@defop("one_hot", Fusion.ANCHOR)
class OneHot(Composite):
    """A new `axis` that has `on` at each index, and `off` elsewhere. Any index is allowed."""

    depth: int = 1
    axis: int = -1
    dtype: DType = ""

    def infer(self, indices: TensorType, on: TensorType, off: TensorType) -> TensorType:
        require_dtype(indices, NUMBERS)
        require_rank(on, 0, "the on value")
        require_rank(off, 0, "the off value")
        shape = list(indices.shape)
        shape.insert(normalize_axis(self.axis, indices.rank + 1), self.depth)
        return TensorType(shape, self.dtype or on.dtype)

    def reference(self, indices: Array, on: Array, off: Array) -> Array:
        is_hot = numerics.convert(indices, np.int64)[..., None] == np.arange(self.depth)
        values = (numerics.convert(value, self.dtype or on.dtype) for value in (on, off))
        return np.where(np.moveaxis(is_hot, -1, self.axis), *values)

    def decomposed(self, indices: Expr, on: Expr, off: Expr) -> Expr:
        return self.with_depth(self.depth, indices, on, off)

    def with_depth(self, depth: Size, indices: Expr, on: Expr, off: Expr) -> Expr:
        places = along_axis(Iota((depth,))(), self.axis, tensor_type(indices).rank + 1)
        is_hot = Equal()(ExpandDims(self.axis)(Cast("int64")(indices)), places)
        return Where()(is_hot, *map(Cast(self.dtype or tensor_type(on).dtype), (on, off)))
