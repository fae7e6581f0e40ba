"""The rules for operators that compute, copy or choose single elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.errors import OutOfRangeError
from relay_lite.ops import (
    arrangement,
    creation,
    dynamic,
    elementwise,
    indexing,
    matching,
    movement,
    reduction,
)
from relay_lite.ops.creation import Arange
from relay_lite.ops.declaration import Operator
from relay_lite.ops.indexing import Argwhere, SizedArgwhere, Take
from relay_lite.ops.nn import padding, pooling
from relay_lite.ops.nn.activations import BiasAdd, Dropout, LeakyRelu
from relay_lite.ops.nn.padding import Padding
from relay_lite.ops.scatter import ScatterElements, ScatterNd
from relay_lite.ops.slicing import Concatenate, Split, StridedSlice
from relay_lite.runtime.container import ADT
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import NDArray
from relay_lite.testing.oracle import composites as composites  # It registers its rules.
from relay_lite.testing.oracle.bounds import (
    FUNCTION_ULPS,
    Bounds,
    around,
    bounds,
    inexact_is_open,
    ulp,
)
from relay_lite.testing.oracle.interval import Interval, Undecidable, hull


def _named(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Elementwise operators.

_FUNCTIONS = _named("exp log log2 log10 rsqrt erf tanh sigmoid sin cos power")
_FUNCTIONS |= _named("tan asin acos atan sinh cosh asinh acosh atanh log1p expm1")
_STEPS = _named("floor ceil trunc round sign floor_divide mod floor_mod trunc_divide trunc_mod")
_WRAPS = _named("add subtract multiply negative abs cast cast_like nn.bias_add")
_SCRAMBLES_INTEGERS = _named("divide mod floor_divide floor_mod trunc_divide trunc_mod")
_SCRAMBLES_INTEGERS |= _named("left_shift right_shift bitwise_and bitwise_or bitwise_xor")


def _between_extremes(op: Operator, value: Array, xs: Sequence[Interval]) -> Any:
    """Where the operator can leave the range that it has at its operands' extremes."""
    name, a, b = op.op.name, xs[0], xs[-1]
    if name in ("equal", "not_equal"):
        return (a.varies | b.varies) & (a.low <= b.high) & (b.low <= a.high)
    if not a.is_float:
        return name in _SCRAMBLES_INTEGERS and a.value.dtype != bool and a.varies | b.varies
    if name in ("mod", "floor_mod", "trunc_mod"):
        # The quotient is widened, since `mod` does not round it.
        quotients = [x.astype(np.float64) / y for x in a.extremes() for y in b.extremes()]
        slack = [1 + side * 2 * float(np.finfo(value.dtype).eps) for side in (-1, 1)]
        least, greatest = hull([np.floor(q * factor) for q in quotients for factor in slack])
        return (a.varies | b.varies) & ((least != greatest) | ~np.isfinite(least))
    if name == "tan":  # It rises everywhere but across a pole.
        low, high = a.low.astype(np.float64), a.high.astype(np.float64)
        return a.varies & ~((high - low < 3) & (np.tan(low) <= np.tan(high)))
    if name == "power":
        return b.varies & np.signbit(a.low)
    return False


@bounds.register
def _elementwise(
    op: elementwise.Pointwise
    | elementwise.Cast
    | elementwise.CastLike
    | elementwise.Clip
    | LeakyRelu
    | elementwise.Where
    | BiasAdd,
    value: Array,
    *xs: Interval,
) -> Bounds | None:
    name, is_exact = op.op.name, all(x.is_exact for x in xs)
    if name in _FUNCTIONS and is_exact:
        return Bounds(value, value, FUNCTION_ULPS * ulp(value), keeps_sign=True)
    if name in ("sin", "cos"):
        return around(value, xs[0].error, FUNCTION_ULPS * ulp(value), 1, False)
    if is_exact:
        return None

    corners = list(itertools.product(*(x.extremes() for x in xs)))
    results = [np.asarray(op.reference(*corner)) for corner in corners]
    is_open = _between_extremes(op, value, xs)
    if name in _WRAPS and value.dtype.kind in "iu" and not xs[0].is_float:
        for (first, *rest), result in zip(corners, results, strict=True):
            is_open = is_open | (op.reference(first.astype(np.float64), *rest) != result)
    low, high = hull([value, *results], is_open)
    is_chosen = name == "where" and xs[0].varies.any()
    if value.dtype.kind != "f" or not xs[0].is_float or name in _STEPS or is_chosen:
        is_selection = name == "where" and not is_chosen and value.dtype.kind == "f"
        return Bounds(low, high, jumps=not is_selection)

    # Correct rounding is monotonic, so arithmetic stays between its results at the corners.
    ulps = FUNCTION_ULPS * (name in _FUNCTIONS)
    return Bounds(low, high, ulps * np.maximum(ulp(low), ulp(high)), keeps_sign=True)


@bounds.register
def _reinterpret(op: elementwise.Reinterpret, value: Array, x: Interval) -> Bounds | None:
    is_open = x.varies | (x.value != x.value)  # The bits of a NaN are not specified.
    return Bounds(*hull([value], is_open), jumps=True) if is_open.any() else None


def converted(x: Interval, dtype: Any) -> Interval:
    if x.value.dtype == dtype:
        return x
    cast = elementwise.Cast(dtype)
    value = cast.reference(x.value)
    found = _elementwise(cast, value, x)
    return Interval.exactly(value) if found is None else Interval(value, found.low, found.high, ())


# Operators that copy elements.


@bounds.register
def _moves(
    op: movement.Reshaping
    | movement.Transpose
    | movement.BroadcastTo
    | StridedSlice
    | Split
    | Concatenate
    | arrangement.Stack
    | arrangement.Repeat
    | arrangement.Tile
    | arrangement.Reverse
    | arrangement.Meshgrid
    | arrangement.LayoutTransform
    | padding.MirrorPad
    | Dropout,
    value: Any,
    x: Any,
) -> Bounds | list[Bounds] | None:
    parts = x if op.takes_tuple else [x]
    if all(part.is_exact for part in parts):
        return None
    sides = [part.low for part in parts], [part.high for part in parts]
    move: Any = op.reference
    low, high = (move(side if op.takes_tuple else side[0]) for side in sides)
    return list(map(Bounds, low, high)) if isinstance(value, tuple) else Bounds(low, high)


@bounds.register
def _fills(op: Padding | creation.Full, value: Array, *xs: Interval) -> Bounds | None:
    changes_dtype = xs[-1].value.dtype != value.dtype and not xs[-1].is_exact
    xs = tuple(converted(x, value.dtype) for x in xs)
    if all(x.is_exact for x in xs):
        return None
    low, high = op.reference(*(x.low for x in xs)), op.reference(*(x.high for x in xs))
    return Bounds(low, high, jumps=changes_dtype)


@bounds.register
def _full_like(op: matching.FullLike, value: Array, like: Interval, fill: Interval) -> Any:
    return _fills(creation.Full(value.shape, value.dtype.name), value, fill)


@bounds.register
def _one_hot(op: indexing.OneHot, value: Array, indices: Interval, *fills: Interval) -> Any:
    if converted(indices, np.dtype("int64")).varies.any():
        return Bounds(*hull([value], True), jumps=True)
    on, off = (converted(fill, value.dtype) for fill in fills)
    if on.is_exact and off.is_exact:
        return None
    sides = (on.low, off.low), (on.high, off.high)
    low, high = (op.reference(indices.value, *side) for side in sides)
    return Bounds(low, high, jumps=fills[0].value.dtype != value.dtype)


@bounds.register
def _take(op: Take, value: Array, x: Interval, indices: Interval) -> Bounds | None:
    if x.is_exact and indices.is_exact:
        return None
    ends = [op.reference(side, indices.value) for side in (x.low, x.high)]
    if indices.is_exact:
        return Bounds(ends[0], ends[1])
    if op.mode == "fast" and any(
        strays(op, x.value, end).any() for end in (indices.low, indices.high)
    ):
        raise Undecidable
    is_unsure = picked_by(op, x.value, indices.varies)
    # Where the index has just two choices, so has the element.
    is_pair = picked_by(op, x.value, indices.low + indices.varies == indices.high)
    picks = [
        op.reference(side, end) for side in (x.low, x.high) for end in (indices.low, indices.high)
    ]
    return Bounds(*hull(picks, is_unsure & ~is_pair), jumps=True)


def strays(op: Take, data: Array, indices: Array) -> Array:
    extent = data.size if op.axis is None else data.shape[op.axis]
    return np.asarray((indices < 0) | (indices >= extent))


def mended(op: Operator, args: Sequence[Any]) -> tuple[list[Any], Array, list[OutOfRangeError]]:
    """For `gather`, `gather_nd` or `adv_index`: operands whose stray indices are 0, the elements of
    the result that those pick, and an error for each axis with one. A run may report any."""
    is_numpys = isinstance(op, indexing.AdvIndex)
    data, *picks = map(np.asarray, args[0] if is_numpys else args)
    if isinstance(op, indexing.Gather):
        extents, after = [data.shape[op.axis]], 0
    else:
        picks = picks if is_numpys else list(picks[0])
        indexed = data.shape[getattr(op, "batch_dims", 0) :]
        extents, after = list(indexed[: len(picks)]), len(indexed) - len(picks)
    is_stray, errors = np.array(False), []
    for axis, (pick, extent) in enumerate(zip(picks, extents, strict=True)):
        try:
            indexing.positions(pick, extent, is_numpys)
        except OutOfRangeError as problem:
            errors.append(problem)
        own = (pick < -extent * is_numpys) | (pick >= extent)
        picks[axis], is_stray = np.asarray(pick * ~own), is_stray | own
    tensors = map(NDArray, [np.stack(picks)] if isinstance(op, indexing.GatherNd) else picks)
    operands = [ADT(0, [args[0][0], *tensors])] if is_numpys else [args[0], *tensors]
    return operands, np.reshape(is_stray, is_stray.shape + (1,) * after), errors


def picked_by(op: Take, data: Array, chosen: Array) -> Array:
    """The elements of the result that some of the indices pick, shaped to broadcast against it."""
    axis, after = (0, 0) if op.axis is None else (op.axis % data.ndim, ~op.axis % data.ndim)
    batch, own = chosen.shape[: op.batch_dims], chosen.shape[op.batch_dims :]
    return chosen.reshape((*batch, *[1] * (axis - op.batch_dims), *own, *[1] * after))


@bounds.register
def _scatter(
    op: ScatterElements | ScatterNd,
    value: Array,
    x: Interval,
    indices: Interval,
    updates: Interval,
) -> Any:
    if indices.varies.any():
        raise Undecidable
    is_exact = x.is_exact and updates.is_exact
    mode = op.mode if isinstance(op, ScatterNd) else op.reduction
    if is_exact and x.is_float and mode in ("min", "max"):  # Either zero may be chosen.
        return Bounds(*hull([value, np.where(value == 0, -value, value)]))
    if is_exact or mode != "update":
        return inexact_is_open(op, value, x, updates)
    sides = (x.low, updates.low), (x.high, updates.high)
    low, high = (op.reference(old, indices.value, new) for old, new in sides)
    return Bounds(low, high)


@bounds.register
def _ignores_values(
    op: creation.ZerosLike | creation.OnesLike | creation.Measurement, value: Array, x: Interval
) -> None:
    return None


@bounds.register
def _as_its_static_twin(op: dynamic.DynamicVariant, value: Any, *xs: Interval) -> Any:
    data, lists = op.parted(xs)
    if any(x.varies.any() for x in lists):
        raise Undecidable
    twin = op.static([x.value.shape for x in data], *(x.value.ravel().tolist() for x in lists))
    return bounds(twin, value, *data)


@bounds.register
def _sized_argwhere(op: SizedArgwhere, value: Array, x: Interval) -> Bounds | None:
    is_settled = not converted(x, np.dtype(bool)).varies.any()
    return None if is_settled else Bounds(*hull([value], True), jumps=True)


@bounds.register
def _sized_by_values(op: Arange | Argwhere, value: Array, *xs: Interval) -> None:
    if isinstance(op, Argwhere):
        xs = (converted(xs[0], np.dtype(bool)),)
    if any(x.varies.any() for x in xs):
        raise Undecidable


# Operators that choose among elements.


@bounds.register
def _selects(
    op: reduction.Max
    | reduction.Min
    | reduction.AllTrue
    | reduction.AnyTrue
    | pooling.MaxPool
    | pooling.GlobalMaxPool2d,
    value: Array,
    x: Interval,
) -> Bounds | None:
    ends = [value] if x.is_exact else [op.reference(side) for side in (x.low, x.high)]
    if not x.is_float:
        return None if x.is_exact else Bounds(*hull(ends), jumps=True)
    if x.is_open.any():
        ends.append(op.reference(np.where(x.is_open, np.nan, x.low)))
    if (np.signbit(x.low) & (x.low <= 0) & (x.high >= 0)).any():  # Either zero may be chosen.
        ends += [np.where(end == 0, -end, end) for end in ends]
    return None if len(ends) == 1 else Bounds(*hull(ends))


@bounds.register
def _position(op: reduction.ArgReduction, value: Array, x: Interval) -> Bounds | None:
    """Any element that can reach the best of the others' worst may win, unless all such are equal
    and exact, when the order decides."""
    if x.is_exact:
        return None
    axes = op.reduced_axes(x.value.ndim)
    if op.finds_greatest:
        can_win = x.high >= x.low.max(axes, keepdims=True)
    else:
        can_win = x.low <= x.high.min(axes, keepdims=True)
    can_win |= x.is_open | (x.value != x.value)
    is_tied = (can_win & x.varies).any(axes, keepdims=op.keepdims)
    ends = (
        reduction.Argmax(op.axis, op.keepdims, op.exclude, last).reference(can_win)
        for last in (False, True)
    )
    return Bounds(*hull([np.where(is_tied, end, value) for end in ends]), jumps=True)
