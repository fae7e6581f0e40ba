"""Arithmetic on values whose corner cases the language defines, and the machine does not."""

import math

from relay_lite.graph_exec.loops.values import Opcode, Value, compute, literal, select
from relay_lite.ir.dims import Size, bounds
from relay_lite.runtime.dtypes import FLOATS, integer_range


def sum_dtype(dtype: str, terms: Size) -> str:
    """The dtype in which to add up this many terms one after another. The error of a float32 sum
    can grow with each, and past this count it could reach 1e-4."""
    return "float64" if dtype == "float32" and bounds(terms)[1] > 5000 else dtype


def extreme(dtype: str, greatest: bool) -> Value:
    """The greatest value of a dtype, or its least."""
    limits = (-math.inf, math.inf) if dtype in FLOATS else (0, 1) if dtype == "bool" else None
    return literal((limits or integer_range(dtype))[greatest], dtype)


def _truncation_went_up(a: Value, b: Value) -> Value:
    rest = a % b
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def floor_divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return compute(Opcode.FLOOR, a / b)
    return a / b - _truncation_went_up(a, b).converted(a.dtype)


def floor_remainder(a: Value, b: Value) -> Value:
    if a.is_float:
        return a - floor_divide(a, b) * b
    return a % b + select(_truncation_went_up(a, b), b, 0)
