"""The language's corner cases, on top of the loop IR's plain machine arithmetic."""

import math

from relay_lite.graph_exec.loops.values import Opcode, Value, compute, literal, select
from relay_lite.ir.dims import Size, bounds
from relay_lite.runtime.dtypes import FLOATS, ITEMSIZE, integer_range


def working_dtype(dtype: str) -> str:
    """The dtype that arithmetic is done in."""
    return "float32" if dtype == "float16" else dtype


def sum_dtype(dtype: str, terms: Size) -> str:
    """The dtype in which to add up this many terms one after another. The error of a float32 sum
    can grow with each, and past this count it could reach 1e-4."""
    return "float64" if dtype == "float32" and bounds(terms)[1] > 5000 else dtype


def widened(x: Value) -> Value:
    return x.converted(working_dtype(x.dtype))


def cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    x = widened(x)
    if dtype == "bool":
        return x.ne(0)
    if dtype == "float16":
        x = _round_to_odd(x) if x.dtype == "float64" else x.converted("float32")
    return x.converted(dtype)


def _round_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same float16 as `x`: an inexact one gets its last bit set."""
    nearest = x.converted("float32")
    back, bits = nearest.converted("float64"), nearest.bits_as("int32")
    toward_zero = select(abs(back) > abs(x), bits - 1, bits)
    return select(back.ne(x), toward_zero | 1, bits).bits_as("float32")


def extreme(dtype: str, greatest: bool) -> Value:
    """The value that no other is above, or below."""
    limits = (-math.inf, math.inf) if dtype in FLOATS else (0, 1) if dtype == "bool" else None
    return literal((limits or integer_range(dtype))[greatest], dtype)


def maximum(a: Value, b: Value) -> Value:
    larger = select(a > b, a, b)
    return select(a.ne(a), a, larger) if a.is_float else larger


def minimum(a: Value, b: Value) -> Value:
    smaller = select(a < b, a, b)
    return select(a.ne(a), a, smaller) if a.is_float else smaller


def _safe_divisor(b: Value) -> Value:
    """1 in place of the divisors that can trap."""
    return select(b.eq(0) | b.eq(-1) if b.is_signed else b.eq(0), 1, b)


def divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return a / b
    quotient = select(b.eq(0), 0, a / _safe_divisor(b))
    return select(b.eq(-1), -a, quotient) if b.is_signed else quotient


def remainder(a: Value, b: Value) -> Value:
    return a % _safe_divisor(b)


def trunc_divide(a: Value, b: Value) -> Value:
    return compute(Opcode.TRUNC, a / b) if a.is_float else divide(a, b)


def trunc_remainder(a: Value, b: Value) -> Value:
    return a - trunc_divide(a, b) * b if a.is_float else remainder(a, b)


def _truncation_went_up(a: Value, b: Value) -> Value:
    rest = remainder(a, b)
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def floor_divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return compute(Opcode.FLOOR, a / b)
    return divide(a, b) - _truncation_went_up(a, b).converted(a.dtype)


def floor_remainder(a: Value, b: Value) -> Value:
    if a.is_float:
        return a - floor_divide(a, b) * b
    return remainder(a, b) + select(_truncation_went_up(a, b), b, 0)


def shift(a: Value, count: Value, left: bool) -> Value:
    last = 8 * ITEMSIZE[a.dtype] - 1
    in_range = (count & last).eq(count)
    safe = select(in_range, count, last)
    if left:
        return select(in_range, a << safe, 0)
    return a >> safe if a.is_signed else select(in_range, a >> safe, 0)


def round_half_away(x: Value) -> Value:
    whole = compute(Opcode.TRUNC, x)
    return compute(Opcode.COPYSIGN, select(abs(x - whole) >= 0.5, abs(whole) + 1, whole), x)
