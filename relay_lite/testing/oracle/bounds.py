"""What a rule says of one call: how far its operands' errors carry, and how much it may round.

An operator with no rule must be exact, and is not checked at all on inexact operands.
"""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.oracle.interval import hull

FUNCTION_ULPS = 4


@attrs.frozen(eq=False)
class Bounds:
    low: Array
    high: Array
    """The limits that the operands' errors alone would give."""
    rounding: Array | None = None
    """The most that the operator adds to that."""
    roundings: int = 1
    """How many separate roundings make that up."""
    jumps: bool = False
    """Whether a small change of an operand can make a large one."""
    keeps_sign: bool = False
    terms: int = 0
    """As in an `Interval`."""


def ulp(x: Array) -> Array:
    """At least the distance to the next float, or 0 if there is none."""
    form = np.finfo(x.dtype)
    spacing = np.abs(x.astype(np.float64)) * float(form.eps) + float(form.smallest_subnormal)
    return np.where(np.isfinite(x), spacing, 0)


def working_format(x: Array) -> Any:
    """The format that sums of `x` are computed in."""
    return np.finfo(np.promote_types(x.dtype, np.float32))


def roundoff(x: Array) -> float:
    """The relative error of one step of a sum, with that of the interpreter's own."""
    return float(working_format(x).eps + np.finfo(np.float64).eps) / 2


def around(value: Array, carried: Any, rounding: Any, roundings: int, is_open: Any) -> Bounds:
    """Bounds from distances. A value that is not finite stands, unless a distance is not."""
    is_open = is_open | ~np.isfinite(carried + rounding)
    # Rounding to the dtype is monotonic, but the interpreter's value has been through it too.
    carried = np.where(carried > 0, carried + ulp(value), 0)
    ends = [np.asarray(value + side * carried).astype(value.dtype) for side in (-1, 1)]
    return Bounds(*hull([value, *ends], is_open), rounding + 2 * ulp(value), max(roundings, 1))


@functools.singledispatch
def bounds(op: Operator, value: Any, *operands: Any) -> Bounds | Sequence[Bounds | None] | None:
    """None stands for an exact result. A tuple result has one entry for each field."""
    flat = [x for operand in operands for x in (operand if op.takes_tuple else [operand])]
    if all(x.is_exact for x in flat):
        return None
    if isinstance(value, tuple):
        return [Bounds(*hull([field], True), jumps=True) for field in value]
    return Bounds(*hull([value], True), jumps=True)


inexact_is_open = bounds.dispatch(Operator)
