"""Fetching what some statements will touch, while other work is done."""

from collections.abc import Iterator, Sequence

from relay_lite.graph_exec.loops import program
from relay_lite.graph_exec.loops.program import (
    Load,
    Loop,
    MemorySpace,
    Prefetch,
    Statement,
    Store,
    When,
)
from relay_lite.graph_exec.loops.values import Value
from relay_lite.runtime.dtypes import ITEMSIZE

_BEYOND_THE_CACHE = MemorySpace.ARGUMENT, MemorySpace.RESULT, MemorySpace.SCRATCH


def prefetches(statements: Sequence[Statement], least_bytes: int) -> Iterator[Statement]:
    """The same loops and branches, with a hint in place of each access to a buffer of that size or
    more. What depends on a load is left out."""
    for statement in statements:
        match statement:
            case Load(buffer=buffer, offset=offset) | Store(buffer=buffer, offset=offset):
                is_large = not isinstance(buffer.nbytes, int) or buffer.nbytes >= least_bytes
                if is_large and buffer.space in _BEYOND_THE_CACHE and _is_known_early(offset):
                    lanes = (statement if isinstance(statement, Load) else statement.value).lanes
                    lines = range(0, lanes, program.CACHE_LINE // ITEMSIZE[buffer.dtype])
                    yield from (Prefetch(buffer, offset + line) for line in lines)
            case Loop(counter, stop, body, unroll) if _is_known_early(stop):
                if hints := list(prefetches(body, least_bytes)):
                    yield Loop(counter, stop, hints, unroll)
            case When(condition, body, False) if _is_known_early(condition):
                if hints := list(prefetches(body, least_bytes)):
                    yield When(condition, hints)


def _is_known_early(value: Value) -> bool:
    return value.lanes == 1 and not any(isinstance(part, Load) for part in value.parts())
