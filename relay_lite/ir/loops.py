"""Loops, written as recursion."""

from collections.abc import Callable, Iterable, Sequence

from relay_lite.ir.expr import Expr, Function, If, Let, Tuple, Var

__all__ = ["while_loop"]


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Expr], loop_bodies: Callable[..., Iterable[Expr]]
) -> Expr:
    """A function from the loop variables' first values to a tuple of their last.

    `cond` and `loop_bodies` are given the variables, and `loop_bodies` gives their next values.
    `loop_vars` lend only their names and types.
    """
    loop = Var("while_loop")
    state = [
        Var(given.name_hint, given.type_annotation) if isinstance(given, Var) else Var(f"arg{n}")
        for n, given in enumerate(loop_vars)
    ]
    body = If(cond(*state), loop(*loop_bodies(*state)), Tuple(state))
    return Let(loop, Function(state, body), loop)
