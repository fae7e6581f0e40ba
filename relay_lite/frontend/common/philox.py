"""Philox2x32-10 (Salmon et al., 2011), in integer operators: the same bits on every executor."""

import numpy as np

from relay_lite import ops as op
from relay_lite.ir.expr import Constant, Expr

_MULTIPLIER, _KEY_STEP, _ROUNDS = 0xD256D193, 0x9E3779B9, 10
_LOW_WORD = 2**32 - 1


def philox(counter: Expr, key: int) -> Expr:
    """Scrambles each uint64 of `counter`, whose low half is the first word. The key has 32 bits."""

    def word(number: int) -> Constant:
        return Constant(np.uint64(number))

    low, half = word(_LOW_WORD), word(32)
    # Only the low half of `second` counts, so a round's whole product can stand for it.
    first, second = op.bitwise_and(counter, low), op.right_shift(counter, half)
    for turn in range(_ROUNDS):
        product = first * word(_MULTIPLIER)
        keyed = op.bitwise_xor(second, word((key + turn * _KEY_STEP) & _LOW_WORD))
        first = op.bitwise_and(op.bitwise_xor(op.right_shift(product, half), keyed), low)
        second = product
    return op.bitwise_or(first, op.left_shift(second, half))
