"""Operators that move elements without computing new ones."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, Self, cast

import numpy as np

from relay_lite.errors import OutOfRangeError, TypeCheckError
from relay_lite.ir import dims
from relay_lite.ir.dims import AnyDim, Dim, Shape, Size, larger, product, select, smaller
from relay_lite.ir.expr import Expr, Tuple, TupleGetItem, tensor_type
from relay_lite.ir.types import MAX_FIELDS, MAX_RANK, TensorType, TupleType
from relay_lite.ops import numerics
from relay_lite.ops.conditions import below, none_is_zero, shortfall, unequal
from relay_lite.ops.declaration import DType, Fusion, Ints, Operator, Sizes, defop
from relay_lite.ops.rules import (
    best_known,
    broadcasts_to,
    normalize_axes,
    normalize_axis,
    require_dtype,
    require_rank,
    require_same_dtype,
)
from relay_lite.runtime.dtypes import INTEGERS, Array

PAD_MODES = ("constant", "edge", "reflect", "symmetric")
_MAX_PARTS = 32  # LLVM takes quadratic time over one kernel with very many inputs.


class Reshaping(Operator):
    """An operator that gives the same elements, in the same order, another shape."""

    def new_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.new_shape(x.shape), x.dtype)

    def reference(self, x: Array) -> Array:
        return x.reshape(TensorType(self.new_shape(x.shape)).concrete_shape)


@defop("reshape", Fusion.INJECTIVE)
class Reshape(Reshaping):
    """`newshape` may hold codes, read with a cursor on the input's dimensions.

    0 keeps a dimension (unless `allowzero`), -1 takes what is left over, -2 keeps all the rest,
    -3 merges two, and -4 splits one into the next two entries. A named dimension is never a code,
    and needs `allowzero`.
    """

    newshape: Sizes
    allowzero: bool = False

    def with_sizes(self, sizes: Mapping[str, Size]) -> Self:
        result = super().with_sizes(sizes)
        for old, new in zip(self.newshape, result.newshape, strict=True):
            if isinstance(new, int) and new < 0 and old != new:
                raise TypeCheckError(f"the new shape has a negative size: {list(result.newshape)}")
        return result

    def new_shape(self, shape: Shape) -> Shape:
        problem = TypeCheckError(f"cannot reshape {shape} to {list(self.newshape)}")
        result: list[Dim] = []
        codes, cursor = iter(self.newshape), 0
        # What a code passes on has no bearing on a -1, which may so be known beside a `?`.
        unused, given = dict(enumerate(shape)), list[Size]()
        if self.symbols and not self.allowzero:
            raise TypeCheckError("a new shape with named dimensions needs allowzero=True")
        for code in codes:
            if not isinstance(code, int) or code > 0 or code == -1 or (self.allowzero and not code):
                result.append(code)
                given.append(code)
                cursor += 1
                continue
            taken = {-2: max(len(shape) - cursor, 0), -3: 2}.get(code, 1)
            source = shape[cursor : cursor + taken]
            if code < -4 or len(source) < taken:
                raise problem
            if code == -4:
                parts = [part for part in itertools.islice(codes, 2) if isinstance(part, int)]
                if len(parts) < 2 or 0 in parts or min(parts) < -1 or max(parts) < 0:
                    raise problem
                result += [source[0] // max(parts) if part == -1 else part for part in parts]
            else:
                result += source if code == -2 else [product(source)]
            unused.update(dict.fromkeys(range(cursor, cursor + taken), 1))
            cursor += taken
        if result.count(-1) == 1:
            if below(product(dim for dim in result if dim != -1), 1) or 0 in given:
                raise problem
            result[result.index(-1)] = product(unused.values()) // -product(given)
        if -1 in result or unequal(product(shape), product(result)):
            raise problem
        return tuple(result)


@defop("squeeze", Fusion.INJECTIVE)
class Squeeze(Reshaping):
    axis: Ints | None = None

    def new_shape(self, shape: Shape) -> Shape:
        if self.axis is None:
            if not TensorType(shape).is_static:
                raise TypeCheckError(f"needs an axis, since {shape} is not known until run time")
            return tuple(dim for dim in shape if dim != 1)
        axes = normalize_axes(self.axis, len(shape))
        if any(unequal(shape[axis], 1) for axis in axes):
            raise TypeCheckError(f"axes {list(self.axis)} of {shape} are not all 1")
        return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


@defop("expand_dims", Fusion.INJECTIVE)
class ExpandDims(Reshaping):
    axis: int
    num_newaxis: int = 1

    def new_shape(self, shape: Shape) -> Shape:
        if not 0 <= self.num_newaxis <= MAX_RANK:
            raise TypeCheckError(f"cannot add {self.num_newaxis} axes")
        axis = normalize_axis(self.axis, len(shape) + 1)
        return shape[:axis] + (1,) * self.num_newaxis + shape[axis:]


@defop("nn.batch_flatten", Fusion.INJECTIVE)
class BatchFlatten(Reshaping):
    def new_shape(self, shape: Shape) -> Shape:
        return shape[normalize_axis(0, len(shape))], product(shape[1:])


def reshape_to(x: Expr, shape: Sequence[Size]) -> Expr:
    """A reshape to exactly this shape."""
    may_be_empty = any(size == 0 or not isinstance(size, int) for size in shape)
    return Reshape(tuple(shape), allowzero=may_be_empty)(x)


def along_axis(vector: Expr, axis: int, rank: int) -> Expr:
    """`vector`, shaped to broadcast along `axis` of a tensor of this rank."""
    trailing = rank - 1 - axis % rank
    return ExpandDims(1, trailing)(vector) if trailing else vector


@defop("transpose", Fusion.INJECTIVE)
class Transpose(Operator):
    axes: Ints | None = None

    def order(self, rank: int) -> Ints:
        """The input axis that each output axis is."""
        if not self.axes:
            return tuple(reversed(range(rank)))
        if len(self.axes) != rank:
            raise TypeCheckError(f"axes {list(self.axes)} are not a permutation of rank {rank}")
        return normalize_axes(self.axes, rank)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType([x.shape[axis] for axis in self.order(x.rank)], x.dtype)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.axes or None)


@defop("broadcast_to", Fusion.BROADCAST)
class BroadcastTo(Operator):
    shape: Sizes
    dtype: DType = ""

    def infer(self, x: TensorType) -> TensorType:
        if not broadcasts_to(x.shape, self.shape):
            raise TypeCheckError(f"cannot broadcast {x.shape} to {self.shape}")
        return TensorType(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, cast(Ints, self.shape))


@defop("concatenate", Fusion.INJECTIVE)
class Concatenate(Operator):
    axis: int = 0
    takes_tuple: ClassVar[bool] = True

    def infer(self, tensors: TupleType) -> TensorType:
        parts = [part for part in tensors.fields if isinstance(part, TensorType)]
        if not parts:
            raise TypeCheckError("needs at least one tensor")
        require_same_dtype(*parts)
        axis = normalize_axis(self.axis, parts[0].rank)
        for part in parts:
            require_rank(part, parts[0].rank, "every tensor")
        shape = [best_known(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
        shape[axis] = 0
        for part in parts:
            if any(unequal(a, shape[i]) for i, a in enumerate(part.shape) if i != axis):
                raise TypeCheckError(f"{tensors} differ in an axis other than {self.axis}")
            shape[axis] += part.shape[axis]
        return TensorType(shape, parts[0].dtype)

    def reference(self, tensors: list[Array]) -> Array:
        return np.concatenate(tensors, self.axis)

    def expand(self, tensors: Expr) -> Expr | None:
        """Spells the tuple out, since kernels take only tensors, and joins many in stages."""
        if not isinstance(tensors, Tuple):
            count = len(tensors.checked_type.children())
            return self(Tuple([TupleGetItem(tensors, index) for index in range(count)]))
        if len(tensors) <= _MAX_PARTS:
            return None
        starts = range(0, len(tensors), _MAX_PARTS)
        return self(Tuple([self(Tuple(tensors.fields[at : at + _MAX_PARTS])) for at in starts]))


def sliced(extent: Size, part: slice) -> tuple[Size, Size, Size]:
    """The first position that a slice picks, if it picks any, its step, and how many it picks."""
    far = dims.MAX_ELEMENTS  # Past any extent. Larger numbers could overflow in compiled code.
    step = 1 if part.step is None else smaller(larger(part.step, -far), far)

    def position(given: Size | None, missing: Size, least: Size | None, most: Size | None) -> Size:
        """An end needs clamping only on the side where that can lengthen the slice."""
        if given is None:
            return missing
        if isinstance(given, int) and abs(given) >= far:
            return (
                (-1 if least is None else least) if given < 0 else extent if most is None else most
            )
        from_end = given + extent if least is None else larger(given + extent, least)
        return select(-given, from_end, given if most is None else smaller(given, most))

    low, high = position(part.start, 0, 0, None), position(part.stop, extent, None, extent)
    top, bottom = (
        position(part.start, extent - 1, None, extent - 1),
        position(part.stop, -1, -1, None),
    )
    span = select(step, high - low, top - bottom)
    span = span if span == extent else larger(span, 0)
    return select(step, low, top), step, dims.ceil_quotient(span, larger(step, -step))


@defop("strided_slice", Fusion.INJECTIVE)
class StridedSlice(Operator):
    """Python's slices. In `slice_mode="size"`, `end` holds lengths, and -1 is "all the rest"."""

    begin: Sizes
    end: Sizes
    strides: Sizes | None = None
    slice_mode: str = "end"
    axes: Ints | None = None

    def slices(self, rank: int) -> list[slice]:
        """One slice for each axis."""
        if self.slice_mode not in ("end", "size"):
            raise TypeCheckError(f"slice_mode is 'end' or 'size', not {self.slice_mode!r}")
        strides = self.strides or ()
        axes = range(rank) if self.axes is None else normalize_axes(self.axes, rank)
        lengths = {len(self.begin), len(self.end)}
        if max(*lengths, len(strides)) > len(axes) or (self.axes and lengths != {len(axes)}):
            raise TypeCheckError(f"begin, end and strides do not fit axes {list(axes)}")
        if any(none_is_zero(select(step, 0, select(-step, 0, 1))) for step in strides):
            raise TypeCheckError("a stride is 0")
        result = [slice(None)] * rank
        for axis, begin, end, step in itertools.zip_longest(axes, self.begin, self.end, strides):
            if self.slice_mode == "size":
                # A negative length, or one that takes a negative start past the end, is the rest.
                begin, end, past = begin or 0, -1 if end is None else end, dims.MAX_ELEMENTS
                stop = select(-begin, select(-(begin + end), begin + end, past), begin + end)
                result[axis] = slice(begin, select(-end, past, stop))
            else:
                # As in Relay, going backwards with no end stops short of element 0.
                if end is None and step is not None:
                    end = select(step, dims.MAX_ELEMENTS, 0)
                result[axis] = slice(begin, end, step)
        return result

    def infer(self, x: TensorType) -> TensorType:
        def extent(dim: Dim, part: slice) -> Dim:
            if isinstance(dim, AnyDim):
                return dim
            is_static = isinstance(dim, int) and not self.symbols
            return len(range(cast(int, dim))[part]) if is_static else sliced(dim, part)[2]

        return TensorType(map(extent, x.shape, self.slices(x.rank)), x.dtype)

    def reference(self, x: Array) -> Array:
        return x[tuple(self.slices(x.ndim))]


@defop("split", Fusion.INJECTIVE)
class Split(Operator):
    """Cuts `axis` into a number of equal parts, or at rising positions."""

    indices_or_sections: int | Ints
    axis: int = 0

    def _edges(self, extent: Dim) -> list[Dim]:
        cuts = self.indices_or_sections
        if isinstance(cuts, int):
            if cuts < 1 or unequal(extent % cuts, 0):
                raise TypeCheckError(f"cannot split {extent} into {cuts} equal parts")
            if cuts > MAX_FIELDS:
                raise TypeCheckError(f"a tuple can have {MAX_FIELDS:,} parts, but not {cuts:,}")
            return [extent // cuts * part for part in range(cuts + 1)]
        if [0, *cuts] != sorted([0, *cuts]) or below(extent, max(cuts, default=0)):
            raise TypeCheckError(f"positions {list(cuts)} do not rise within 0 to {extent}")
        return [0, *cuts, extent]

    def infer(self, x: TensorType) -> TupleType:
        axis = normalize_axis(self.axis, x.rank)
        return TupleType(
            [
                TensorType((*x.shape[:axis], end - begin, *x.shape[axis + 1 :]), x.dtype)
                for begin, end in itertools.pairwise(self._edges(x.shape[axis]))
            ]
        )

    def reference(self, x: Array) -> tuple[Array, ...]:
        return tuple(np.split(x, self.indices_or_sections, self.axis))

    def expand(self, x: Expr) -> Expr | None:
        extent = tensor_type(x).shape[self.axis]
        if isinstance(extent, AnyDim):
            return None
        edges = itertools.pairwise(cast(list[Size], self._edges(extent)))
        return Tuple([StridedSlice((a,), (b,), axes=(self.axis,))(x) for a, b in edges])


@defop("take", Fusion.INJECTIVE)
class Take(Operator):
    """Picks positions along `axis`, or from the flattened data if there is none.

    An index out of range is clamped in mode `clip`, taken modulo the extent in mode `wrap`, and is
    an error in mode `fast`. The first `batch_dims` axes of both operands are paired up.
    """

    batch_dims: int = 0
    axis: int | None = None
    mode: str = "clip"

    @property
    def can_fail(self) -> bool:
        return self.mode == "fast"

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_dtype(indices, INTEGERS)
        if self.mode not in ("clip", "wrap", "fast"):
            raise TypeCheckError(f"mode is 'clip', 'wrap' or 'fast', not {self.mode!r}")
        shape = (product(x.shape),) if self.axis is None else x.shape
        axis, batch = normalize_axis(self.axis or 0, len(shape)), self.batch_dims
        paired = map(unequal, shape[:batch], indices.shape)
        if not 0 <= batch <= min(axis, indices.rank) or any(paired):
            raise TypeCheckError(f"{x} and {indices} do not share {batch} axes before axis {axis}")
        result = shape[:axis] + indices.shape[batch:] + shape[axis + 1 :]
        if none_is_zero(shortfall(shape[axis], 1), *result):
            raise TypeCheckError(f"cannot take from the empty axis {axis} of {x}")
        return TensorType(result, x.dtype)

    def reference(self, x: Array, indices: Array) -> Array:
        result_type = self.infer(TensorType(x.shape, x.dtype), TensorType(indices.shape, "int64"))
        result = np.empty(result_type.concrete_shape, x.dtype)
        if result.size == 0:
            return result
        data = x.ravel() if self.axis is None else x
        axis = (self.axis or 0) % data.ndim
        extent = data.shape[axis]
        wide = indices.astype(np.uint64 if indices.dtype.kind == "u" else np.int64)
        if self.mode == "fast" and np.any((wide < 0) | (wide >= extent)):
            raise OutOfRangeError(f"an index is out of range for an axis of size {extent}")
        picked = np.asarray(wide % extent if self.mode == "wrap" else np.clip(wide, 0, extent - 1))
        for batch in np.ndindex(*data.shape[: self.batch_dims]):
            result[batch] = np.take(data[batch], picked[batch].astype(np.intp), axis - len(batch))
        return result


class Padding(Operator):
    """Adds (before, after) elements to each axis. A negative count crops instead."""

    if TYPE_CHECKING:  # An annotation here would put it first among the attributes.

        @property
        def pad_mode(self) -> str: ...

    @property
    def pairs(self) -> Sequence[Sizes]:
        raise NotImplementedError

    def infer(self, x: TensorType, value: TensorType) -> TensorType:
        require_rank(value, 0, "the padding value")
        if self.pad_mode not in PAD_MODES:
            raise TypeCheckError(f"unknown pad_mode {self.pad_mode!r}")
        if len(self.pairs) != x.rank or any(len(pair) != 2 for pair in self.pairs):
            raise TypeCheckError(f"{x} needs {x.rank} (before, after) pairs, not {self.pairs}")
        for dim, (before, after) in zip(x.shape, self.pairs, strict=True):
            kept = dim + smaller(before, 0) + smaller(after, 0)
            added = larger(larger(before, after), 0)
            needed = {"constant": -added, "edge": 1, "reflect": added + 1, "symmetric": added}
            if below(kept - select(added, needed[self.pad_mode], 0), 0):
                raise TypeCheckError(f"cannot {self.pad_mode}-pad {dim} by {(before, after)}")
        shape = [dim + sum(pair) for dim, pair in zip(x.shape, self.pairs, strict=True)]
        return TensorType(shape, x.dtype)

    def reference(self, x: Array, value: Array) -> Array:
        pairs = cast(Sequence[Ints], self.pairs)

        def cropped(x: Array) -> Array:
            ends = zip(pairs, x.shape, strict=True)
            return x[
                tuple(slice(max(-before, 0), n + min(after, 0)) for (before, after), n in ends)
            ]

        widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
        if not widths:
            return x
        if self.pad_mode == "constant":
            return cropped(np.pad(x, widths, constant_values=numerics.convert(value, x.dtype)))
        return np.pad(cropped(x), widths, cast(Literal["edge"], self.pad_mode))


@defop("nn.pad", Fusion.INJECTIVE)
class Pad(Padding):
    pad_width: tuple[Ints, ...]
    pad_mode: str = "constant"

    @property
    def pairs(self) -> Sequence[Sizes]:
        return self.pad_width
