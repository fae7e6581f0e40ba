"""Timing the steps of a run one by one."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from relay_lite.graph_exec.actions import Action, Copy, Launches
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.host_calls import HostAction, Objects
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.profiling import costs
from relay_lite.graph_exec.profiling.peaks import measure_peaks
from relay_lite.graph_exec.profiling.report import KernelProfile, Profile
from relay_lite.ir.dims import evaluate
from relay_lite.ir.expr import Call
from relay_lite.ops.declaration import Fusion
from relay_lite.runtime.devices import Device, cpu
from relay_lite.runtime.threads import get_num_threads

_FEWEST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 5, 200, 1.0
_SHORTEST = 1e-9  # A coarse clock may see no time pass.


def profile(
    run: Callable[[Sequence[Action]], object], actions: Sequence[Action], devices: Sequence[Device]
) -> Profile:
    """`run` does one whole run by the actions that it is given, so caches are as in real use."""
    steps = [_Timed(step) for action in actions for step in _one_by_one(action)]
    run(steps)  # This one touches the memory and wakes the threads.
    runs, deadline = 0, time.monotonic() + _ENOUGH_SECONDS
    while runs < _FEWEST_RUNS or (runs < _MOST_RUNS and time.monotonic() < deadline):
        run(steps)
        runs += 1
    kernels = [_described(step, devices) for step in steps]
    return Profile(kernels, runs, get_num_threads(), measure_peaks(get_num_threads()))


def _one_by_one(action: Action) -> Iterator[Action]:
    if not isinstance(action, Launches):
        yield action
        return
    for number, summary in zip(action.numbers, action.summaries, strict=True):
        yield Launches(action.where, range(number, number + 1), [summary])


class _Timed:
    def __init__(self, action: Action) -> None:
        self.action = action
        self.times: list[float] = []

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        start = time.perf_counter()
        self.action.perform(workspaces, objects)
        for workspace in workspaces:
            workspace.queue.sync()
        self.times.append(time.perf_counter() - start)


def _described(step: _Timed, devices: Sequence[Device]) -> KernelProfile:
    seconds = max(statistics.median(step.times[1:]), _SHORTEST)
    match step.action:
        case Launches(where, _, [kernel]):
            calls = _most_telling_first(operator_calls(kernel.function))
            name = " ".join(dict.fromkeys(str(call.op) for call in calls))
            work = costs.operations(kernel), costs.traffic(kernel)
            return KernelProfile(name, _layers(calls), devices[where], seconds, *work)
        case Copy((source, _), (target, _), nbytes):
            name = f"copy from {devices[source]}"
            return KernelProfile(name, (), devices[target], seconds, 0, evaluate(nbytes, {}))
    assert isinstance(step.action, HostAction)
    call = step.action.step.call
    return KernelProfile(str(call.op), _layers([call]), cpu(), seconds, 0, 0)


def _most_telling_first(calls: Sequence[Call]) -> list[Call]:
    """The anchor, then arithmetic, and then what only moves elements."""
    kinds = {call: call.attrs.fusion for call in calls}
    return sorted(calls, key=lambda c: (kinds[c] < Fusion.REDUCTION, kinds[c] == Fusion.INJECTIVE))


def _layers(calls: Sequence[Call]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(call.span) for call in calls if call.span))
