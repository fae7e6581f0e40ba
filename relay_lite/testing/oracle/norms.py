"""The rules for the norms that subtract a mean and divide by a deviation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.ops import elementwise, reduction
from relay_lite.ops.declaration import Operator
from relay_lite.ops.nn.norms import BatchNorm, SampleNorm, StepwiseLayerNorm
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.oracle.bounds import Bounds, around, bounds, roundoff, working_format
from relay_lite.testing.oracle.interval import Interval
from relay_lite.testing.oracle.propagate import propagate


def _along(op: Any, vector: Interval, rank: int, neutral: float | None = None) -> Sequence[Any]:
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
    weights: Sequence[Interval],
    terms: int,
) -> Bounds:
    """For centered / deviation * gamma + beta. The first two are each a magnitude, its error from
    the operands, and its error from rounding."""
    gamma, gamma_error = _along(op, weights[0], value.ndim, None if op.scale else 1)
    beta, beta_error = _along(op, weights[1], value.ndim, None if op.center else 0)
    form, least = working_format(value), deviation[0] - deviation[1] - deviation[2]
    ratio = centered[0] / deviation[0]
    carried, rounding = ((centered[i] + ratio * deviation[i]) / least for i in (1, 2))
    mass = (ratio + carried + rounding + 1 / least) * (gamma + gamma_error + 1) + beta
    rounding = rounding * (gamma + gamma_error) + 8 * roundoff(value) * (ratio * gamma + beta)
    rounding += 4 * float(form.smallest_subnormal) * (centered[0] + gamma + 1)
    carried = carried * (gamma + gamma_error) + ratio * gamma_error + beta_error
    is_safe = (least > 0) & (np.maximum(mass, centered[0]) < form.max / 2)
    return around(value, carried, rounding, terms, ~is_safe)


@bounds.register
def sample_norm(
    op: SampleNorm,
    value: Array,
    x: Interval,
    *weights: Interval,
    is_spelled_out: bool = False,
) -> Bounds | None:
    """Its rounding follows the distances from the mean, and not an offset that they all share.
    That counts, and a square can overflow, only if the norm `is_spelled_out`."""
    if not value.size:
        return None
    (shape, axes), form = op.samples(value.shape), working_format(value)
    terms = math.prod(shape[axis] for axis in axes)

    def over_sample(fold: Any, array: Array) -> Array:
        folded = fold(array.reshape(shape), axes, keepdims=True)
        return np.broadcast_to(folded, shape).reshape(value.shape)

    def mean(array: Array) -> Array:
        return over_sample(np.sum, array / terms)

    def root_mean_square(array: Array) -> Array:
        peak = over_sample(np.max, array)
        return np.asarray(peak * np.sqrt(mean((array / np.where(peak, peak, 1)) ** 2)))

    # An infinity or a NaN makes its whole sample NaN, which must then stand.
    finite = np.where(over_sample(np.all, np.isfinite(x.value)), x.value, 0)
    size, growth = np.abs(op.centered(finite)).reshape(value.shape), (terms + 8) * roundoff(value)
    deviation = np.hypot(root_mean_square(size), np.sqrt(op.epsilon))
    of_mean = growth * mean(np.abs(finite.astype(np.float64)) + x.error)
    of_centered, of_deviation = roundoff(value) * size, growth * deviation
    if is_spelled_out:
        of_centered += of_mean + terms * float(form.smallest_subnormal)
        of_deviation += np.sqrt(terms * float(form.smallest_subnormal))
        deviation = np.where(
            over_sample(np.max, size + of_mean) ** 2 < form.max / 2, deviation, np.nan
        )
    else:  # Distances are taken from a first guess at the mean, which lies within the sample.
        guess = np.minimum(of_mean, over_sample(np.max, size + 2 * x.error))
        of_centered += growth * (mean(size + 2 * x.error) + guess)
        of_deviation += growth * guess * (guess / deviation)
    errors = x.error + mean(x.error), of_centered
    carried, rounding = map(root_mean_square, errors)
    spread = deviation, carried, rounding + of_deviation
    return _normalized(op, value, (size, *errors), spread, weights, terms)


@bounds.register
def _stepwise(op: StepwiseLayerNorm, value: Array, x: Interval) -> Bounds:
    rng, mean = np.random.default_rng(0), reduction.Mean((op.axis,), keepdims=True)

    def step(op: Operator, *operands: Interval) -> Interval:
        result = np.asarray(op.reference(*(operand.value for operand in operands)))
        return propagate(op, operands, [result], rng)[0]

    centered = step(elementwise.Subtract(), x, step(mean, x))
    variance = step(mean, step(elementwise.Multiply(), centered, centered))
    total = step(elementwise.Add(), variance, Interval.exactly(np.array(op.epsilon, value.dtype)))
    result = step(elementwise.Divide(), centered, step(elementwise.Sqrt(), total))
    return Bounds(result.low, result.high)


@bounds.register
def _batch_norm(
    op: BatchNorm, value: Sequence[Array], x: Interval, *vectors: Interval
) -> list[Bounds | None]:
    result, step = value[0], 2 * roundoff(value[0])
    mean, mean_error = _along(op, vectors[2], result.ndim)
    size, error = _along(op, vectors[3], result.ndim)
    deviation = np.sqrt(vectors[3].value.astype(np.float64).reshape(size.shape) + op.epsilon)
    distance = np.abs(x.value.astype(np.float64) - vectors[2].value.reshape(mean.shape))
    distance, carried = np.fmax(distance, 0), x.error + mean_error
    centered = distance, carried, step * (distance + carried)
    spread = deviation, error / deviation, step * (size + abs(op.epsilon)) / deviation
    unchanged = [None if v.is_exact else Bounds(v.low, v.high) for v in vectors[2:]]
    return [_normalized(op, result, centered, spread, vectors[:2], 1), *unchanged]
