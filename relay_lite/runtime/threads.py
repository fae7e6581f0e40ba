"""How many threads compiled programs use."""

import functools
import numbers
import os

from relay_lite.errors import ArgumentError

MAX_THREADS = 1024
_VARIABLE = "RELAY_LITE_NUM_THREADS"
_chosen: int | None = None


def set_num_threads(count: int) -> None:
    """Sets the threads that each later run uses, the calling one included."""
    global _chosen
    _chosen = _checked(count, "the thread count")


def get_num_threads() -> int:
    """The count last set, else `RELAY_LITE_NUM_THREADS`, else the cores open to this process."""
    return _chosen or _default()


@functools.cache
def _default() -> int:
    if setting := os.environ.get(_VARIABLE, "").strip():
        return _checked(int(setting) if setting.isdecimal() else setting, _VARIABLE)
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), MAX_THREADS)
    return os.cpu_count() or 1


def _checked(count: object, what: str) -> int:
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(f"{what} must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)
