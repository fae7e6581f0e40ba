"""How far one result is from another."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from relay_lite.runtime.container import ADT, ConstructorValue, RefValue


def relative_error(actual: Any, expected: Any) -> float:
    """The largest difference, as a fraction of the largest finite expected magnitude.

    It is infinite if the shapes differ, or if the two are not NaN or infinite in the same places.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if not differs.any():
        return 0.0
    got, wanted = (x[differs].astype(np.float64) for x in (actual, expected))
    scale = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    if not (scale and np.isfinite(got).all() and np.isfinite(wanted).all()):
        return math.inf
    # Two large integers can differ, and yet be the same float64.
    return float(np.abs(got - wanted).max() / scale) or math.ulp(1)


def corresponding_parts(expected: Any, actual: Any) -> Iterator[tuple[str, Any, Any]]:
    """The parts of two values that correspond, each after a path to it."""
    pending, seen = [("the result", expected, actual)], set()
    while pending:
        path, a, b = part = pending.pop()
        if (id(a), id(b)) not in seen:
            seen.add((id(a), id(b)))
            if isinstance(a, RefValue) and isinstance(b, RefValue):
                pending.append((path, a.value, b.value))
            elif _are_alike(a, b):
                fields = reversed(list(enumerate(zip(a.fields, b.fields, strict=True))))
                pending += ((f"{path[:60]}.{n}", x, y) for n, (x, y) in fields)
            else:
                yield part


def _are_alike(a: Any, b: Any) -> bool:
    if not isinstance(a, ADT | ConstructorValue) or type(a) is not type(b):
        return False
    return (a.tag, len(a.fields)) == (b.tag, len(b.fields))
