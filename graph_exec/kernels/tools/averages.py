"""The two ends of an average: what to add up, and how to divide. `ops/averages.py` has the method
that keeps a sum of integers from wrapping."""

from collections.abc import Sequence

from relay_lite.graph_exec.kernels.tools.arithmetic import divide, floor_divide, remainder
from relay_lite.graph_exec.loops.values import Value
from relay_lite.ir.dims import Size
from relay_lite.ops.averages import limb_bits
from relay_lite.runtime.dtypes import ITEMSIZE, SIGNED


def summands(x: Value, terms: Size) -> list[Value]:
    """A float itself, or an integer's limbs as int64s. The first is the highest, with the sign."""
    if x.is_float:
        return [x]
    bits = limb_bits(terms)
    highest, *others = reversed(range(0, 8 * ITEMSIZE[x.dtype], bits))
    limbs = x >> highest, *((x >> start) & (2**bits - 1) for start in others)
    return [limb.converted("int64") for limb in limbs]


def average(totals: Sequence[Value], terms: Size, count: Value, dtype: str) -> Value:
    """From the sum of each of the `summands` of at most `terms` values of this dtype."""
    highest, *others = totals
    if highest.is_float or not others:
        return divide(highest, count.converted(highest.dtype)).converted(dtype)
    bits, count = limb_bits(terms), count.converted("int64")
    quotient = floor_divide(highest, count)
    rest, divisor = (highest - quotient * count).converted("uint64"), count.converted("uint64")
    for total in others:
        dividend = (rest << bits) + total.converted("uint64")
        quotient = (quotient << bits) + divide(dividend, divisor).converted("int64")
        rest = remainder(dividend, divisor)
    if dtype in SIGNED:  # So far it has been rounded down, and not toward zero.
        quotient += ((quotient < 0) & rest.ne(0)).converted("int64")
    return quotient.converted(dtype)
