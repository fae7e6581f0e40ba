"""`x[...]` and `a @ b`, by numpy's rules."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite import ops as op
from relay_lite.errors import OutOfRangeError, TypeCheckError, UnsupportedError
from relay_lite.ir import dims
from relay_lite.script.arithmetic import (
    alike,
    as_dtype,
    as_index,
    choice,
    formula_of,
    is_data,
    kind_of,
    shape_of,
    sized,
    sizes_for,
)
from relay_lite.script.values import Staged, Tensor, apply


def reshaped(x: Tensor, shape: Sequence[Any]) -> Any:
    return apply(op.reshape, x, sizes_for(shape), allowzero=True)


def _subscript(item: Any) -> Any:
    """An integer, a tensor of them, or anything else as it is."""
    if isinstance(item, list) or is_data(item) or getattr(item, "is_array", False):
        item = np.asarray(item, np.int64) if isinstance(item, list) and not item else item
        (item,) = alike(item)
    if isinstance(item, bool) or (isinstance(item, Tensor) and kind_of(item) == 0):
        raise UnsupportedError("a mask cannot be an index; use R.where, or R.argwhere and R.take")
    if isinstance(item, Tensor) and item.type.shape and kind_of(item) == 1:
        return item
    return item if item is None or item is ... or isinstance(item, slice) else as_index(item)


def getitem(x: Any, key: Any) -> Any:
    items = list(map(_subscript, key if isinstance(key, tuple) else [key]))
    picks = [n for n, item in enumerate(items) if isinstance(item, int | Tensor)]
    arrays = [items[n] for n in picks if isinstance(items[n], Tensor) and items[n].type.shape]
    dots = [n for n, item in enumerate(items) if item is ...]
    spare = x.type.rank - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(dots) > 1:
        raise OutOfRangeError(f"there are too many indices for {x.type}")
    if len(arrays) > 1:
        raise UnsupportedError("only one index may be a tensor that is not a scalar")
    for n in dots:
        items[n : n + 1] = [slice(None)] * spare

    axis = array_axis = 0
    for item in items:
        if item is None:
            x, axis = apply(op.expand_dims, x, axis), axis + 1
        elif isinstance(item, slice):
            x, axis = _sliced(x, axis, item), axis + 1
        else:
            array_axis = axis if arrays and item is arrays[0] else array_axis
            x, axis = _picked(x, axis, item), axis + getattr(item, "ndim", 0)
    if arrays and picks[-1] - picks[0] >= len(picks):
        # With a slice between it and an integer, numpy puts the index's axes first.
        own = range(array_axis, array_axis + arrays[0].ndim)
        x = apply(op.transpose, x, (*own, *(n for n in range(x.type.rank) if n not in own)))
    return x


def _sliced(x: Tensor, axis: int, part: slice) -> Any:
    if part.start is None and part.stop is None and part.step is None:
        return x
    step, far = 1 if part.step is None else as_index(part.step), dims.MAX_ELEMENTS
    start = choice(step > 0, 0, far) if part.start is None else as_index(part.start)
    stop = choice(step > 0, far, -far) if part.stop is None else as_index(part.stop)
    lists = [sizes_for([bound]) for bound in (start, stop, step)]
    if any(isinstance(each, Tensor) for each in lists):
        lists = [reshaped(as_dtype(bound, "int64"), [1]) for bound in (start, stop, step)]
    return apply(op.strided_slice, x, *lists, axes=(axis,))


def _picked(x: Tensor, axis: int, index: Any) -> Any:
    extent = shape_of(x)[axis]
    if isinstance(index, int) and isinstance(extent, int):
        if not -extent <= index < extent:
            raise OutOfRangeError(f"index {index} is out of range for axis {axis} of {x.type}")
        return apply(op.take, x, as_dtype(index % extent, "int64"), axis)
    if isinstance(index, int):
        index = as_dtype(index + extent if index < 0 else index, "int64")
    elif not index.type.dtype.startswith("u"):
        index = as_dtype(index, "int64") if index.is_number else index.astype("int64")
        index = apply(op.where, index < 0, index + extent, index)
    return apply(op.take, x, index, axis, mode="fast")


def matmul(lhs: Any, rhs: Any) -> Any:
    """`lhs @ rhs`. A vector counts as a row on the left and a column on the right, and all axes
    before the last two broadcast."""
    a, b = alike(lhs, rhs)
    left, right = a.type.shape, b.type.shape
    if not (left and right) or dims.differ(left[-1], right[-2:][0]):
        raise TypeCheckError(f"cannot multiply {a.type} by {b.type}")
    if len(right) == 1:
        return apply(op.squeeze, matmul(a, apply(op.expand_dims, b, 1)), -1)
    if len(right) == 2:
        return apply(op.nn.matmul, a, b)
    if len(left) == 1:
        return apply(op.squeeze, matmul(apply(op.expand_dims, a, 0), b), -2)
    rank = max(len(left), len(right))
    shapes = [(1,) * (rank - x.type.rank) + shape_of(x) for x in (a, b)]
    batch = tuple(map(_common_extent, shapes[0][:-2], shapes[1][:-2]))

    def batched(x: Tensor, shape: tuple[Any, ...]) -> Any:
        if x.type.rank == rank == 3:
            return x
        if all(formula_of(extent) == 1 for extent in shape[:-2]):
            return reshaped(x, (1, *shape[-2:]))
        if not all(map(_is_same, shape, batch)):
            x = apply(op.broadcast_to, x, sizes_for((*batch, *shape[-2:])))
        return reshaped(x, (math.prod(batch), *shape[-2:]))

    product = functools.partial(apply, op.nn.batch_matmul, transpose_b=False)
    result = product(batched(a, shapes[0]), batched(b, shapes[1]))
    return result if rank == 3 else reshaped(result, (*batch, shapes[0][-2], shapes[1][-1]))


def _is_same(a: Any, b: Any) -> bool:
    return formula_of(a) is not None and formula_of(a) == formula_of(b)


def _common_extent(a: Any, b: Any) -> Any:
    left, right = formula_of(a), formula_of(b)
    if left is not None and right is not None:
        return sized(dims.broadcast(left, right))
    return choice(a == 1, b, a) if isinstance(a, Staged) or a == 1 else a
