"""Dimensions as values, for the extents that are known only at run time."""

import functools
import operator

from relay_lite.graph_exec.loops.values import INDEX, Literal, Symbol, Value, literal, select
from relay_lite.ir.dims import Factor, Size, never_negative


@functools.lru_cache(4096)
def size_value(size: Size) -> Value:
    if isinstance(size, int):
        return literal(size, INDEX)
    terms = []
    for monomial, scale in size.terms:
        factors = [*map(_factor, monomial), *[size_value(scale)] * (scale != 1 or not monomial)]
        terms.append(functools.reduce(operator.mul, factors))
    total: Value = functools.reduce(operator.add, terms)
    return total


@functools.lru_cache(4096)
def _factor(factor: Factor) -> Value:
    if isinstance(factor, str):
        return Symbol(INDEX, 1, factor)
    a, b, *more = map(size_value, factor.args)
    match factor.function:
        case "min":
            return select(a < b, a, b)
        case "max":
            return select(a < b, b, a)
        case "select":
            return select(a > 0, b, more[0])
        case "broadcast":
            return functools.reduce(lambda x, y: select(x.eq(1), y, x), more, select(a.eq(1), b, a))
    if all(map(never_negative, factor.args)):
        quotient = unsigned_division(a, b, is_remainder=False)
        return quotient if isinstance(b, Literal) else select(b.eq(0), 0, quotient)
    # Rounding a negative quotient down is rounding its magnitude up.
    is_negative = (a < 0) ^ (b < 0)
    magnitude = unsigned_division(abs(a) + select(is_negative, abs(b) - 1, 0), abs(b), False)
    return select(b.eq(0), 0, select(is_negative, -magnitude, magnitude))


def unsigned_division(dividend: Value, divisor: Value, is_remainder: bool) -> Value:
    """A divisor of 0 gives nonsense, but no trap."""
    a, b = dividend.bits_as("uint64"), divisor.bits_as("uint64")
    if not isinstance(divisor, Literal):
        b = select(b.eq(0), 1, b)
    return (a % b if is_remainder else a / b).bits_as(INDEX)
