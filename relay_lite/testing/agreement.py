"""`assert_agree`, and what it gives or raises."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from relay_lite.build_module import as_module
from relay_lite.errors import ArgumentError, RelayError
from relay_lite.graph_exec.library import generator_for
from relay_lite.interpreter import Interpreter
from relay_lite.ir.expr import Expr
from relay_lite.ir.module import IRModule
from relay_lite.runtime.container import ADT
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import Target, Targets, TargetsLike
from relay_lite.testing.case import Case
from relay_lite.testing.checks import Check, Fault, Settings, Trial, usual_targets
from relay_lite.testing.shrink import shrink
from relay_lite.transform import Pass, PassContext, Sequential

SHRINK_SECONDS = 30.0


@attrs.frozen
class Agreement:
    executors: tuple[str, ...]
    """Those that could run the program."""
    elements: int
    undecided: int
    """How many of the result's elements rounding could move so far that passing says little."""


class Disagreement(RelayError, AssertionError):
    """`culprit` names the pass, the kernel or the other part at fault, and `case` shows it."""

    def __init__(self, culprit: str, finding: str, case: Case) -> None:
        super().__init__(culprit, finding, case)
        self.culprit, self.finding, self.case = culprit, finding, case

    def __str__(self) -> str:
        return f"{self.finding}\n\n{self.case}"


def assert_agree(
    mod: IRModule | Expr,
    /,
    *args: Any,
    params: Mapping[str, Any] | None = None,
    passes: Iterable[Pass] | Pass = (),
    passes_may_round: bool = False,
    opt_levels: Iterable[int] | int = (0, 3),
    targets: Iterable[TargetsLike] | None = None,
    shrink_seconds: float = SHRINK_SECONDS,
) -> Agreement:
    """Holds every pass, and every executor that can run `main`, to the interpreter on `args`.

    `passes` are checked first, one by one, and the rest starts from their result. A failure is
    shrunk for up to `shrink_seconds`, and raised as a `Disagreement`.
    """
    targets = [targets] if isinstance(targets, str | Target | Mapping) else targets
    targets = list(usual_targets() if targets is None else targets)
    for each in targets:
        for target in Targets.of(each).by_type.values():
            generator_for(target)
    settings = Settings(
        Sequential([passes] if isinstance(passes, Pass) else passes).passes,
        [
            PassContext(level).opt_level
            for level in ([opt_levels] if isinstance(opt_levels, int) else opt_levels)
        ],
        targets,
        PassContext.current().fallback_device,
        passes_may_round=passes_may_round,
    )
    if not isinstance(shrink_seconds, int | float):
        raise ArgumentError(f"shrink_seconds is a number, not {shrink_seconds!r}")
    module = as_module(mod, params)
    values = Interpreter(module).function().arguments(args, {})
    case = Case(module, map(_plain, args, values))
    return check_case(case, settings, 0 if _hypothesis_is_searching() else shrink_seconds)


def _plain(given: Any, value: Any) -> Any:
    """An argument as arrays and tuples, to be shrunk and saved. An array keeps its layout."""
    if isinstance(value, ADT):
        return tuple(map(_plain, given, value))
    if not isinstance(value, NDArray):
        return given
    return given if isinstance(given, np.ndarray) and given.dtype == value.dtype else value.numpy()


def check_case(case: Case, settings: Settings, shrink_seconds: float) -> Agreement:
    trial = Trial(case, settings)
    for check in trial.checks():
        try:
            check(trial)
        except Fault as fault:
            raise _shrunk(case, settings, check, fault, shrink_seconds) from fault.__cause__
    return Agreement(tuple(trial.executors), *trial.reference.census())


def _shrunk(
    case: Case, settings: Settings, check: Check, fault: Fault, seconds: float
) -> Disagreement:
    def still_fails(candidate: Case) -> bool:
        nonlocal fault
        try:
            check(Trial(candidate, settings))
        except Fault as found:
            if _kind(found) == _kind(fault):
                fault = found
                return True
        return False

    smallest = shrink(case, still_fails, seconds)
    return Disagreement(fault.culprit, str(fault), smallest)


def _kind(fault: Fault) -> tuple[str, type]:
    """What must stay the same for it to be the same failure. A kernel may lose operators."""
    return fault.culprit.partition(" of ")[0], type(fault.__cause__)


def _hypothesis_is_searching() -> bool:
    """It meets hundreds of failures on its way to the one that it shows, and only that one is
    worth shrinking."""
    control = sys.modules.get("hypothesis.control")
    if control is None or not control.currently_in_test_context():
        return False
    return not control.current_build_context().is_final
