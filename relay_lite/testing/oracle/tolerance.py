"""More room than an executor gets, for a pass that is meant to round differently."""

import enum
from typing import Any

import attrs
import numpy as np

from relay_lite.ops import elementwise
from relay_lite.ops.declaration import Operator
from relay_lite.ops.nn.activations import BiasAdd
from relay_lite.ops.nn.norms import L2Normalize, SampleNorm
from relay_lite.testing.oracle import layers, norms
from relay_lite.testing.oracle.bounds import FUNCTION_ULPS, Bounds, bounds, ulp
from relay_lite.testing.oracle.interval import Interval

_SUMS = elementwise.Add | elementwise.Subtract | BiasAdd
_OTHERS = elementwise.Multiply | elementwise.Divide | elementwise.Sqrt | elementwise.Cast


class Tolerance(enum.Flag):
    NONE = 0
    NORMS = enum.auto()
    """A norm may be spelled out as arithmetic."""
    ARITHMETIC = enum.auto()
    """Elementwise arithmetic may be regrouped, also on exact operands."""

    def operand(self, x: Interval) -> Interval:
        is_freed = Tolerance.ARITHMETIC in self and x.is_exact and x.is_float
        return attrs.evolve(x, high=x.value.copy()) if is_freed else x

    def bounds(self, op: Operator, value: Any, *operands: Any) -> Any:
        if Tolerance.NORMS in self and isinstance(op, SampleNorm):
            return norms.sample_norm(op, value, *operands, is_spelled_out=True)
        if Tolerance.NORMS in self and isinstance(op, L2Normalize):
            return layers.l2_normalize(op, value, *operands, is_spelled_out=True)
        found = bounds(op, value, *operands)
        if (
            Tolerance.ARITHMETIC not in self
            or not isinstance(found, Bounds)
            or found.rounding is None
        ):
            return found
        if isinstance(op, _SUMS):
            add = op if isinstance(op, BiasAdd) else elementwise.Add()
            rounding = 2 * add.reference(*(ulp(x.value) for x in operands))
            return attrs.evolve(found, rounding=rounding, keeps_sign=False)
        if isinstance(op, _OTHERS):
            ulps = 1 if isinstance(op, elementwise.Cast) else FUNCTION_ULPS
            return attrs.evolve(found, rounding=ulps * np.maximum(ulp(found.low), ulp(found.high)))
        return found
