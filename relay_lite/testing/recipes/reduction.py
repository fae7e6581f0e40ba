"""Recipes for reductions. A sum's rounding depends on the order of its terms, which is free."""

from typing import Any

import attrs
import numpy as np

from relay_lite import ops
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import NUMBERS, Array
from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.oracle import bounds
from relay_lite.testing.oracle.bounds import LONGEST_FLOAT32_SUM, Bounds
from relay_lite.testing.oracle.interval import Interval, hull
from relay_lite.testing.registry import recipe

_HALF_OF_LARGEST = np.finfo(np.float64).max / 2


def _sum(op: Operator, value: Array, x: Interval) -> Bounds | None:
    if not x.is_float:
        if x.is_exact:
            return None
        ends = [op.reference(side) for side in (x.low, x.high)]
        exact = [op.reference(side.astype(np.float64)) for side in (x.low, x.high)]
        wraps = (ends[0] != exact[0]) | (ends[1] != exact[1])
        return Bounds(*hull([value, *ends], wraps & op.reference(x.varies)), jumps=True)
    if not (terms := terms_of(value, x)):
        return None
    mass = op.reference(x.finite_size + x.error)
    if bounds.adds_up_exactly(x, mass):
        return bounds.either_zero(value)
    # Kernels start over if a partial sum overflows, but the reference does not.
    return bounds.summed(value, op.reference(x.error), mass, terms, mass > _HALF_OF_LARGEST)


def terms_of(value: Array, x: Interval) -> int:
    """How many elements of the operand each element of the result reduces."""
    return x.value.size // max(value.size, 1)


def averaged(op: Operator, value: Array, x: Interval, terms: int, may_overflow: bool = True) -> Any:
    """The bound of averages of up to `terms` elements, whose sums in the reference may overflow."""
    if not x.is_float:
        return bounds.inexact_is_open(op, value, x)
    if not terms:
        return None
    mass = op.reference(x.finite_size + x.error)
    overflows = may_overflow and mass * terms > _HALF_OF_LARGEST
    return bounds.summed(value, 0 if x.is_exact else op.reference(x.error), mass, terms, overflows)


def _mean(op: ops.Mean, value: Array, x: Interval) -> Any:
    found = averaged(op, value, x, terms_of(value, x), may_overflow=False)
    if found is None or found.rounding is None:
        return found
    # The mean of a constant row is exact, but for the sign of a zero.
    axes = op.reduced_axes(x.value.ndim)
    is_constant = (x.low.min(axes) == x.high.max(axes)).reshape(value.shape)
    low, high = hull([found.low, found.high, np.where(is_constant & (value == 0), -value, value)])
    rounding = np.where(is_constant, 0, found.rounding)
    return attrs.evolve(found, low=low, high=high, rounding=rounding)


def _product(op: ops.Prod, value: Array, x: Interval) -> Any:
    if not x.is_float:
        return bounds.inexact_is_open(op, value, x)
    # A partial product may leave the range of the format that holds it, in some orders only.
    form = np.finfo(np.float32 if value.dtype == np.float16 else np.float64)
    total = ops.Sum(op.axis, op.keepdims, op.exclude).reference
    size = x.finite_size
    powers = np.log2(np.where(size + x.error > 0, size + x.error, 1))
    is_open = (total(powers.clip(0)) >= form.maxexp - 1) | (total((-powers).clip(0)) > -form.minexp)
    is_open |= ~np.isfinite(value) & total(x.varies)
    terms, mass = terms_of(value, x), op.reference(size + x.error)
    rounding = (terms + 2) * 2 * bounds.roundoff(value) * mass
    return bounds.around(value, mass - op.reference(size), rounding, terms, is_open)


def selected(op: Operator, value: Array, x: Interval) -> Bounds | None:
    """The bound of an operator that chooses the greatest or the least of some elements."""
    ends = [value] if x.is_exact else [op.reference(side) for side in (x.low, x.high)]
    if not x.is_float:
        return None if x.is_exact else Bounds(*hull(ends), jumps=True)
    if x.is_open.any():
        ends.append(op.reference(np.where(x.is_open, np.nan, x.low)))
    if (np.signbit(x.low) & (x.low <= 0) & (x.high >= 0)).any():  # Either zero may be chosen.
        ends += [np.where(end == 0, -end, end) for end in ends]
    return None if len(ends) == 1 else Bounds(*hull(ends))


def _position(op: ops.ArgReduction, value: Array, x: Interval) -> Bounds | None:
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
    first = ops.Argmax(op.axis, op.keepdims, op.exclude, False)
    ends = first.reference(can_win), first.changed(select_last_index=True).reference(can_win)
    return Bounds(*hull([np.where(is_tied, end, value) for end in ends]), jumps=True)


@recipe("sum", bound=_sum)
@recipe("mean", bound=_mean)
@recipe("prod", bound=_product)
@recipe("max", "min", "all", "any", bound=selected)
@recipe("argmax", "argmin", bound=_position)
def _reduction(op: Any, g: RandomGraph) -> None:
    last = [g.flag()] * (op.op.name in ("max", "min"))  # Whether it allows an empty axis.
    x = g.operand(op.dtypes, least=int(op(None, False, False, *last).needs_an_element))
    axes = [g.axis(x)] if x.rank and g.flag() else g.shuffled(g.some(range(x.rank)))
    last += [g.flag()] * op.op.name.startswith("arg")
    g.add(op(axes or None, g.flag(), g.one_in(4 if axes else 16), *last), x)


def _sum_of_squares(op: ops.Variance, value: Array, x: Interval, mean: Interval) -> Any:
    if not x.is_float:
        return bounds.inexact_is_open(op, value, x, mean)
    terms = terms_of(value, x)
    if terms <= op.unbiased:  # It divides by 0, so the least rounding decides between NaN and inf.
        return bounds.anything(value, bool(terms))
    size = np.abs(x.value.astype(np.float64) - mean.value)
    exact, mass = (
        op.total.reference(np.asarray(each**2)) for each in (size, size + x.error + mean.error)
    )
    count = terms - op.unbiased
    is_plain_nan = np.isnan(value) & (x.is_exact and mean.is_exact)
    exact, mass = (np.where(is_plain_nan, 0, each) for each in (exact, mass))
    steps = min(terms, LONGEST_FLOAT32_SUM) + 8
    return bounds.sum_of_terms(value, exact / count, mass / count, mass + 1, steps)


@recipe("variance", bound=_sum_of_squares)
def _variance(op: Any, g: RandomGraph) -> None:
    x = g.operand(NUMBERS)
    declared = op(g.shuffled(g.some(range(x.rank))) or None, g.flag(), g.one_in(4), g.flag())
    axes = declared.total.reduced_axes(x.rank)
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    g.add(declared, x, g.operand([x.dtype], shape=kept))
