"""How far one result is from another."""

import math
from typing import Any

import numpy as np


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
