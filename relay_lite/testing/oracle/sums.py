"""The rules for sums, products and softmax, whose rounding depends on the order of their terms."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.ops import elementwise, reduction
from relay_lite.ops.declaration import Operator
from relay_lite.ops.nn import pooling
from relay_lite.ops.nn.activations import BiasAdd, LogSoftmax, Softmax
from relay_lite.ops.nn.convolution import Convolving
from relay_lite.ops.nn.matmuls import BatchMatmul, Linear
from relay_lite.ops.scans import Cumsum
from relay_lite.runtime.dtypes import Array, integer_range
from relay_lite.testing.oracle import layers  # noqa: F401  # Importing it registers its rules.
from relay_lite.testing.oracle.bounds import (
    FUNCTION_ULPS,
    Bounds,
    around,
    bounds,
    inexact_is_open,
    roundoff,
    working_format,
)
from relay_lite.testing.oracle.elements import converted
from relay_lite.testing.oracle.interval import Interval, hull

_LONGEST_FLOAT32_SUM = 5000  # Longer ones must be finished in float64.


def _as_float64(arrays: Sequence[Array]) -> list[Array]:
    return [x.astype(np.float64) for x in arrays]


# Sums. In any order, n terms are off by at most n roundoffs of the sum of their magnitudes.


def _finite_size(x: Interval) -> Array:
    return np.where(np.isinf(x.size), 0, x.size)


def _summed(value: Array, carried: Any, mass: Array, terms: int, is_open: Any) -> Bounds:
    form = working_format(value)
    if form.bits == 32:
        terms = min(terms, _LONGEST_FLOAT32_SUM)
    # No partial sum is larger than all the terms of one sign.
    partial = (mass + np.fmin(np.abs(value.astype(np.float64)) + carried, mass)) / 2
    rounding = roundoff(value) * (terms * partial + 8 * mass) + (terms + 8) * float(
        form.smallest_subnormal
    )
    return around(value, carried, rounding, terms, is_open)


def _adds_up_exactly(terms: Array, mass: Array) -> bool:
    """Whether they are all multiples of a step that no partial sum is too large to count in."""
    form = working_format(terms)
    step = 2.0 ** (np.ceil(np.log2(mass.max(initial=0) + 1)) - form.nmant)
    return bool(mass.max(initial=0) < form.max / 2 and not (terms.astype(np.float64) % step).any())


@bounds.register
def _sum(
    op: reduction.Sum
    | reduction.Mean
    | pooling.AvgPool
    | pooling.GlobalAvgPool2d
    | pooling.AdaptiveAvgPool,
    value: Array,
    x: Interval,
) -> Any:
    if not x.is_float:
        if x.is_exact or not isinstance(op, reduction.Sum):
            return inexact_is_open(op, value, x)
        ends = [op.reference(side) for side in (x.low, x.high)]
        exact = [op.reference(side) for side in _as_float64([x.low, x.high])]
        wraps = (ends[0] != exact[0]) | (ends[1] != exact[1])
        return Bounds(*hull([value, *ends], wraps & op.reference(x.varies)), jumps=True)
    if isinstance(op, pooling.AvgPool):
        terms = math.prod(axis.size for axis in op.window())
    elif isinstance(op, pooling.AdaptivePool):
        pairs = ((x.value.shape[op.layout.index(a)], op.result_layout.index(a)) for a in op.spatial)
        terms = math.prod(extent // value.shape[axis] + 2 for extent, axis in pairs)
    else:
        terms = x.value.size // max(value.size, 1)
    if not terms:
        return None
    mass = op.reference(_finite_size(x) + x.error)
    if isinstance(op, reduction.Sum) and x.is_exact and _adds_up_exactly(x.value, mass):
        return Bounds(*hull([value, np.where(value == 0, -value, value)]))
    # Kernels start over if a partial sum overflows, but in the interpreter only `mean` does.
    whole = mass if isinstance(op, reduction.Sum) else mass * terms
    overflows = not isinstance(op, reduction.Mean) and whole > np.finfo(np.float64).max / 2
    found = _summed(value, op.reference(x.error), mass, terms, overflows)
    if not isinstance(op, reduction.Mean):
        return found
    axes = op.reduced_axes(x.value.ndim)
    is_constant = (x.low.min(axes) == x.high.max(axes)).reshape(value.shape)
    assert found.rounding is not None
    # Its mean is exact, but for the sign of a zero.
    low, high = hull([found.low, found.high, np.where(is_constant & (value == 0), -value, value)])
    return attrs.evolve(
        found, low=low, high=high, rounding=np.where(is_constant, 0, found.rounding)
    )


@bounds.register
def _running_sum(op: Cumsum, value: Array, x: Interval) -> Any:
    if value.dtype.kind != "f":
        return inexact_is_open(op, value, x)
    x, total = converted(x, value.dtype), op.changed(dtype="float64").reference
    mass = total(_finite_size(x) + x.error)
    if x.is_exact and _adds_up_exactly(x.value, mass):
        return Bounds(*hull([value, np.where(value == 0, -value, value)]))
    terms = value.shape[op.axis or 0]
    return _summed(value, total(x.error), mass, terms, mass > working_format(value).max / 2)


@bounds.register
def _sum_of_products(
    op: Linear | BatchMatmul | Convolving, value: Array, a: Interval, b: Interval
) -> Any:
    if value.dtype.kind != "f" and a.is_exact and b.is_exact:
        return None
    a, b = converted(a, value.dtype), converted(b, value.dtype)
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
    is_open = mass > working_format(value).max / 2
    if np.isinf(a.size).any() or np.isinf(b.size).any():  # Times a factor of uncertain sign.
        unsure = [x.varies & (x.error >= x.size) for x in (a, b)]
        is_open |= product(np.isinf(a.size), unsure[1]) + product(unsure[0], np.isinf(b.size)) > 0
    if isinstance(op, Convolving):
        terms = b.value.size // max(value.shape[op.result_layout.index("C")], 1)
    else:
        terms = a.value.shape[-2 if op.transpose_a else -1]
    found = _summed(value, carried, mass, terms, is_open)
    return attrs.evolve(found, terms=terms) if b.is_exact else found


def with_underflow(op: Operator, found: Bounds, operands: Sequence[Interval]) -> Bounds:
    """A power of two may be folded into the weights of a product, past exact shifts. That is exact,
    except that each term may then round to a multiple of the smallest subnormal."""
    terms = max((x.terms for x in operands), default=0)
    if not terms or sum(x.is_exact for x in operands) != 1 or found.rounding is None:
        return found
    if isinstance(op, elementwise.Multiply):
        underflow = terms * float(working_format(found.low).smallest_subnormal)
        return attrs.evolve(
            found, rounding=found.rounding + underflow, keeps_sign=False, terms=terms
        )
    is_shift = isinstance(op, elementwise.Add | elementwise.Subtract | BiasAdd)
    return attrs.evolve(found, terms=terms) if is_shift else found


@bounds.register
def _product(op: reduction.Prod, value: Array, x: Interval) -> Any:
    if not x.is_float:
        return inexact_is_open(op, value, x)
    # A partial product may leave the range of the format that holds it, in some orders only.
    form = np.finfo(np.float32 if value.dtype == np.float16 else np.float64)
    total = reduction.Sum(op.axis, op.keepdims, op.exclude).reference
    size = _finite_size(x)
    powers = np.log2(np.where(size + x.error > 0, size + x.error, 1))
    is_open = (total(powers.clip(0)) >= form.maxexp - 1) | (total((-powers).clip(0)) > -form.minexp)
    is_open |= ~np.isfinite(value) & total(x.varies)
    terms, mass = x.value.size // max(value.size, 1), op.reference(size + x.error)
    rounding = (terms + 2) * 2 * roundoff(value) * mass
    return around(value, mass - op.reference(size), rounding, terms, is_open)


@bounds.register
def _softmax(op: Softmax | LogSoftmax, value: Array, x: Interval) -> Bounds | None:
    """An element's logarithm rises with that element, and falls with the row's total."""
    if not value.size:
        return None
    low, wide, high = _as_float64([x.low, x.value, x.high])
    logs, terms = LogSoftmax(op.axis).reference(wide), value.shape[op.axis]
    shift: Any = 0
    if not x.is_exact:
        peak = wide.max(op.axis, keepdims=True)
        least, most = (np.exp(end - peak).sum(op.axis, keepdims=True) for end in (low, high))
        shift = x.error + np.log(most / least)
    is_open = (x.is_open | (x.varies & np.isinf(x.error))).any(op.axis, keepdims=True)
    shift = np.where(np.isfinite(logs), shift, 0)
    # Subtracting the row's peak rounds in proportion to the distance from it.
    steps = terms + 8 * FUNCTION_ULPS + 4 * np.where(np.isfinite(logs), -logs, 0)
    rounding = np.minimum(steps, np.finfo(np.float64).max) * roundoff(value)
    if isinstance(op, Softmax):
        highest = np.nan_to_num(np.exp(np.minimum(logs + shift, 0)))
        shift = highest - np.nan_to_num(np.exp(logs - shift))
        rounding = highest * rounding + FUNCTION_ULPS * float(
            working_format(value).smallest_subnormal
        )
    return around(value, shift, rounding, terms, is_open)
