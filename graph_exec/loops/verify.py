"""Explaining the mistakes in a user's lowering that the builder cannot see as it goes."""

from collections.abc import Callable, Sequence

from relay_lite.errors import ArgumentError, RelayError
from relay_lite.graph_exec.loops.program import (
    Kernel,
    Load,
    Loop,
    MemorySpace,
    Statement,
    values_read,
)
from relay_lite.graph_exec.loops.values import Counter, Value
from relay_lite.ir.dims import SymbolicDim


def verified(lower: Callable[[], Kernel]) -> Kernel:
    """Calls `lower`, and checks the kernel that it gives."""
    try:
        kernel = lower()
    except TypeError as problem:
        if isinstance(problem, RelayError) or SymbolicDim.__name__ not in str(problem):
            raise
        raise ArgumentError(
            "a named dimension is not a number while the kernel is being built; loop over it with"
            " `k.serial(n)`, or compute with `as_value(n, dtype)`"
        ) from problem
    if kernel.loops and not any(buffer.space is MemorySpace.RESULT for buffer in kernel.buffers):
        raise ArgumentError("a schedule must write its result, by assigning to `out[index]`")
    for loop in kernel.loops:
        _verify_block(loop.body, {loop.counter, loop.worker})
    return kernel


def _verify_block(statements: Sequence[Statement], defined: set[Value]) -> None:
    """Raises if a value is used outside the loop or the branch that it was read in."""
    for statement in statements:
        for used in values_read(statement):
            for part in [*used.parts(defined)]:
                if isinstance(part, Load | Counter):
                    raise ArgumentError(
                        "a value is used after the loop that computes it has ended; to carry one"
                        " through a loop, keep it in a variable from `k.local`"
                    )
                defined.add(part)
        if isinstance(statement, Load):
            defined.add(statement)
        elif body := getattr(statement, "body", None):
            counters = [statement.counter] if isinstance(statement, Loop) else []
            _verify_block(body, defined.union(counters))
