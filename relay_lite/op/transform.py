"""Builders for operators that move elements. A list of numbers may be any sequence of them.

A shape, or the bounds of a slice, may also name dimensions, or be a tensor that is computed.
"""

from typing import Any

import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.ir.builders import TupleWrapper, const
from relay_lite.ir.expr import Call, Constant, Expr, Tuple
from relay_lite.ir.types import TupleType
from relay_lite.op._checked import Tensors, as_tuple, builder, is_computed
from relay_lite.ops import arrangement, dynamic, movement, twins
from relay_lite.typecheck.evident import evident_type

__all__ = [
    "broadcast_to",
    "concatenate",
    "expand_dims",
    "layout_transform",
    "meshgrid",
    "repeat",
    "reshape",
    "reverse",
    "reverse_reshape",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "take",
    "tile",
    "transpose",
    "trilu",
]


@builder
def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Call:
    """In `newshape`, 0 keeps a dimension, -1 takes what is left over, -2 keeps all the rest,
    -3 merges two, and -4 splits one into the next two entries. With a named dimension in it,
    0 is a size. It may also be a tensor, which can hold 0 and -1."""
    if is_computed(newshape):
        return dynamic.DynamicReshape(allowzero)(data, newshape)
    declared = movement.Reshape(newshape, allowzero)
    return (declared.changed(allowzero=True) if declared.symbols else declared)(data)


@builder
def reverse_reshape(data: Expr, newshape: Any) -> Call:
    """`reshape`, with the codes applied from the right."""
    return arrangement.ReverseReshape(newshape)(data)


@builder
def transpose(data: Expr, axes: Any = None) -> Call:
    """Permutes the axes, by default reversing them."""
    return movement.Transpose(axes)(data)


@builder
def squeeze(data: Expr, axis: Any = None) -> Call:
    """Drops axes of extent 1, by default all of them."""
    if is_computed(axis):
        return twins.DynamicSqueeze()(data, axis)
    return movement.Squeeze(axis)(data)


@builder
def expand_dims(data: Expr, axis: Any, num_newaxis: int = 1) -> Call:
    if isinstance(axis, Expr):
        return twins.DynamicExpandDims(num_newaxis)(data, axis)
    return movement.ExpandDims(axis, num_newaxis)(data)


@builder
def broadcast_to(data: Expr, shape: Any) -> Call:
    if is_computed(shape):
        return dynamic.DynamicBroadcastTo()(data, shape)
    return movement.BroadcastTo(shape)(data)


@builder
def concatenate(data: Tensors, axis: int) -> Call:
    """Joins a sequence of tensors, or the fields of a tuple."""
    return movement.Concatenate(axis)(as_tuple(data))


@builder
def stack(data: Tensors, axis: int) -> Call:
    """Joins tensors of one shape along a new axis."""
    return arrangement.Stack(axis)(as_tuple(data))


@builder
def split(data: Expr, indices_or_sections: Any, axis: int = 0) -> TupleWrapper:
    """Cuts `axis` into a number of equal parts, or at a list of positions."""
    declared = movement.Split(indices_or_sections, axis)
    cuts = declared.indices_or_sections
    return TupleWrapper(declared(data), cuts if isinstance(cuts, int) else len(cuts) + 1)


@builder
def strided_slice(
    data: Expr, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Call:
    """Slices the leading axes, or those listed. In mode `"size"`, `end` holds lengths."""
    strides = (1,) if strides is None else strides
    if any(map(is_computed, lists := (begin, end, strides))):
        operands = (x if isinstance(x, Expr) else Constant(np.array(x, np.int64)) for x in lists)
        return dynamic.DynamicStridedSlice(slice_mode, axes)(data, *operands)
    return movement.StridedSlice(begin, end, strides, slice_mode, axes)(data)


@builder
def take(
    data: Expr, indices: Expr, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Call:
    """Picks positions along `axis`. An index out of range is clamped (`"clip"`), taken modulo the
    extent (`"wrap"`) or an `IndexError` (`"fast"`)."""
    return movement.Take(batch_dims, axis, mode)(data, indices)


@builder
def repeat(data: Expr, repeats: int, axis: int) -> Call:
    """Each element, `repeats` times in a row along `axis`."""
    return arrangement.Repeat(repeats, axis)(data)


@builder
def tile(data: Expr, reps: Any) -> Call:
    """Copies of the whole tensor, as many along each of the last axes as `reps` says."""
    return twins.DynamicTile()(data, reps) if is_computed(reps) else arrangement.Tile(reps)(data)


@builder
def reverse(data: Expr, axis: int) -> Call:
    return arrangement.Reverse(axis)(data)


@builder
def meshgrid(data: Tensors, indexing: str = "ij") -> TupleWrapper:
    """Each vector along its own axis of one grid. With `"xy"` the first two axes change places."""
    vectors = as_tuple(data)
    known = vectors if isinstance(vectors, Tuple) else evident_type(vectors)
    if not isinstance(known, Tuple | TupleType):
        raise ArgumentError("meshgrid needs a sequence of vectors, or a tuple whose type is known")
    return TupleWrapper(arrangement.Meshgrid(indexing)(vectors), len(known.fields))


@builder
def trilu(data: Expr, k: Any, upper: bool = True) -> Call:
    """The upper or lower triangle of each matrix, from diagonal `k` on, and zeros elsewhere."""
    return arrangement.Trilu(upper)(data, k if isinstance(k, Expr) else const(k, "int32"))


@builder
def layout_transform(data: Expr, src_layout: str, dst_layout: str) -> Call:
    """From one order of axes to another. A layout such as `NCHW4c` cuts an axis into blocks."""
    return arrangement.LayoutTransform(src_layout, dst_layout)(data)
