"""Timing the steps of a run one by one."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from relay_lite.graph_exec.actions import Action, Copy, Launches
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.host_calls import HostAction, Objects
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.plan.placement import Sizes
from relay_lite.graph_exec.profiling import costs
from relay_lite.graph_exec.profiling.peaks import measure_peaks
from relay_lite.graph_exec.profiling.report import KernelProfile, Profile
from relay_lite.ir.dims import evaluate
from relay_lite.ir.expr import Call, Function
from relay_lite.ops.declaration import Fusion
from relay_lite.runtime.devices import Device, cpu

_FEWEST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 5, 200, 1.0
_SHORTEST = 1e-9  # A coarse clock may see no time pass.


class TimedStep:
    """An action of one kernel, copy or call of Python, which notes how long it takes."""

    def __init__(self, action: Action, devices: Sequence[Device]) -> None:
        self._action, self._devices = action, devices
        self._seconds: list[float] = []
        self._sizes: Counter[tuple[tuple[str, int], ...]] = Counter()

    def start_run(self) -> None:
        self._seconds.append(0)
        self._sizes.clear()

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        start = time.perf_counter()
        self._action.perform(workspaces, objects)
        for workspace in workspaces:
            workspace.queue.sync()
        self._seconds[-1] += time.perf_counter() - start
        self._sizes[tuple(workspaces[0].sizes.items() if workspaces else ())] += 1

    def summary(self) -> KernelProfile:
        """The first run is left out: it touches the memory and wakes the threads."""

        def total(amount: Callable[[Sizes], int]) -> int:
            return sum(amount(dict(sizes)) * times for sizes, times in self._sizes.items())

        flops, nbytes, calls = 0, 0, list[Call]()
        match self._action:
            case Launches(where, _, [kernel]):
                calls, device = _most_telling_first(kernel.function), self._devices[where]
                flops = total(lambda sizes: costs.operations(kernel, sizes))
                nbytes = total(lambda sizes: costs.traffic(kernel, sizes))
            case Copy(_, (where, _), size):
                device, nbytes = self._devices[where], total(lambda sizes: evaluate(size, sizes))
            case HostAction(step=step):
                calls, device = [step.call], cpu()
        return KernelProfile(
            " ".join(dict.fromkeys(str(call.op) for call in calls)) or "device_copy",
            tuple(dict.fromkeys(str(call.span) for call in calls if call.span)),
            device,
            self._sizes.total(),
            max(statistics.median(self._seconds[1:]), _SHORTEST),
            flops,
            nbytes,
        )


def timed_steps(actions: Sequence[Action], devices: Sequence[Device]) -> list[TimedStep]:
    return [TimedStep(step, devices) for action in actions for step in _one_by_one(action)]


def profile(run: Callable[[], object], steps: Sequence[TimedStep]) -> Profile:
    """`run` does a whole run through `steps`, so that the caches are as in real use."""
    runs, deadline = -1, time.monotonic() + _ENOUGH_SECONDS
    while runs < _FEWEST_RUNS or (runs < _MOST_RUNS and time.monotonic() < deadline):
        for step in steps:
            step.start_run()
        run()
        runs += 1
    kernels = [kernel for kernel in map(TimedStep.summary, steps) if kernel.launches]
    threads = current_pool().threads
    return Profile(kernels, runs, threads, measure_peaks(threads))


def _one_by_one(action: Action) -> Iterator[Action]:
    if not isinstance(action, Launches):
        yield action
        return
    for number, summary in zip(action.numbers, action.summaries, strict=True):
        yield Launches(action.where, range(number, number + 1), [summary])


def _most_telling_first(function: Function) -> list[Call]:
    """The anchors, then arithmetic, and then what only moves elements."""
    kinds = {call: call.attrs.fusion for call in operator_calls(function)}
    return sorted(kinds, key=lambda c: (kinds[c] < Fusion.REDUCTION, kinds[c] == Fusion.INJECTIVE))
