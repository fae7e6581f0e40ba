"""Recipes for the norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from relay_lite import ops
from relay_lite.ops import nn
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import FLOATS, Array
from relay_lite.testing.generate.graph import SOME_AXES, RandomGraph
from relay_lite.testing.oracle import bounds
from relay_lite.testing.oracle.bounds import FUNCTION_ULPS, Bounds
from relay_lite.testing.oracle.interval import Interval
from relay_lite.testing.oracle.propagate import propagate
from relay_lite.testing.registry import recipe

# Norms that subtract a mean and divide by a deviation.


def _along(op: Any, vector: Interval, rank: int, neutral: float | None = None) -> Sequence[Any]:
    """A vector's sizes and errors, shaped to broadcast. With `neutral`, it is not used."""
    if neutral is not None:
        return neutral, 0
    shape = [-1] + [1] * (rank - 1 - op.axis % rank)
    return vector.size.reshape(shape), vector.error.reshape(shape)


def _normalized(
    op: Any,
    value: Array,
    centered: Sequence[Any],
    deviation: Sequence[Any],
    weights: Sequence[Interval],
    terms: int,
) -> Bounds:
    """The bounds of centered / deviation * gamma + beta. The first two are each a magnitude, its
    error from the operands, and its error from rounding."""
    gamma, gamma_error = _along(op, weights[0], value.ndim, None if op.scale else 1)
    beta, beta_error = _along(op, weights[1], value.ndim, None if op.center else 0)
    form, least = bounds.working_format(value), deviation[0] - deviation[1] - deviation[2]
    ratio = centered[0] / deviation[0]
    carried, rounding = ((centered[i] + ratio * deviation[i]) / least for i in (1, 2))
    mass = (ratio + carried + rounding + 1 / least) * (gamma + gamma_error + 1) + beta
    rounding = rounding * (gamma + gamma_error) + 8 * bounds.roundoff(value) * (
        ratio * gamma + beta
    )
    rounding += 4 * float(form.smallest_subnormal) * (centered[0] + gamma + 1)
    carried = carried * (gamma + gamma_error) + ratio * gamma_error + beta_error
    is_safe = (least > 0) & (np.maximum(mass, centered[0]) < form.max / 2)
    return bounds.around(value, carried, rounding, terms, ~is_safe)


def _sample_norm(
    op: nn.SampleNorm, value: Array, x: Interval, *weights: Interval, is_spelled_out: bool = False
) -> Bounds | None:
    """A norm's rounding follows the distances from the mean, and not an offset that all share.
    The offset counts, and a square can overflow, only if the norm `is_spelled_out`."""
    if not value.size:
        return None
    (shape, axes), form = op.samples(value.shape), bounds.working_format(value)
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
    size, growth = (
        np.abs(op.centered(finite)).reshape(value.shape),
        (terms + 8) * bounds.roundoff(value),
    )
    deviation = np.hypot(root_mean_square(size), np.sqrt(op.epsilon))
    of_mean = growth * mean(np.abs(finite.astype(np.float64)) + x.error)
    of_centered, of_deviation = bounds.roundoff(value) * size, growth * deviation
    if is_spelled_out:
        of_centered += of_mean + terms * float(form.smallest_subnormal)
        of_deviation += np.sqrt(terms * float(form.smallest_subnormal))
        squares_fit = over_sample(np.max, size + of_mean) ** 2 < form.max / 2
        deviation = np.where(squares_fit, deviation, np.nan)
    else:  # Distances are taken from a first guess at the mean, which lies within the sample.
        guess = np.minimum(of_mean, over_sample(np.max, size + 2 * x.error))
        of_centered += growth * (mean(size + 2 * x.error) + guess)
        of_deviation += growth * guess * (guess / deviation)
    errors = x.error + mean(x.error), of_centered
    carried, rounding = map(root_mean_square, errors)
    spread = deviation, carried, rounding + of_deviation
    return _normalized(op, value, (size, *errors), spread, weights, terms)


def _batch_norm(
    op: nn.BatchNorm, value: Sequence[Array], x: Interval, *vectors: Interval
) -> list[Bounds | None]:
    result, step = value[0], 2 * bounds.roundoff(value[0])
    mean, mean_error = _along(op, vectors[2], result.ndim)
    size, error = _along(op, vectors[3], result.ndim)
    deviation = np.sqrt(vectors[3].value.astype(np.float64).reshape(size.shape) + op.epsilon)
    distance = np.abs(x.value.astype(np.float64) - vectors[2].value.reshape(mean.shape))
    distance, carried = np.fmax(distance, 0), x.error + mean_error
    centered = distance, carried, step * (distance + carried)
    spread = deviation, error / deviation, step * (size + abs(op.epsilon)) / deviation
    unchanged = [None if v.is_exact else Bounds(v.low, v.high) for v in vectors[2:]]
    return [_normalized(op, result, centered, spread, vectors[:2], 1), *unchanged]


@recipe("nn.batch_norm", bound=_batch_norm)
@recipe(
    "nn.layer_norm",
    "nn.instance_norm",
    "nn.group_norm",
    bound=_sample_norm,
    spelled_out=partial(_sample_norm, is_spelled_out=True),
)
def _norm(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES)
    is_batch = op.op.num_inputs == 5
    axis = g.axis(x) if g.flag() else min(1, x.rank - 1) if op().axis == 1 else -1
    shape, rarity = (x.shape[axis],), g.pick([1, 4])
    vectors = [g.fresh(shape, x.dtype, rarity) for _ in range(2 + is_batch)]
    if is_batch:
        variance = np.abs(g.data(shape, x.dtype, False)) / g.pick([1, 1000])
        vectors.append(g.constant(variance) if g.one_in(rarity) else g.parameter(variance))
    norm = op(axis, g.pick([1e-5, 0.1, 1e-12]), not g.one_in(3), not g.one_in(3))
    if "num_groups" in norm:
        norm = norm.changed(num_groups=g.pick(n for n in range(1, 33) if shape[0] % n == 0))
    g.add(norm, x, *vectors)


def _step_by_step(op: nn.StepwiseLayerNorm, value: Array, x: Interval) -> Bounds:
    rng, mean = np.random.default_rng(0), ops.Mean((op.axis,), keepdims=True)

    def step(op: Operator, *operands: Interval) -> Interval:
        result = np.asarray(op.reference(*(operand.value for operand in operands)))
        return propagate(op, operands, [result], rng)[0]

    centered = step(ops.Subtract(), x, step(mean, x))
    variance = step(mean, step(ops.Multiply(), centered, centered))
    total = step(ops.Add(), variance, Interval.exactly(np.array(op.epsilon, value.dtype)))
    result = step(ops.Divide(), centered, step(ops.Sqrt(), total))
    return Bounds(result.low, result.high)


@recipe("nn.layer_norm_stepwise", bound=_step_by_step)
def _stepwise_layer_norm(op: Any, g: RandomGraph) -> None:
    x = g.operand(op.dtypes, SOME_AXES)
    g.add(op(g.axis(x) if g.flag() else -1, g.pick([1e-5, 0.1, 1e-12])), x)


# Norms that divide by a power of a sum of squares.


def _divided(value: Array, x: Any, base: Any, spreads: Any, power: float, terms: int) -> Any:
    """The bounds of `x / base ** power`, where `x` is a magnitude and its error. The base is off by
    the first of `spreads` for the operand's errors, and by the second for rounding."""
    (eps, least, greatest), (size, error) = bounds.format_limits(value), x
    factor = np.abs(base) ** -power
    near, far = (
        np.maximum(*(abs((base + side * spread) ** -power - factor) for side in (-1, 1)))
        for spread in (spreads[0], sum(spreads))
    )
    carried = error * (factor + near) + size * near
    steps = 4 * FUNCTION_ULPS + abs(np.log(factor))  # The exponent is rounded too.
    rounding = (size + error) * (far - near + steps * eps * (factor + far)) + 2 * least
    extremes = np.maximum(np.maximum(base + sum(spreads), factor + far), 1 / factor)
    is_safe = (base > 2 * sum(spreads)) & (extremes < greatest / 8)
    return bounds.around(value, carried, rounding, terms, ~is_safe)


def _unit_length(
    op: nn.L2Normalize, value: Array, x: Interval, *, is_spelled_out: bool = False
) -> Any:
    """Unless the norm `is_spelled_out`, it is equally exact at any scale."""
    (eps, least, _), axes = bounds.format_limits(value), op.total.reduced_axes(value.ndim)
    peak = (x.size + x.error).max(axes, keepdims=True, initial=np.sqrt(abs(op.eps)))
    powers = 0 if is_spelled_out else -np.frexp(peak)[1]
    size, error = np.ldexp(x.size, powers), np.ldexp(x.error, powers)
    floor = np.ldexp(op.eps, 2 * powers)
    total, most = ((n**2).sum(axes, keepdims=True) for n in (size, size + error))
    terms, base = value.size // max(total.size, 1), np.maximum(total, floor)
    spreads = most - total, (terms + 4) * (eps * np.maximum(most, floor) + least)
    return _divided(value, (size, error), base, spreads, 0.5, terms)


@recipe(
    "nn.l2_normalize", bound=_unit_length, spelled_out=partial(_unit_length, is_spelled_out=True)
)
def _l2_normalize(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS)
    axes = [axis - x.rank * g.flag() for axis in g.some(range(x.rank))]
    g.add(op(g.pick([1e-12, 1e-3, 4]), axes or None), x)


def _local_response(op: nn.LocalResponseNorm, value: Array, x: Interval) -> Any:
    (eps, least, greatest), factor = bounds.format_limits(value), op.alpha / op.size
    total, most = (op.window_sums(n**2) for n in (x.size, x.size + x.error))
    base = np.where(most < greatest / 2, op.bias + factor * total, np.nan)
    rounding = (op.size + 4) * (eps * (abs(op.bias) + abs(factor) * most) + 2 * least)
    spreads = abs(factor) * (most - total), rounding
    return _divided(value, (x.size, x.error), base, spreads, op.beta, op.size)


@recipe("nn.lrn", bound=_local_response)
def _local_response_norm(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES)
    numbers = g.pick([2, 1, 0]), g.pick([1e-4, 0.5]), g.pick([0.75, 0.5, 1.3, 2])
    g.add(op(g.pick([5, 3, 1, 2, 4, 9]), g.axis(x), *numbers), x)
