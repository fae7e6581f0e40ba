"""The functions that a kernel calls in the C library, written out for a machine that has none.

They are `fmod`, the sine of a large angle, and the functions of a float64. Each is for one lane.
"""

import functools
import math
from typing import TypeAlias

from relay_lite.graph_exec.loops import mathlib
from relay_lite.graph_exec.loops.builder import current_builder
from relay_lite.graph_exec.loops.mathlib import FORMATS, polynomial, power_of_two, with_sign_of
from relay_lite.graph_exec.loops.values import Value, literal, multiply_add, select

_Pair: TypeAlias = tuple[Value, Value]
"""A number with twice the bits: the nearest float, and what that leaves."""


def fmod(a: Value, b: Value) -> Value:
    """Long division, in which every step is exact."""
    k = current_builder()
    form, divisor = FORMATS[a.dtype], abs(b)
    gap = (abs(a).bits_as(form.integer) - divisor.bits_as(form.integer)) >> form.fraction_bits
    is_subnormal = divisor < 2.0 ** (1 - form.bias)
    spare = select(is_subnormal, literal(form.fraction_bits + 2, form.integer), 2)
    steps = select(gap < 0, 0, gap) + spare
    rest, part = k.local(abs(a)), k.local(divisor)
    with k.repeat(steps):
        doubled = part.get() * 2
        part.set(select(doubled <= abs(a), doubled, part.get()))
    with k.repeat(steps):
        left, taken = rest.get(), part.get()
        rest.set(select((left >= taken) & (taken >= divisor), left - taken, left))
        part.set(taken * 0.5)
    return select((abs(a) < math.inf) & (divisor > 0), with_sign_of(a, rest.get()), math.nan)


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    # Lambert's continued fraction, less its first term.
    tail: Value = literal(23, x.dtype)
    for odd in range(21, 1, -2):
        tail = square / tail + odd
    near = size - size * (square / (square + tail))
    far = 1 - 2 / (mathlib.exp(select(size > 20, 20, size) * 2) + 1)
    return with_sign_of(x, select(size < 0.875, near, far))


def erf(x: Value) -> Value:
    k = current_builder()
    size, scale = select(abs(x) > 6, 6, abs(x)), 2 / math.sqrt(math.pi)
    square = size * size

    def by_series() -> Value:
        terms = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(1, 20)]
        return multiply_add(size, polynomial(square, [0.1283791670955126, *terms]), size)

    def by_fraction() -> Value:
        """The even part of Laplace's continued fraction for 1 - erf, from its far end."""
        depth, tail = 110, k.local(literal(0, x.dtype))
        with k.serial(depth) as (step,):
            n = (depth - step).value.converted(x.dtype)
            tail.set(n * (n - 0.5) / (square + 2 * n + 0.5 - tail.get()))
        return 1 - scale / 2 * size * mathlib.exp(-square) / (square + 0.5 - tail.get())

    return with_sign_of(x, k.choose(x.dtype, size < 1, by_series, by_fraction))


def _exact_sum(a: Value, b: Value) -> _Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _exact_product(a: Value, b: Value) -> _Pair:
    """This relies on a multiply-add that rounds once, which every GPU has."""
    product = a * b
    return product, multiply_add(a, b, -product)


def _precise_log(x: Value) -> _Pair:
    """The logarithm of a positive finite number, by a series in s = (m - 1) / (m + 1)."""
    lift = select(x < 2.0**-1022, literal(54, "int64"), 0)
    bits = (x * power_of_two(lift, x.dtype)).bits_as("int64")
    exponent = (bits - literal(math.sqrt(0.5), x.dtype).bits_as("int64")) >> 52
    m, count = (bits - (exponent << 52)).bits_as(x.dtype), (exponent - lift).converted(x.dtype)
    below, below_rest = _exact_sum(m, literal(1, x.dtype))
    s = (m - 1) / below
    s_rest = (multiply_add(-s, below, m - 1) - s * below_rest) / below
    square, square_rest = _exact_product(s, s)
    cube, cube_rest = _exact_product(square, s)
    cube_rest += square_rest * s + 3 * square * s_rest
    second, second_rest = _exact_product(cube, literal(2 / 3, x.dtype))
    second_rest += cube * (2.0**-53 / 3) + cube_rest * (2 / 3)
    later = cube * square * polynomial(square, [2 / n for n in range(5, 29, 2)])
    ln2, ln2_rest = FORMATS[x.dtype].ln2
    total, first_rest = _exact_sum(count * ln2, 2 * s)
    total, rest = _exact_sum(total, second)
    small = 2 * s_rest + second_rest + count * ln2_rest + later
    return _exact_sum(total, first_rest + rest + small)


def power(x: Value, y: Value) -> Value:
    size = abs(x)
    logarithm, rest = _precise_log(size)
    logarithm = select(size.eq(0), -math.inf, select(size < math.inf, logarithm, size))
    exponent, error = _exact_product(logarithm, y)
    rough = mathlib.exp(exponent)
    is_ordinary = (rough > 0) & (rough < math.inf)
    corrected = multiply_add(rough, multiply_add(rest, y, error), rough)
    return mathlib.signed_power(x, y, select(is_ordinary, corrected, rough))


@functools.cache
def _two_over_pi() -> list[int]:
    """The bits of 2/pi in words of 64, after one word of the zeros before the point."""
    bits = 64 * 20
    one = 1 << (bits + 64)

    def machin_term(n: int) -> int:
        return sum((-1) ** i * (one // n ** (2 * i + 1) // (2 * i + 1)) for i in range(bits // 4))

    pi = 16 * machin_term(5) - 4 * machin_term(239)
    scaled = (2 * one << bits) // pi
    return [scaled >> shift & (2**64 - 1) for shift in range(bits, -1, -64)]


def _high_product(a: Value, b: Value) -> Value:
    """The upper 64 bits of the product of two uint64s."""
    half = 2**32 - 1
    cross = (a >> 32) * (b & half) + ((a & half) * (b & half) >> 32)
    other = (a & half) * (b >> 32) + (cross & half)
    return (a >> 32) * (b >> 32) + (cross >> 32) + (other >> 32)


def _quarter_turns(size: Value) -> tuple[Value, Value]:
    """(r, n) such that size = r + n * pi/2, modulo a turn. This is Payne and Hanek's method: only
    those bits of 2/pi are used that matter at this exponent."""
    bits = size.bits_as("uint64")
    mantissa, first_bit = (bits & (2**52 - 1)) | 2**52, (bits >> 52) - (1075 + 2 - 64)
    first_word, shift = first_bit >> 6, first_bit & 63
    words: list[Value] = [literal(0, "uint64")] * 4
    for start in range(17):
        choices = zip(_two_over_pi()[start : start + 4], words, strict=True)
        words = [select(first_word.eq(start), new, old) for new, old in choices]
    a, b, c = ((words[n] << shift) | (words[n + 1] >> 1 >> (63 - shift)) for n in range(3))
    low = mantissa * b + _high_product(mantissa, c)
    high = mantissa * a + _high_product(mantissa, b) + (low < mantissa * b).converted("uint64")
    # The top two bits count quarter turns, and the rest is a signed fraction of one.
    fraction = ((high << 2) | (low >> 62)).bits_as("int64")
    lower = (((fraction & 2047).bits_as("uint64") << 53) | (low << 2 >> 11)).bits_as("int64")
    upper = (fraction >> 11) - (lower >> 63)  # Both are signed, so that nothing cancels.
    turns, rest = _exact_sum(
        upper.converted("float64") * 2.0**-53, lower.converted("float64") * 2.0**-117
    )
    r = multiply_add(turns, math.pi / 2, rest * (math.pi / 2) + turns * 6.123233995736766e-17)
    return r, (high + 2**61) >> 62


def sin(x: Value, cosine: bool = False) -> Value:
    wide = x.converted("float64")
    size = abs(wide)
    r, quadrant = _quarter_turns(size)
    is_small = size < math.pi / 4
    r, quadrant = select(is_small, size, r), select(is_small, 0, quadrant)
    value = mathlib.turned_sin(r, quadrant + int(cosine))
    value = value if cosine else value * with_sign_of(wide, literal(1, "float64"))
    return select(size < math.inf, value, math.nan).converted(x.dtype)
