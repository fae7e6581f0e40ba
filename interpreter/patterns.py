"""Matching a value against a pattern."""

from typing import Any

from relay_lite.ir.adt import Pattern, PatternConstructor, PatternVar
from relay_lite.ir.expr import Expr


def match_pattern(root: Pattern, subject: Any) -> dict[Expr, Any] | None:
    """The variables that the pattern binds, if it fits."""
    bindings: dict[Expr, Any] = {}
    pending = [(root, subject)]
    while pending:
        pattern, value = pending.pop()
        if isinstance(pattern, PatternVar):
            bindings[pattern.var] = value
        elif isinstance(pattern, PatternConstructor) and pattern.constructor.tag != value.tag:
            return None
        elif pattern.patterns:
            pending += zip(pattern.patterns, value.fields, strict=True)
    return bindings
