"""The rules for operators that pick whole elements, or that are sums in another guise."""

import math
from typing import Any

import attrs
import numpy as np

from relay_lite.ir.types import TensorType
from relay_lite.ops import indexing, matching, reduction
from relay_lite.ops.arrangement import Trilu
from relay_lite.ops.contraction import Einsum
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.oracle.bounds import Bounds, around, bounds, inexact_is_open, working_format
from relay_lite.testing.oracle.interval import Interval, Undecidable, hull


@bounds.register
def _moves_first(
    op: matching.BroadcastToLike | matching.ReshapeLike | matching.SliceLike,
    value: Array,
    x: Interval,
    other: Interval,
) -> Bounds | None:
    if x.is_exact:
        return None
    return Bounds(op.reference(x.low, other.value), op.reference(x.high, other.value))


@bounds.register
def _picks(
    op: indexing.Gather | indexing.GatherNd | indexing.AdvIndex | Trilu, value: Array, *xs: Any
) -> Bounds | None:
    x, *indices = xs[0] if op.takes_tuple else xs
    if any(each.varies.any() for each in indices):
        if op.can_fail:
            raise Undecidable
        return Bounds(*hull([value], True), jumps=True)
    pick: Any = op.reference
    sides = ([side, *(each.value for each in indices)] for side in (x.low, x.high))
    low, high = (np.asarray(pick(side) if op.takes_tuple else pick(*side)) for side in sides)
    return None if x.is_exact else Bounds(low, high)


@bounds.register
def _collapse(op: matching.CollapseSum, value: Array, x: Interval, _: Interval) -> Any:
    kept = (1,) * (x.value.ndim - value.ndim) + value.shape
    others = tuple(axis for axis, extent in enumerate(kept) if extent == x.value.shape[axis])
    total = reduction.Sum(others or None, keepdims=True, exclude=bool(others))
    if not isinstance(found := bounds(total, value.reshape(kept), x), Bounds):
        return None
    parts = {name: getattr(found, name) for name in ("low", "high", "rounding")}
    shaped: Any = {name: np.reshape(a, value.shape) for name, a in parts.items() if a is not None}
    return attrs.evolve(found, **shaped)


def _sum_of_terms(value: Array, exact: Array, mass: Array, reach: Array, steps: int) -> Bounds:
    """`exact` sums the terms' magnitudes, and `mass` the greatest that they may be. No part of the
    work is larger than `reach`, nor is scaled by more afterwards."""
    form = working_format(value)
    rounding = steps * (float(form.eps) * mass + float(form.smallest_subnormal) * reach)
    return around(value, mass - exact, rounding, steps, ~(reach < form.max / 2))


@bounds.register
def _variance(op: reduction.Variance, value: Array, x: Interval, mean: Interval) -> Any:
    if not x.is_float:
        return inexact_is_open(op, value, x, mean)
    terms = x.value.size // max(value.size, 1)
    if terms <= op.unbiased:  # It divides by 0, so the least rounding decides between NaN and inf.
        return Bounds(*hull([value], bool(terms)), jumps=True)
    size = np.abs(x.value.astype(np.float64) - mean.value)
    exact, mass = (
        op.total.reference(np.asarray(each**2)) for each in (size, size + x.error + mean.error)
    )
    count = terms - op.unbiased
    is_plain_nan = np.isnan(value) & (x.is_exact and mean.is_exact)
    exact, mass = (np.where(is_plain_nan, 0, each) for each in (exact, mass))
    return _sum_of_terms(value, exact / count, mass / count, mass + 1, min(terms, 5000) + 8)


@bounds.register
def _einsum(op: Einsum, value: Array, xs: list[Interval]) -> Any:
    """Factors may be taken out of a sum, and multiplied in any order."""
    if not xs[0].is_float:
        return inexact_is_open(op, value, xs)
    sizes = [np.abs(x.value.astype(np.float64)) for x in xs]
    greatest = [np.asarray(size + x.error) for size, x in zip(sizes, xs, strict=True)]
    if not all(x.size for x in sizes):  # An empty sum is 0, but 0 times an infinity is not.
        return Bounds(*hull([value, -value], any(not (x < 1e9).all() for x in greatest)))
    reach = op.reference([np.asarray(np.maximum(each, 1)) for each in greatest])
    extents: Any = op.extents([TensorType(x.shape) for x in sizes])
    terms = min(math.prod(extents.values()) // value.size, 5000 * len(xs))
    return _sum_of_terms(
        value, op.reference(sizes), op.reference(greatest), reach, terms + 8 * len(xs)
    )
