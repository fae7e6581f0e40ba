"""The rules for resizing, losses, and the layers that divide by a sum of squares."""

from typing import Any

import numpy as np

from relay_lite.ops import movement
from relay_lite.ops.image.resize import NEAREST, DynamicResize2d, Resize, SizedResize2d
from relay_lite.ops.nn import blocks, losses, pooling
from relay_lite.ops.nn.activations import LeakyRelu, PRelu
from relay_lite.ops.nn.norms import L2Normalize, LocalResponseNorm
from relay_lite.ops.nn.scaling import DynamicUpsampling, Upsampling
from relay_lite.ops.reduction import Max
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.oracle import elements  # noqa: F401  # Some of its rules serve here too.
from relay_lite.testing.oracle.bounds import (
    FUNCTION_ULPS,
    Bounds,
    around,
    bounds,
    inexact_is_open,
    working_format,
)
from relay_lite.testing.oracle.interval import Interval, Undecidable

bounds.register(blocks.Blockwise, bounds.dispatch(movement.Transpose))
bounds.register(pooling.AdaptiveMaxPool, bounds.dispatch(Max))


def _limits(value: Array) -> tuple[float, float, float]:
    """The epsilon, the least and the greatest magnitude of the format that it is computed in."""
    form = working_format(value)
    return float(form.eps), float(form.smallest_subnormal), float(form.max)


@bounds.register
def _prelu(op: PRelu, value: Array, x: Interval, alpha: Interval) -> Any:
    if not x.is_float:
        return inexact_is_open(op, value, x, alpha)
    return bounds.dispatch(LeakyRelu)(op, value, x, alpha)


# Resizing, whose order of arithmetic is fixed.


@bounds.register
def _resize(op: Resize, value: Array, x: Interval, *roi: Interval) -> Any:
    if isinstance(op, SizedResize2d):
        if not roi[0].is_exact:
            return inexact_is_open(op, value, *roi)
        op = op.with_region(roi[0].value)
    if op.method == NEAREST and value.dtype == x.value.dtype:
        return bounds.dispatch(movement.Transpose)(op, value, x)
    if x.is_exact or op.method == NEAREST or value.dtype.kind != "f":
        return inexact_is_open(op, value, x)
    working = op.working_dtype(x.value.dtype.name)

    def mixed(sizes: Array) -> Array:
        for axis, places in op.places(sizes.shape, working):
            sizes = np.sum(
                [
                    np.take(sizes, picks.ravel().astype(np.int64), axis, mode="clip") * abs(weights)
                    for picks, weights in op.taps(places, sizes.shape[axis])
                ],
                0,
            )
        return sizes

    mass, form, steps = mixed(x.size + x.error), np.finfo(working), 8 * op.spatial_rank
    rounding = steps * (float(form.eps) * mass + float(form.smallest_subnormal))
    return around(value, mixed(x.error), rounding, steps, mass > form.max / 4)


@bounds.register
def _upsampling(op: Upsampling, value: Array, x: Interval) -> Any:
    size = [value.shape[axis] for axis in op.unsized().axes]
    return bounds(op.unsized().changed(size=size), value, x)


@bounds.register
def _dynamic(op: DynamicResize2d | DynamicUpsampling, value: Array, *xs: Interval) -> Any:
    x, first, second = xs
    if first.varies.any() or second.varies.any():
        raise Undecidable
    return bounds(op.static(first.value, second.value), value, x)


# Quotients.


def _divided(value: Array, x: Any, base: Any, spreads: Any, power: float, terms: int) -> Any:
    """For `x / base ** power`, where `x` is a magnitude and its error. The base is off by the
    first of `spreads` for the operand's errors, and by the second for rounding."""
    (eps, least, greatest), (size, error) = _limits(value), x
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
    return around(value, carried, rounding, terms, ~is_safe)


@bounds.register
def l2_normalize(
    op: L2Normalize, value: Array, x: Interval, *, is_spelled_out: bool = False
) -> Any:
    """Unless it `is_spelled_out`, it is as exact at any scale."""
    (eps, least, _), axes = _limits(value), op.total.reduced_axes(value.ndim)
    peak = (x.size + x.error).max(axes, keepdims=True, initial=np.sqrt(abs(op.eps)))
    powers = 0 if is_spelled_out else -np.frexp(peak)[1]
    size, error, floor = (
        np.ldexp(a, powers * n) for a, n in ((x.size, 1), (x.error, 1), (op.eps, 2))
    )
    total, most = ((n**2).sum(axes, keepdims=True) for n in (size, size + error))
    terms, base = value.size // max(total.size, 1), np.maximum(total, floor)
    spreads = most - total, (terms + 4) * (eps * np.maximum(most, floor) + least)
    return _divided(value, (size, error), base, spreads, 0.5, terms)


@bounds.register
def _local_response_norm(op: LocalResponseNorm, value: Array, x: Interval) -> Any:
    (eps, least, greatest), factor = _limits(value), op.alpha / op.size
    total, most = (op.window_sums(n**2) for n in (x.size, x.size + x.error))
    base = np.where(most < greatest / 2, op.bias + factor * total, np.nan)
    rounding = (op.size + 4) * (eps * (abs(op.bias) + abs(factor) * most) + 2 * least)
    spreads = abs(factor) * (most - total), rounding
    return _divided(value, (x.size, x.error), base, spreads, op.beta, op.size)


# Losses.


def _sum_of_products(value: Array, total: Any, a: Any, b: Any, terms: int) -> tuple[Any, Any, Any]:
    """How far the operands' errors carry, the rounding, and whether a partial sum may overflow.
    `total` is the sum for two arrays of magnitudes; `a` and `b` are magnitudes and their errors."""
    eps, least, greatest = _limits(value)
    mass = total(a[0] + a[1], b[0] + b[1])
    carried = total(a[1], b[0] + b[1]) + total(a[0], b[1])
    return carried, (terms + 4 * FUNCTION_ULPS) * (eps * mass + least), mass * terms > greatest / 2


@bounds.register
def _cross_entropy(
    op: losses.CrossEntropyLoss, value: Array, x: Interval, targets: Interval
) -> Any:
    if not x.value.size:
        return Bounds(np.zeros_like(value) * -1, np.zeros_like(value)) if value == 0 else None
    logs = x.size, x.error
    if op.takes_logarithms:
        logs = abs(np.log(x.size)), -np.log1p(-x.error / x.size)
    carried, rounding, is_open = _sum_of_products(
        value,
        lambda a, b: (a * b).sum() / len(a),
        logs,
        (targets.size, targets.error),
        x.value.size,
    )
    return around(value, carried, rounding, x.value.size, is_open)


@bounds.register
def _negative_log_likelihood(
    op: losses.NllLoss, value: Array, x: Interval, targets: Interval, weights: Interval
) -> Any:
    if targets.varies.any():
        raise Undecidable
    undivided = op.changed(reduction=op.reduction.replace("mean", "sum"))
    terms = 1 if op.reduction == "none" else max(targets.value.size, 1)

    def total(predictions: Array, shares: Array) -> Any:
        return -undivided.reference(predictions, targets.value, shares)

    shares, ones = (weights.size, weights.error), np.ones(x.value.shape)
    carried, rounding, is_open = _sum_of_products(value, total, (x.size, x.error), shares, terms)
    if op.reduction == "mean":
        *spreads, overflows = _sum_of_products(value, total, (ones, 0 * ones), shares, terms)
        least = abs(total(ones, weights.value.astype(np.float64))) - sum(spreads)
        size = abs(value.astype(np.float64)) * 2
        carried, rounding = (
            (carried + size * spreads[0]) / least,
            (rounding + size * spreads[1]) / least,
        )
        is_open = is_open | overflows | ~(least > 0)
    return around(value, carried, rounding, terms, is_open)
