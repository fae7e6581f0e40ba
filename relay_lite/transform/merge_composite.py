"""The pass that names the matches of a table of patterns."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from relay_lite.dataflow_pattern.graph import with_types
from relay_lite.dataflow_pattern.partitioning import partition
from relay_lite.dataflow_pattern.patterns import DFPattern
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr
from relay_lite.ir.module import IRModule
from relay_lite.transform.manager import FunctionPass, Pass, PassInfo


def MergeComposite(pattern_table: Iterable[Sequence[Any]]) -> Pass:
    """For each `(name, pattern)` or `(name, pattern, check)` in turn, moves the matches into
    functions with the attribute `Composite=name`. A check sees types."""
    rows = list(map(_row, pattern_table))

    def merge(function: Any, mod: IRModule, context: object) -> Any:
        for name, pattern, check in rows:
            if (merged := partition(pattern, function, {"Composite": name}, check)) is not function:
                function = with_types(merged, mod)
        return function

    return FunctionPass(PassInfo("MergeComposite", 0), merge)


def _row(row: Sequence[Any]) -> tuple[str, DFPattern, Callable[[Expr], object]]:
    match row:
        case [str(name), DFPattern() as pattern]:
            return name, pattern, lambda root: True
        case [str(name), DFPattern() as pattern, check] if callable(check):
            return name, pattern, check
    raise ArgumentError(f"expected (name, pattern) or (name, pattern, check), got {row!r}")
