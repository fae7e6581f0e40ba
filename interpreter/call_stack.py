"""How deep calls may nest, and how an error shows the calls that led to it."""

from typing import TypeAlias

from relay_lite._visible import visible
from relay_lite.errors import CallDepthError, RelayError
from relay_lite.ir.expr import Call, GlobalVar, Var
from relay_lite.ir.span import located
from relay_lite.runtime.recursion import get_recursion_limit, require_memory_for_calls, too_deep

Calls: TypeAlias = tuple[Call, ...]
"""The latest call sites on the way to a frame, tail calls included, innermost first."""

_KEPT_CALLS = 12


def one_deeper(depth: int, call: Call) -> int:
    if depth >= get_recursion_limit():
        raise CallDepthError(located(too_deep(), call.span))
    require_memory_for_calls(depth)
    return depth + 1


def after_call(calls: Calls, call: Call) -> Calls:
    """Recursion goes back to a site already listed, so a long loop takes no more memory."""
    return calls[calls.index(call) :] if call in calls else (call, *calls[: _KEPT_CALLS - 1])


def with_call_stack(problem: RelayError, calls: Calls) -> RelayError:
    lines = [str(problem)]
    for call in calls:
        sigil = "@" if isinstance(call.op, GlobalVar) else "%"
        name = sigil + call.op.name_hint if isinstance(call.op, GlobalVar | Var) else "a function"
        lines.append(located(f"in this call of {visible(name)}", call.span))
    return type(problem)("\n".join(lines))
