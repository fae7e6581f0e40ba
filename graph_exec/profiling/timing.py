"""Timing the steps of a run one by one."""

import copy
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.compiler import compile_source
from relay_lite.graph_exec.executable.actions import Action, CopyAction, Launches, Place, Summary
from relay_lite.graph_exec.executable.compiled import CompiledGraph, CompiledModule
from relay_lite.graph_exec.executable.executable import Executable
from relay_lite.graph_exec.executable.external import ExternalCall
from relay_lite.graph_exec.executable.graph import LoadedGraph
from relay_lite.graph_exec.executable.results import Objects
from relay_lite.graph_exec.profiling.peaks import measure_peaks
from relay_lite.graph_exec.profiling.report import KernelProfile, Profile
from relay_lite.ir.dims import Size, evaluate
from relay_lite.runtime.devices import Device, DevicesLike, cpu

_FEWEST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 5, 200, 1.0
_SHORTEST = 1e-9  # A coarse clock may see no time pass.


class TimedStep(Action):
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

        def total(amount: Size) -> int:
            return sum(evaluate(amount, dict(s)) * times for s, times in self._sizes.items())

        match self._action:
            case Launches(where, _, [told]):
                device = self._devices[where]
            case CopyAction(_, Place(where, _, nbytes)):
                told, device = Summary("device_copy", (), nbytes=nbytes), self._devices[where]
            case ExternalCall(call):
                told, device = Summary(str(call.op), (str(call.span),) * bool(call.span)), cpu()
        return KernelProfile(
            told.name,
            told.layers,
            device,
            self._sizes.total(),
            max(statistics.median(self._seconds[1:]), _SHORTEST),
            total(told.flops),
            total(told.nbytes),
        )


class TimedExecutable(Executable):
    """An executable whose graphs time their steps. Any control flow is in bytecode mode."""

    def __init__(
        self, compiled: CompiledModule, device: DevicesLike, loaded: Iterable[LoadedGraph] = ()
    ) -> None:
        """It shares the code and the weights of any graphs that are `loaded` already."""
        self._loaded = {graph.compiled: graph for graph in loaded}
        self.steps: list[list[TimedStep]] = []
        """The steps of each graph."""
        super().__init__(compiled, device)

    def _load(self, graph: CompiledGraph, assignment: Mapping[Device, Device]) -> LoadedGraph:
        timed = copy.copy(self._loaded.get(graph) or super()._load(graph, assignment))
        actions = (step for action in timed.actions for step in _one_by_one(action))
        self.steps.append([TimedStep(action, timed.devices) for action in actions])
        timed.actions = [*self.steps[-1]]
        return timed

    def measure(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Profile:
        """Steps are timed within whole runs, so that the caches are as they are in real use."""
        steps = [step for own in self.steps for step in own]
        runs, deadline = -1, time.monotonic() + _ENOUGH_SECONDS
        while runs < _FEWEST_RUNS or (runs < _MOST_RUNS and time.monotonic() < deadline):
            for step in steps:
                step.start_run()
            self(*args, **kwargs)
            runs += 1
        kernels = [kernel for kernel in map(TimedStep.summary, steps) if kernel.launches]
        threads = current_pool().threads
        return Profile(kernels, runs, threads, measure_peaks(threads))


def profile(executable: Executable, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Profile:
    """Native control flow cannot be timed step by step, but bytecode mode has the same kernels."""
    compiled = executable.compiled
    if executable.exec_mode == "compiled":
        compiled = compile_source(attrs.evolve(compiled.source, exec_mode="bytecode"))
    return TimedExecutable(compiled, executable._given, executable.graphs).measure(args, kwargs)


def _one_by_one(action: Action) -> Iterator[Action]:
    if not isinstance(action, Launches):
        yield action
        return
    for number, summary in zip(action.numbers, action.summaries, strict=True):
        yield Launches(action.where, range(number, number + 1), [summary])
