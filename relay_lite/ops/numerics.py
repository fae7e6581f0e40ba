"""Corner cases of arithmetic that several references share, where numpy's answer is not ours."""

from typing import Any

import numpy as np

from relay_lite.runtime.dtypes import Array, integer_range


def convert(x: Array, dtype: Any) -> Array:
    """A cast. From float to integer it truncates, saturates, and takes NaN to 0."""
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    least, greatest = integer_range(dtype)
    wide = x.astype(np.float64)
    too_low, too_high = wide <= float(least), wide >= float(greatest)
    result = np.where(too_low | too_high | np.isnan(wide), 0, wide).astype(dtype)
    result[too_low], result[too_high] = least, greatest
    return result


def widen(x: Array) -> Array:
    """Floats as float64, so that a reference's own rounding is too small to matter."""
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def divide(a: Any, b: Any) -> Any:
    """The true quotient of floats. Integers round toward zero, and give 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def average(total: Any, count: Any, dtype: Any) -> Any:
    """`total / count` in `dtype`, for a count that may not fit in it."""
    wide = {"f": np.float64, "i": np.int64, "u": np.uint64}[np.dtype(dtype).kind]
    return divide(np.asarray(total, wide), np.asarray(count, wide)).astype(dtype)
