"""Running a program on the interpreter with intervals, and holding other results to that run."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from relay_lite import errors
from relay_lite.errors import OutOfRangeError, RelayError
from relay_lite.interpreter import Interpreter
from relay_lite.ir.adt import Match
from relay_lite.ir.analysis import nodes
from relay_lite.ir.dims import differ
from relay_lite.ir.expr import Call, type_if_known, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import is_dynamic, leaves
from relay_lite.ops.declaration import Operator
from relay_lite.ops.dynamic import ValueDependent
from relay_lite.ops.effects import Assert
from relay_lite.runtime.container import ADT, Closure, describe
from relay_lite.runtime.ndarray import NDArray
from relay_lite.testing.compare import corresponding_parts
from relay_lite.testing.oracle.callbacks import Logged, observed
from relay_lite.testing.oracle.interval import Interval, Undecidable
from relay_lite.testing.oracle.propagate import Tolerance, propagate
from relay_lite.testing.recipes import recipe_of
from relay_lite.typecheck.infer import infer_types

_MAX_PATHS = 16
_NEVER_DROPPED = OutOfRangeError | errors.FailedAssertionError


class _Inexact(NDArray):
    __slots__ = ("decide", "interval")
    interval: Interval
    decide: Callable[[bool], bool]

    def item(self) -> Any:
        """The interpreter asks this of an `if`'s condition."""
        return self.decide(super().item())

    def copyto(self, target: Any, mem_scope: str | None = None) -> Any:
        """The interpreter does this to a callback's arguments, and a callback may do anything."""
        if self.interval.varies.any():
            raise Undecidable
        return super().copyto(target)


def _interval(tensor: NDArray) -> Interval:
    return tensor.interval if isinstance(tensor, _Inexact) else Interval.exactly(tensor._array)


class Overrun(Exception):
    """A program has made more calls than it was allowed."""


def call_budget(calls: float) -> float:
    """How many calls a changed form of a program may make, if the program made this many."""
    return 10_000 + 100 * calls


class WatchedInterpreter(Interpreter):
    """Holds each operator's result to its inferred type, and counts the calls."""

    def __init__(self, mod: IRModule, most_calls: float = math.inf) -> None:
        super().__init__(mod)
        self.calls, self._most_calls = 0, most_calls

    def _count(self) -> None:
        self.calls += 1
        if self.calls > self._most_calls:
            raise Overrun(f"the program has not ended after {self._most_calls:,} calls")

    def run_function(self, *args: Any) -> Any:
        self._count()
        return super().run_function(*args)

    def run_operator(self, call: Call, args: Sequence[Any]) -> NDArray | ADT:
        self._count()
        result = super().run_operator(call, args)
        if call.attrs.is_annotation:
            return result
        for tensor, t in zip(leaves(result), leaves(call.checked_type), strict=True):
            same_rank = len(tensor.shape) == t.rank
            if tensor.dtype != t.dtype or not same_rank or any(map(differ, tensor.shape, t.shape)):
                problem = f"gave {tensor.dtype} {tensor.shape}, but its inferred type is {t}"
                raise errors.InternalError(f"{call.attrs.op.name} {problem}")
        return result

    def outcome(self, args: Sequence[Any]) -> Any:
        """What is `observed` of `main`. Arguments that do not fit it are the caller's error."""
        main = self.function()
        main.arguments(args, {})
        return observed(lambda *given: main.run(main.arguments(given, {})), args)


class _Run(WatchedInterpreter):
    """One path through a program. `turns` says, for each `if` that meets a tie, whether to go the
    other way. An index out of range does not end the run: it reads a valid element or, with
    `spoils`, something else."""

    def __init__(
        self, mod: IRModule, turns: Sequence[bool], tolerance: Tolerance, spoils: bool = False
    ) -> None:
        super().__init__(mod)
        self.turns, self.ties = turns, 0
        self.tolerance, self.spoils = tolerance, spoils
        self.strays: dict[str, OutOfRangeError] = {}
        self.rng = np.random.default_rng(0)

    def decide(self, usual: bool) -> bool:
        self.ties += 1
        return usual != (self.ties <= len(self.turns) and self.turns[self.ties - 1])

    def run_operator(self, call: Call, args: Sequence[Any]) -> NDArray | ADT:
        if call.attrs.is_annotation:
            return super().run_operator(call, args)
        operands = [
            list(map(self.operand, x)) if isinstance(x, ADT) else self.operand(x) for x in args
        ]
        try:
            result = super().run_operator(call, args)
        except OutOfRangeError as problem:
            return self.past_stray_indices(call, args, problem)
        arrays = [tensor._array for tensor in leaves(result)]
        values = tuple(arrays) if isinstance(result, ADT) else arrays
        intervals = propagate(call.attrs, operands, values, self.rng, self.tolerance)
        tensors = map(self.tensor, intervals)
        return ADT(0, tensors) if isinstance(result, ADT) else next(tensors)

    def operand(self, tensor: NDArray) -> Interval:
        return self.tolerance.operand(_interval(tensor))

    def past_stray_indices(
        self, call: Call, args: Sequence[Any], problem: OutOfRangeError
    ) -> NDArray | ADT:
        data, *indices = leaves(list(args))
        mend = recipe_of(call.attrs).mend
        if mend is None or not all(_interval(each).is_exact for each in indices):
            raise Undecidable from None
        op, picks, is_stray, others = mend(call.attrs, *map(np.asarray, [data, *indices]))
        self.strays |= {_gist(error): error for error in (problem, *others)}
        operands = [data, *map(NDArray, picks)]
        lenient = typed(attrs.evolve(call, attrs=op), call.checked_type)
        result = self.run_operator(lenient, [ADT(0, operands)] if op.takes_tuple else operands)
        if not self.spoils:
            return result
        values = np.asarray(result)
        return NDArray(np.where(is_stray, (values == 0).astype(values.dtype), values))

    def tensor(self, interval: Interval) -> NDArray:
        if interval.is_exact:
            return NDArray(interval.value)
        result = _Inexact(interval.value)
        result.interval, result.decide = interval, self.decide
        return result


class Reference:
    """All that a correct executor may give for one program and its arguments."""

    def __init__(
        self, mod: IRModule, args: Sequence[Any], tolerance: Tolerance = Tolerance.NONE
    ) -> None:
        self._mod, self._args, self._tolerance = mod, args, tolerance
        self.calls = 0
        """How many calls of operators and functions that took."""
        self._outcomes: list[Any] | None = None
        with contextlib.suppress(Undecidable):
            self._outcomes = list(self._explore(mod, args))

    def _explore(self, mod: IRModule, args: Sequence[Any]) -> Iterator[Any]:
        pending: list[list[bool]] = [[]]
        for _ in range(_MAX_PATHS):
            run = _Run(mod, turns := pending.pop(), self._tolerance)
            try:
                outcome = run.outcome(args)
            finally:
                self.calls += run.calls
            # The error may go unreported only if the result does not depend on what was read.
            spoiled = run.strays and _Run(mod, turns, self._tolerance, spoils=True)
            if not spoiled or not _objection(outcome, spoiled.outcome(args)):
                yield outcome
            yield from run.strays.values()
            pending += ([*turns, *[False] * n, True] for n in range(run.ties - len(turns)))
            if not pending:
                return
        raise Undecidable

    def objection_to(self, run: Callable[..., Any], may_drop_failures: bool = True) -> str | None:
        """What is wrong with `run(*args)`: its result or error, or its calls of responders."""
        return self.objection(observed(run, self._args), may_drop_failures)

    def objection(self, outcome: Any, may_drop_failures: bool = True) -> str | None:
        """What is wrong with what was `observed` of a run, if anything."""
        if self._outcomes is None:
            return None
        # A value that fails in another way may be one that nothing uses, and so may be dropped.
        # The run then goes on, to a result or to another of the program's failures.
        failures = [each for each in self._outcomes if isinstance(each, RelayError)]
        if may_drop_failures and not all(isinstance(f, _NEVER_DROPPED) for f in failures):
            has_failed = isinstance(outcome, Exception)
            if not has_failed or isinstance(outcome, tuple(_failures_of(self._mod))):
                return None
        objections = [_objection(expected, outcome) for expected in self._outcomes]
        return objections[0] if all(objections) else None

    def census(self) -> "Census":
        if self._outcomes is None:
            return Census(1, 1, 1)
        first = self._outcomes[0]
        pairs = corresponding_parts(*[first.result if isinstance(first, Logged) else first] * 2)
        parts = [part for _, part, _ in pairs]
        if parts and all(isinstance(part, Closure) for part in parts):
            return Census(1, 1, 1)
        tensors = [_interval(part) for part in parts if isinstance(part, NDArray)]
        with np.errstate(all="ignore"):
            sizes, undecided = [x.value.size for x in tensors], [x.undecided for x in tensors]
        shares = (count / size for count, size in zip(undecided, sizes, strict=True) if size)
        return Census(sum(sizes), sum(undecided), max(shares, default=0))


class Census(NamedTuple):
    elements: int
    undecided: int
    """How many of the result's elements are as good as unchecked."""
    undecided_share: float
    """The largest share of any one tensor that is undecided."""


def _failures_of(mod: IRModule) -> Iterator[type[RelayError]]:
    """The classes of error that some part of the program can raise."""
    for node in (node for f in infer_types(mod).functions.values() for node in nodes(f)):
        match node:
            case Match(complete=False):
                yield errors.MatchError
            case Call(Operator(can_fail=True) as op) if recipe_of(op).mend:
                yield OutOfRangeError
            case Call(Assert()):
                yield errors.FailedAssertionError
            case Call(ValueDependent(refusal=(error, _))) if is_dynamic(node.checked_type):
                yield error
        if (t := type_if_known(node)) is not None and is_dynamic(t):
            yield errors.TypeCheckError


def _objection(expected: Any, actual: Any) -> str | None:
    if isinstance(expected, Logged) and isinstance(actual, Logged):
        calls = itertools.zip_longest(expected.calls, actual.calls, fillvalue="none")
        for number, (due, made) in enumerate(calls, 1):
            if made != due:
                return f"call {number} to Python is {made[:200]}, but should be {due[:200]}"
        return _objection(expected.result, actual.result)
    for path, wanted, got in corresponding_parts(expected, actual):
        if isinstance(wanted, NDArray) and isinstance(got, NDArray):
            if problem := _tensor_objection(_interval(wanted), got):
                return f"{path}{problem}"
        elif not _is_same(wanted, got):
            return f"{path} is {_shown(got)}, but should be {_shown(wanted)}"
    return None


def _is_same(wanted: Any, got: Any) -> bool:
    """Functions cannot be compared, and most errors are compared by their class."""
    if isinstance(wanted, Closure):
        return isinstance(got, Closure)
    if isinstance(wanted, OutOfRangeError):
        return isinstance(got, OutOfRangeError) and _gist(got) == _gist(wanted)
    return type(got) is type(wanted) if isinstance(wanted, RelayError) else got is wanted


def _gist(problem: Exception) -> str:
    """The error's message without its place, since passes merge calls that are alike."""
    return str(problem).partition("\n")[0].rpartition(": ")[2]


def _shown(outcome: Any) -> str:
    if isinstance(outcome, Logged):
        return f"{_shown(outcome.result)} after {len(outcome.calls)} call(s) to Python"
    if isinstance(outcome, Exception):
        return f"{type(outcome).__name__} ({str(outcome).partition(chr(10))[0]})"
    return " ".join(describe(outcome).split())[:200]


def _tensor_objection(wanted: Interval, got: NDArray) -> str | None:
    actual, value = np.asarray(got), wanted.value
    if (actual.shape, actual.dtype) != (value.shape, value.dtype):
        return f" is {actual.dtype} {actual.shape}, but should be {value.dtype} {value.shape}"
    if actual.tobytes() == value.tobytes():
        return None
    with np.errstate(all="ignore"):
        wrong = ~wanted.admits(actual)
    if not wrong.any():
        return None
    at = np.unravel_index(wrong.argmax(), wrong.shape)
    place = str(list(map(int, at))) if at else ""
    span = f" (from {wanted.low[at]!s} to {wanted.high[at]!s})" if wanted.varies[at] else ""
    count = f"; {wrong.sum()} of {wrong.size} elements differ" * (wrong.size > 1)
    return f"{place} is {actual[at]!s}, but should be {value[at]!s}{span}{count}"
