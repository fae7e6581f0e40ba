"""How deep calls may nest, and how an error shows the calls that led to it."""

import numbers
from typing import TypeAlias

from relay_lite.errors import ArgumentError, CallDepthError, RelayError
from relay_lite.ir.expr import Call, GlobalVar, Var
from relay_lite.ir.span import located

Calls: TypeAlias = tuple[Call, ...]
"""The latest call sites on the way to a frame, tail calls included, innermost first."""

_KEPT_CALLS = 12
_limit = 1_500_000


def set_recursion_limit(limit: int) -> None:
    """Sets how many calls may be waiting for a result at once. Tail calls do not wait."""
    global _limit
    if not isinstance(limit, numbers.Integral) or limit < 1:
        raise ArgumentError(f"the recursion limit must be a whole number from 1, not {limit!r}")
    _limit = int(limit)


def get_recursion_limit() -> int:
    return _limit


def one_deeper(depth: int, call: Call) -> int:
    if depth >= _limit:
        problem = (
            f"calls are nested more than {_limit:,} deep; relay.set_recursion_limit changes that"
        )
        raise CallDepthError(located(problem, call.span))
    return depth + 1


def after_call(calls: Calls, call: Call) -> Calls:
    """Recursion goes back to a site already listed, so a loop of any length takes no more room."""
    return calls[calls.index(call) :] if call in calls else (call, *calls[: _KEPT_CALLS - 1])


def with_call_stack(problem: RelayError, calls: Calls) -> RelayError:
    lines = [str(problem)]
    for call in calls:
        sigil = "@" if isinstance(call.op, GlobalVar) else "%"
        name = sigil + call.op.name_hint if isinstance(call.op, GlobalVar | Var) else "a function"
        lines.append(located(f"in this call of {name}", call.span))
    return type(problem)("\n".join(lines))
