"""Builders for operators that move elements. A list of numbers may be any sequence of them.

A shape, or the bounds of a slice, may also name dimensions, or be a tensor that is computed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Call, Constant, Expr, Tuple
from relay_lite.op._checked import builder, is_computed
from relay_lite.ops import dynamic, movement

__all__ = [
    "broadcast_to",
    "concatenate",
    "expand_dims",
    "reshape",
    "split",
    "squeeze",
    "strided_slice",
    "take",
    "transpose",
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
def transpose(data: Expr, axes: Any = None) -> Call:
    """Permutes the axes, by default reversing them."""
    return movement.Transpose(axes)(data)


@builder
def squeeze(data: Expr, axis: Any = None) -> Call:
    """Drops axes of extent 1, by default all of them."""
    return movement.Squeeze(axis)(data)


@builder
def expand_dims(data: Expr, axis: int, num_newaxis: int = 1) -> Call:
    return movement.ExpandDims(axis, num_newaxis)(data)


@builder
def broadcast_to(data: Expr, shape: Any) -> Call:
    if is_computed(shape):
        return dynamic.DynamicBroadcastTo()(data, shape)
    return movement.BroadcastTo(shape)(data)


@builder
def concatenate(data: Expr | TupleWrapper | Sequence[Expr], axis: int) -> Call:
    """Joins a sequence of tensors, or the fields of a tuple."""
    if isinstance(data, TupleWrapper):
        data = data.astuple()
    return movement.Concatenate(axis)(data if isinstance(data, Expr) else Tuple(data))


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
