"""What to add up for an average, and how to divide the total.

An integer is split into limbs whose sums cannot wrap. `ops/averages.py` explains the method.
"""

from collections.abc import Sequence

from relay_lite.graph_exec.kernels.tools.arithmetic import floor_divide
from relay_lite.graph_exec.loops.values import Value
from relay_lite.ir.dims import Size
from relay_lite.ops.averages import limb_bits
from relay_lite.runtime.dtypes import ITEMSIZE, SIGNED


def summands(x: Value, terms: Size) -> list[Value]:
    """A float as it is, or the limbs of an integer as int64s, the highest and signed one first."""
    if x.is_float:
        return [x]
    bits = limb_bits(terms)
    highest, *others = reversed(range(0, 8 * ITEMSIZE[x.dtype], bits))
    limbs = x >> highest, *((x >> start) & (2**bits - 1) for start in others)
    return [limb.converted("int64") for limb in limbs]


def average(totals: Sequence[Value], terms: Size, count: Value, dtype: str) -> Value:
    """The mean of `count` values of `dtype`, from the totals of their `summands`. `terms` is the
    bound on `count` that they were split for."""
    highest, *others = totals
    if highest.is_float or not others:
        return (highest / count.converted(highest.dtype)).converted(dtype)
    bits, count = limb_bits(terms), count.converted("int64")
    quotient = floor_divide(highest, count)
    rest, divisor = (highest - quotient * count).converted("uint64"), count.converted("uint64")
    for total in others:
        dividend = (rest << bits) + total.converted("uint64")
        quotient = (quotient << bits) + (dividend / divisor).converted("int64")
        rest = dividend % divisor
    if dtype in SIGNED:  # So far it has been rounded down, and not toward zero.
        quotient += ((quotient < 0) & rest.ne(0)).converted("int64")
    return quotient.converted(dtype)
