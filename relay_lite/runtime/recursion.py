"""How deep a program's calls may nest, on every executor."""

import numbers

from relay_lite.errors import ArgumentError
from relay_lite.runtime.memory import require_memory

_COUNTED_CALLS, _CALL_BYTES = 2**13, 2**11
_limit = 1_500_000


def set_recursion_limit(limit: int) -> None:
    """Sets how many calls may be waiting for a result at once. Tail calls do not wait."""
    global _limit
    if not isinstance(limit, numbers.Integral) or limit < 1:
        raise ArgumentError(f"the recursion limit must be a whole number from 1, not {limit!r}")
    _limit = int(limit)


def get_recursion_limit() -> int:
    return _limit


def require_memory_for_calls(depth: int) -> None:
    """For an executor that keeps calls as Python's objects, each time that it goes one deeper."""
    if depth % _COUNTED_CALLS == _COUNTED_CALLS - 1:
        require_memory(_COUNTED_CALLS * _CALL_BYTES, f"calls nested more than {depth:,} deep")


def too_deep() -> str:
    return f"calls are nested more than {_limit:,} deep; relay.set_recursion_limit changes that"
