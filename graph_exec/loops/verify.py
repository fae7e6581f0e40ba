"""Checking a kernel for the mistakes that its builder cannot see as it goes."""

from collections.abc import Sequence
from typing import Any

from relay_lite._walk import post_order
from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.loops.program import Kernel, Load, Loop, Statement
from relay_lite.graph_exec.loops.values import Counter, Value


def verify(kernel: Kernel) -> None:
    """Raises if a value is used outside the loop or the branch that it was read in."""
    for loop in kernel.loops:
        _verify_block(loop.body, {loop.counter, loop.worker})


def _verify_block(statements: Sequence[Statement], defined: set[Value]) -> None:
    for statement in statements:
        for field in ("offset", "value", "mask", "stop", "condition"):
            used: Any = getattr(statement, field, None)
            for part in [*post_order(used, lambda v: getattr(v, "operands", ()), defined)]:
                if isinstance(part, Load | Counter):
                    raise ArgumentError(
                        "a value is used after the loop that computes it has ended; to carry one"
                        " through a loop, keep it in a variable from `k.local`"
                    )
                defined.add(part)
        if isinstance(statement, Load):
            defined.add(statement)
        elif body := getattr(statement, "body", None):
            _verify_block(
                body, defined | {statement.counter} if isinstance(statement, Loop) else {*defined}
            )
