"""Structural equality as Relay had it, where two float attributes need only be very near."""

from typing import Any

from relay_lite.ir.equality import Comparison
from relay_lite.ir.expr import Call, Expr, Op

_TOLERANCE = 1e-9
"""It lets an epsilon that was read from a float32 constant equal the number as it was written."""


class _Tolerant(Comparison):
    def same_label(self, a: Expr, b: Expr) -> bool:
        if super().same_label(a, b):
            return True
        if isinstance(a, Call) and isinstance(b, Call) and isinstance(a.op, Op) and a.op is b.op:
            return all(map(_near, dict(a.attrs).values(), dict(b.attrs).values()))
        return False


def _near(a: Any, b: Any) -> bool:
    return bool(a == b or (isinstance(a, float) and abs(a - b) < _TOLERANCE))


def nearly_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    return _Tolerant(map_free_vars).difference(lhs, rhs) is None


def assert_nearly_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    _Tolerant(map_free_vars).require_same(lhs, rhs)
