"""The functions that follow from those of `mathlib.py`, and the arctangent.

One formula serves float32 and float64 on every device. Each is within 4 ULP, and right for
infinities, NaN, zeros and subnormals.
"""

import math

from relay_lite.graph_exec.loops import libm, mathlib
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.mathlib import polynomial, with_sign_of
from relay_lite.graph_exec.loops.values import Opcode, Value, compute, literal, multiply_add, select

_HUGE = 2.0**60  # Adding 1 to it changes nothing, and its square is finite.


def _sqrt(x: Value) -> Value:
    return compute(Opcode.SQRT, x)


def _inverse_factorials(x: Value, first: int, step: int) -> list[float]:
    """As many as a series in `x` needs, up to a magnitude of 1."""
    return [1 / math.factorial(n) for n in range(first, 12 if x.dtype == "float32" else 20, step)]


def log1p(k: KernelBuilder, x: Value) -> Value:
    rounded = x + 1
    lost = select((rounded > 0) & (rounded < _HUGE), (x - (rounded - 1)) / rounded, 0)
    return with_sign_of(x, mathlib.log(k, rounded) + lost)


def expm1(k: KernelBuilder, x: Value) -> Value:
    near = multiply_add(x * x, polynomial(x, _inverse_factorials(x, 2, 1)), x)
    return with_sign_of(x, select(abs(x) < 1, near, mathlib.exp(k, x) - 1))


def _half_exp(k: KernelBuilder, size: Value) -> Value:
    """exp(size) / 2, which stays finite a little longer than exp(size)."""
    is_large = size > 32
    scale = select(is_large, literal(math.e / 2, size.dtype), 0.5)
    return mathlib.exp(k, select(is_large, size - 1, size)) * scale


def sinh(k: KernelBuilder, x: Value) -> Value:
    size, square, half = abs(x), x * x, _half_exp(k, abs(x))
    near = multiply_add(size * square, polynomial(square, _inverse_factorials(x, 3, 2)), size)
    return with_sign_of(x, select(size < 1, near, half - 0.25 / half))


def cosh(k: KernelBuilder, x: Value) -> Value:
    half = _half_exp(k, abs(x))
    return half + 0.25 / half


def _log1p_or_of_twice(k: KernelBuilder, moderate: Value, size: Value) -> Value:
    """log1p(moderate), or log(2 * size) where that is the same and `moderate` may overflow."""
    is_huge = size > _HUGE
    logarithm = log1p(k, select(is_huge, size, moderate))
    return select(is_huge, logarithm + math.log(2), logarithm)


def asinh(k: KernelBuilder, x: Value) -> Value:
    size, square = abs(x), x * x
    return with_sign_of(x, _log1p_or_of_twice(k, size + square / (_sqrt(square + 1) + 1), size))


def acosh(k: KernelBuilder, x: Value) -> Value:
    excess = x - 1
    root = _sqrt(multiply_add(excess, excess, excess + excess))
    return select(x < 1, math.nan, _log1p_or_of_twice(k, excess + root, x))


def atanh(k: KernelBuilder, x: Value) -> Value:
    size = abs(x)
    twice = size + size
    result = log1p(k, multiply_add(twice, size / (1 - size), twice)) * 0.5
    return select(size > 1, math.nan, with_sign_of(x, result))


def tan(k: KernelBuilder, x: Value) -> Value:
    return libm.sin(k, x) / libm.sin(k, x, cosine=True)


def _angle(rise: Value, run: Value) -> Value:
    """atan(rise / run), where neither is negative. Turning back by an eighth or a quarter of a
    turn leaves a slope of at most 1/2."""
    is_flat, is_steep = rise + rise < run, rise > run + run
    above = select(is_flat, rise, select(is_steep, -run, rise - run))
    slope = above / select(is_flat, run, select(is_steep, rise, rise + run))
    terms = [(-1) ** n / (2 * n + 1) for n in range(1, 11 if rise.dtype == "float32" else 25)]
    rest = multiply_add(slope * slope * slope, polynomial(slope * slope, terms), slope)
    return select(is_flat, rest, select(is_steep, rest + math.pi / 2, rest + math.pi / 4))


def _other_leg(x: Value) -> Value:
    """sqrt(1 - x * x), with no cancellation near 1."""
    size = abs(x)
    return _sqrt(select(size < 0.5, 1 - x * x, (1 - size) * (1 + size)))


def atan(k: KernelBuilder, x: Value) -> Value:
    return with_sign_of(x, _angle(abs(x), literal(1, x.dtype)))


def asin(k: KernelBuilder, x: Value) -> Value:
    return with_sign_of(x, _angle(abs(x), _other_leg(x)))


def acos(k: KernelBuilder, x: Value) -> Value:
    angle = _angle(_other_leg(x), abs(x))
    return select(x < 0, math.pi - angle, angle)
