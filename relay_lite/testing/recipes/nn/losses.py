"""Recipes for losses."""

from typing import Any

import numpy as np

from relay_lite import ops
from relay_lite.ops import nn
from relay_lite.runtime.dtypes import FLOATS, Array
from relay_lite.testing.generate.graph import SOME_AXES, RandomGraph
from relay_lite.testing.oracle.bounds import FUNCTION_ULPS, Bounds, around, format_limits
from relay_lite.testing.oracle.interval import Interval, require_settled
from relay_lite.testing.registry import recipe


def _weighted_sum(value: Array, total: Any, a: Any, b: Any, terms: int) -> tuple[Any, Any, Any]:
    """How far the operands' errors carry, the rounding, and whether a partial sum may overflow.
    `total` is the sum for two arrays of magnitudes; `a` and `b` are magnitudes and their errors."""
    eps, least, greatest = format_limits(value)
    mass = total(a[0] + a[1], b[0] + b[1])
    carried = total(a[1], b[0] + b[1]) + total(a[0], b[1])
    return carried, (terms + 4 * FUNCTION_ULPS) * (eps * mass + least), mass * terms > greatest / 2


def _weighted_logarithms(
    op: nn.CrossEntropyLoss, value: Array, x: Interval, targets: Interval
) -> Any:
    if not x.value.size:
        return Bounds(np.zeros_like(value) * -1, np.zeros_like(value)) if value == 0 else None
    logs = x.size, x.error
    if op.takes_logarithms:
        logs = abs(np.log(x.size)), -np.log1p(-x.error / x.size)
    shares, terms = (targets.size, targets.error), x.value.size
    carried, rounding, is_open = _weighted_sum(
        value, lambda a, b: (a * b).sum() / len(a), logs, shares, terms
    )
    return around(value, carried, rounding, terms, is_open)


@recipe("nn.cross_entropy", "nn.cross_entropy_with_logits", bound=_weighted_logarithms)
def _cross_entropy(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, [2])
    if op.takes_logarithms and not g.one_in(4):
        x = g.add(ops.Abs(), x)
    g.add(op(), x, g.operand([x.dtype], shape=x.shape))


def _weighted_picks(
    op: nn.NllLoss, value: Array, x: Interval, targets: Interval, weights: Interval
) -> Any:
    require_settled(targets)
    undivided = op.changed(reduction=op.reduction.replace("mean", "sum"))
    terms = 1 if op.reduction == "none" else max(targets.value.size, 1)

    def total(predictions: Array, shares: Array) -> Any:
        return -undivided.reference(predictions, targets.value, shares)

    shares, ones = (weights.size, weights.error), np.ones(x.value.shape)
    carried, rounding, is_open = _weighted_sum(value, total, (x.size, x.error), shares, terms)
    if op.reduction == "mean":
        *spreads, overflows = _weighted_sum(value, total, (ones, 0 * ones), shares, terms)
        least = abs(total(ones, weights.value.astype(np.float64))) - sum(spreads)
        size = abs(value.astype(np.float64)) * 2
        carried = (carried + size * spreads[0]) / least
        rounding = (rounding + size * spreads[1]) / least
        is_open = is_open | overflows | ~(least > 0)
    return around(value, carried, rounding, terms, is_open)


@recipe("nn.nll_loss", bound=_weighted_picks, takes_any_values=False)
def _negative_log_likelihood(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES, least=1)
    shape = list(x.shape)
    classes, ignored = shape.pop(min(x.rank - 1, 1)), g.pick([-100, 0, 2])
    dtype, rng = g.pick(["int32", "int64", "int8"]), g.generator()
    targets = np.where(rng.random(shape) < 0.2, ignored, rng.integers(0, min(classes, 128), shape))
    given = g.holding(targets.astype(dtype))
    weights = g.operand([x.dtype], shape=(classes,))
    g.add(op(g.pick(["mean", "sum", "none"]), ignored), x, given, weights)
