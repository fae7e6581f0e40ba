"""For each operator: how far its operands' errors carry, and how much it may round by itself.

An operator with no rule here must be exact, and is not checked at all on inexact operands.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.ops import creation, elementwise, movement, normalization, pooling, reduction
from relay_lite.ops.contraction import BatchMatmul, MatrixProduct
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import Array, integer_range
from relay_lite.testing.oracle.enclosure import Enclosure, Undecidable, hull

FUNCTION_ULPS = 4
_LONGEST_FLOAT32_SUM = 5000  # Longer ones must be finished in float64.


@attrs.frozen(eq=False)
class Bounds:
    low: Array
    high: Array
    """The limits that the operands' errors alone would give."""
    rounding: Array | None = None
    """The most that the operator adds to that."""
    roundings: int = 1
    """How many separate roundings make that up."""
    jumps: bool = False
    """Whether a small change of an operand can make a large one."""
    keeps_sign: bool = False


def ulp(x: Array) -> Array:
    """At least the distance to the next float, or 0 if there is none."""
    form = np.finfo(x.dtype)
    spacing = np.abs(x.astype(np.float64)) * float(form.eps) + float(form.smallest_subnormal)
    return np.where(np.isfinite(x), spacing, 0)


def _working(x: Array) -> Any:
    """The format that sums of `x` are computed in."""
    return np.finfo(np.promote_types(x.dtype, np.float32))


def _roundoff(x: Array) -> float:
    """The relative error of one step of a sum, with that of the interpreter's own."""
    return float(_working(x).eps + np.finfo(np.float64).eps) / 2


def _around(value: Array, carried: Any, rounding: Any, roundings: int, is_open: Any) -> Bounds:
    """Bounds from distances. A value that is not finite stands, unless a distance is not."""
    is_open = is_open | ~np.isfinite(carried + rounding)
    # Rounding to the dtype is monotonic, but the interpreter's value has been through it too.
    carried = np.where(carried > 0, carried + ulp(value), 0)
    ends = [np.asarray(value + side * carried).astype(value.dtype) for side in (-1, 1)]
    return Bounds(*hull([value, *ends], is_open), rounding + 2 * ulp(value), max(roundings, 1))


@functools.singledispatch
def bounds(op: Operator, value: Any, *operands: Any) -> Bounds | Sequence[Bounds | None] | None:
    """None stands for an exact result. A tuple result has one entry for each field."""
    flat = [x for operand in operands for x in (operand if op.takes_tuple else [operand])]
    if all(x.is_exact for x in flat):
        return None
    if isinstance(value, tuple):
        return [Bounds(*hull([field], True), jumps=True) for field in value]
    return Bounds(*hull([value], True), jumps=True)


_inexact_is_open = bounds.dispatch(Operator)


def _named(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Elementwise operators.

_FUNCTIONS = _named("exp log rsqrt erf tanh sigmoid sin cos power")
_STEPS = _named("floor ceil trunc round sign floor_divide mod floor_mod")
_WRAPS = _named("add subtract multiply negative abs cast cast_like nn.bias_add")
_SCRAMBLES_INTEGERS = _named(
    "divide mod floor_divide floor_mod left_shift right_shift bitwise_and bitwise_or bitwise_xor"
)


def _as_float64(arrays: Sequence[Array]) -> list[Array]:
    return [x.astype(np.float64) for x in arrays]


def _between_extremes(op: Operator, value: Array, xs: Sequence[Enclosure]) -> Any:
    """Where the operator can leave the range that it has at its operands' extremes."""
    name, a, b = op.op.name, xs[0], xs[-1]
    if name in ("equal", "not_equal"):
        return (a.varies | b.varies) & (a.low <= b.high) & (b.low <= a.high)
    if not a.is_float:
        return name in _SCRAMBLES_INTEGERS and a.value.dtype != bool and a.varies | b.varies
    if name in ("mod", "floor_mod"):
        # The quotient is widened, since `mod` does not round it.
        quotients = [x.astype(np.float64) / y for x in a.extremes() for y in b.extremes()]
        slack = [1 + side * 2 * float(np.finfo(value.dtype).eps) for side in (-1, 1)]
        least, greatest = hull([np.floor(q * factor) for q in quotients for factor in slack])
        return (a.varies | b.varies) & ((least != greatest) | ~np.isfinite(least))
    if name == "power":
        return b.varies & np.signbit(a.low)
    return False


@bounds.register
def _elementwise(
    op: elementwise.Pointwise
    | elementwise.Cast
    | elementwise.CastLike
    | elementwise.Clip
    | elementwise.LeakyRelu
    | elementwise.Where
    | elementwise.BiasAdd,
    value: Array,
    *xs: Enclosure,
) -> Bounds | None:
    name, is_exact = op.op.name, all(x.is_exact for x in xs)
    if name in _FUNCTIONS and is_exact:
        return Bounds(value, value, FUNCTION_ULPS * ulp(value), keeps_sign=True)
    if name in ("sin", "cos"):
        return _around(value, xs[0].error, FUNCTION_ULPS * ulp(value), 1, False)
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

    # Moving a scale into the weights before it regroups the additions and the product in between.
    reach = np.maximum(ulp(low), ulp(high))
    if name in ("add", "subtract", "nn.bias_add"):
        add = op if name == "nn.bias_add" else elementwise.Add()
        return Bounds(low, high, 2 * add.reference(*(ulp(x.value) for x in xs)))
    if name in ("multiply", "divide", "sqrt", *_FUNCTIONS):
        return Bounds(low, high, reach * FUNCTION_ULPS, keeps_sign=True)
    return Bounds(low, high, reach * (name.startswith("cast")), keeps_sign=True)


def _converted(x: Enclosure, dtype: Any) -> Enclosure:
    if x.value.dtype == dtype:
        return x
    cast = elementwise.Cast(dtype)
    value = cast.reference(x.value)
    found = _elementwise(cast, value, x)
    return (
        Enclosure.exactly(value) if found is None else Enclosure(value, found.low, found.high, ())
    )


# Operators that copy elements.


@bounds.register
def _moves(
    op: movement.Reshaping
    | movement.Transpose
    | movement.BroadcastTo
    | movement.StridedSlice
    | movement.Split
    | movement.Concatenate
    | normalization.Dropout,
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
def _fills(op: movement.Pad | creation.Full, value: Array, *xs: Enclosure) -> Bounds | None:
    changes_dtype = xs[-1].value.dtype != value.dtype and not xs[-1].is_exact
    xs = tuple(_converted(x, value.dtype) for x in xs)
    if all(x.is_exact for x in xs):
        return None
    low, high = op.reference(*(x.low for x in xs)), op.reference(*(x.high for x in xs))
    return Bounds(low, high, jumps=changes_dtype)


@bounds.register
def _take(op: movement.Take, value: Array, x: Enclosure, indices: Enclosure) -> Bounds | None:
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


def strays(op: movement.Take, data: Array, indices: Array) -> Array:
    extent = data.size if op.axis is None else data.shape[op.axis]
    return np.asarray((indices < 0) | (indices >= extent))


def picked_by(op: movement.Take, data: Array, chosen: Array) -> Array:
    """The elements of the result that some of the indices pick, shaped to broadcast against it."""
    axis, after = (0, 0) if op.axis is None else (op.axis % data.ndim, ~op.axis % data.ndim)
    batch, own = chosen.shape[: op.batch_dims], chosen.shape[op.batch_dims :]
    return chosen.reshape((*batch, *[1] * (axis - op.batch_dims), *own, *[1] * after))


@bounds.register
def _ignores_values(
    op: creation.ZerosLike | creation.OnesLike | creation.Measurement, value: Array, x: Enclosure
) -> None:
    return None


@bounds.register
def _sized_by_values(op: creation.Arange | creation.Argwhere, value: Array, *xs: Enclosure) -> None:
    if isinstance(op, creation.Argwhere):
        xs = (_converted(xs[0], np.dtype(bool)),)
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
    x: Enclosure,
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
def _position(op: reduction.ArgReduction, value: Array, x: Enclosure) -> Bounds | None:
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


# Sums. In any order, n terms are off by at most n roundoffs of the sum of their magnitudes.


def _finite_size(x: Enclosure) -> Array:
    return np.where(np.isinf(x.size), 0, x.size)


def _summed(value: Array, carried: Any, mass: Array, terms: int, is_open: Any) -> Bounds:
    form = _working(value)
    if form.bits == 32:
        terms = min(terms, _LONGEST_FLOAT32_SUM)
    # No partial sum is larger than all the terms of one sign.
    partial = (mass + np.fmin(np.abs(value.astype(np.float64)) + carried, mass)) / 2
    rounding = _roundoff(value) * (terms * partial + 8 * mass) + (terms + 8) * float(
        form.smallest_subnormal
    )
    return _around(value, carried, rounding, terms, is_open)


def _adds_up_exactly(terms: Array, mass: Array) -> bool:
    """Whether they are all multiples of a step that no partial sum is too large to count in."""
    form = _working(terms)
    step = 2.0 ** (np.ceil(np.log2(mass.max(initial=0) + 1)) - form.nmant)
    return bool(mass.max(initial=0) < form.max / 2 and not (terms.astype(np.float64) % step).any())


@bounds.register
def _sum(
    op: reduction.Sum | reduction.Mean | pooling.AvgPool | pooling.GlobalAvgPool2d,
    value: Array,
    x: Enclosure,
) -> Any:
    if not x.is_float:
        if x.is_exact or not isinstance(op, reduction.Sum):
            return _inexact_is_open(op, value, x)
        ends = [op.reference(side) for side in (x.low, x.high)]
        exact = [op.reference(side) for side in _as_float64([x.low, x.high])]
        wraps = (ends[0] != exact[0]) | (ends[1] != exact[1])
        return Bounds(*hull([value, *ends], wraps & op.reference(x.varies)), jumps=True)
    if isinstance(op, pooling.AvgPool):
        terms = math.prod(axis.size for axis in op.window())
    else:
        terms = x.value.size // max(value.size, 1)
    if not terms:
        return None
    mass = op.reference(_finite_size(x) + x.error)
    if isinstance(op, reduction.Sum) and x.is_exact and _adds_up_exactly(x.value, mass):
        return Bounds(*hull([value, np.where(value == 0, -value, value)]))
    whole = mass if isinstance(op, reduction.Sum) else mass * terms
    return _summed(value, op.reference(x.error), mass, terms, whole > _working(value).max / 2)


@bounds.register
def _sum_of_products(
    op: MatrixProduct | BatchMatmul | Convolution, value: Array, a: Enclosure, b: Enclosure
) -> Any:
    if value.dtype.kind != "f" and a.is_exact and b.is_exact:
        return None
    a, b = _converted(a, value.dtype), _converted(b, value.dtype)
    product = op.changed(out_dtype="float64").reference
    left, right = _finite_size(a), _finite_size(b)
    mass = product(left + a.error, right + b.error)
    carried = 0 if a.is_exact else product(a.error, right + b.error)
    carried += 0 if b.is_exact else product(left, b.error)
    if value.dtype.kind != "f":
        least, greatest = integer_range(value.dtype.name)
        ends = [product(*_as_float64([a.value, b.value])) + side * carried for side in (-1, 1)]
        fits = (ends[0] >= least) & (ends[1] <= greatest) & (mass < 2**52)
        limits = [np.where(fits, end.astype(value.dtype), value) for end in ends]
        return Bounds(*hull(limits, ~fits & (carried != 0)), jumps=True)
    is_open = mass > _working(value).max / 2
    if np.isinf(a.size).any() or np.isinf(b.size).any():  # Times a factor of uncertain sign.
        unsure = [x.varies & (x.error >= x.size) for x in (a, b)]
        is_open |= product(np.isinf(a.size), unsure[1]) + product(unsure[0], np.isinf(b.size)) > 0
    if isinstance(op, Convolution):
        terms = b.value.size // max(value.shape[op.result_layout.index("C")], 1)
    else:
        terms = a.value.shape[-2 if op.transpose_a else -1]
    return _summed(value, carried, mass, terms, is_open)


@bounds.register
def _product(op: reduction.Prod, value: Array, x: Enclosure) -> Any:
    if not x.is_float:
        return _inexact_is_open(op, value, x)
    # A partial product may leave the range of the format that holds it, in some orders only.
    form = np.finfo(np.float32 if value.dtype == np.float16 else np.float64)
    total = reduction.Sum(op.axis, op.keepdims, op.exclude).reference
    size = _finite_size(x)
    powers = np.log2(np.where(size + x.error > 0, size + x.error, 1))
    is_open = (total(powers.clip(0)) >= form.maxexp - 1) | (total((-powers).clip(0)) > -form.minexp)
    is_open |= ~np.isfinite(value) & total(x.varies)
    terms, mass = x.value.size // max(value.size, 1), op.reference(size + x.error)
    rounding = (terms + 2) * 2 * _roundoff(value) * mass
    return _around(value, mass - op.reference(size), rounding, terms, is_open)


# Normalisations.


@bounds.register
def _softmax(
    op: normalization.Softmax | normalization.LogSoftmax, value: Array, x: Enclosure
) -> Bounds | None:
    """An element's logarithm rises with that element, and falls with the row's total."""
    if not value.size:
        return None
    low, wide, high = _as_float64([x.low, x.value, x.high])
    logs, terms = normalization.LogSoftmax(op.axis).reference(wide), value.shape[op.axis]
    shift: Any = 0
    if not x.is_exact:
        peak = wide.max(op.axis, keepdims=True)
        least, most = (np.exp(end - peak).sum(op.axis, keepdims=True) for end in (low, high))
        shift = x.error + np.log(most / least)
    is_open = (x.is_open | (x.varies & np.isinf(x.error))).any(op.axis, keepdims=True)
    shift = np.where(np.isfinite(logs), shift, 0)
    # Subtracting the row's peak rounds in proportion to the distance from it.
    steps = terms + 8 * FUNCTION_ULPS + 4 * np.where(np.isfinite(logs), -logs, 0)
    rounding = np.minimum(steps, np.finfo(np.float64).max) * _roundoff(value)
    if isinstance(op, normalization.Softmax):
        highest = np.nan_to_num(np.exp(np.minimum(logs + shift, 0)))
        shift = highest - np.nan_to_num(np.exp(logs - shift))
        rounding = highest * rounding + FUNCTION_ULPS * float(_working(value).smallest_subnormal)
    return _around(value, shift, rounding, terms, is_open)


def _along(op: Any, vector: Enclosure, rank: int, neutral: float | None = None) -> Sequence[Any]:
    """A vector's sizes and errors, shaped to broadcast. With `neutral`, it is not used."""
    shape = [-1] + [1] * (rank - 1 - op.axis % rank)
    return (
        (vector.size.reshape(shape), vector.error.reshape(shape))
        if neutral is None
        else (neutral, 0)
    )


def _normalized(
    op: Any,
    value: Array,
    centered: Sequence[Any],
    deviation: Sequence[Any],
    weights: Sequence[Enclosure],
    terms: int,
) -> Bounds:
    """For centered / deviation * gamma + beta. The first two are each a magnitude, its error from
    the operands, and its error from rounding."""
    gamma, gamma_error = _along(op, weights[0], value.ndim, None if op.scale else 1)
    beta, beta_error = _along(op, weights[1], value.ndim, None if op.center else 0)
    form, least = _working(value), deviation[0] - deviation[1] - deviation[2]
    ratio = centered[0] / deviation[0]
    carried, rounding = ((centered[i] + ratio * deviation[i]) / least for i in (1, 2))
    mass = (ratio + carried + rounding + 1 / least) * (gamma + gamma_error + 1) + beta
    rounding = rounding * (gamma + gamma_error) + 8 * _roundoff(value) * (ratio * gamma + beta)
    rounding += 4 * float(form.smallest_subnormal) * (centered[0] + gamma + 1)
    carried = carried * (gamma + gamma_error) + ratio * gamma_error + beta_error
    is_safe = (least > 0) & (np.maximum(mass, centered[0]) < form.max / 2)
    return _around(value, carried, rounding, terms, ~is_safe)


@bounds.register
def _layer_norm(
    op: normalization.LayerNorm, value: Array, x: Enclosure, *weights: Enclosure
) -> Bounds | None:
    if not value.size:
        return None

    def mean(array: Array) -> Any:
        return array.mean(op.axis, keepdims=True)

    terms, form = value.shape[op.axis], _working(value)
    wide, roundoff = np.nan_to_num(x.value.astype(np.float64)), (terms + 8) * _roundoff(value)
    size = np.abs(wide - mean(wide))
    errors = x.error + mean(x.error), roundoff * mean(x.size) + _roundoff(value) * size
    variance = mean(size**2)
    overflows = np.maximum(variance, mean(x.size)) * terms > form.max / 2
    deviation = np.sqrt(np.where(overflows, np.nan, variance) + op.epsilon)
    carried, rounding = (np.sqrt(mean(error**2)) for error in errors)
    rounding += roundoff * deviation + np.sqrt(float(form.smallest_subnormal))
    return _normalized(op, value, (size, *errors), (deviation, carried, rounding), weights, terms)


@bounds.register
def _batch_norm(
    op: normalization.BatchNorm, value: Sequence[Array], x: Enclosure, *vectors: Enclosure
) -> list[Bounds | None]:
    result, roundoff = value[0], 2 * _roundoff(value[0])
    mean, mean_error = _along(op, vectors[2], result.ndim)
    size, error = _along(op, vectors[3], result.ndim)
    deviation = np.sqrt(vectors[3].value.astype(np.float64).reshape(size.shape) + op.epsilon)
    # Once folded into weights, the data and the mean are scaled before one is subtracted.
    centered = x.size + mean, x.error + mean_error, roundoff * (x.size + mean)
    spread = deviation, error / deviation, roundoff * (size + abs(op.epsilon)) / deviation
    unchanged = [None if v.is_exact else Bounds(v.low, v.high) for v in vectors[2:]]
    return [_normalized(op, result, centered, spread, vectors[:2], 1), *unchanged]
