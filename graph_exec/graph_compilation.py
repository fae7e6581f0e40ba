"""Compiling a graph of kernels for its devices."""

import importlib
import itertools
from collections.abc import Iterator

import attrs

from relay_lite._walk import collector_paused
from relay_lite.graph_exec.backends.generation import Generator
from relay_lite.graph_exec.costs import summary_of
from relay_lite.graph_exec.executable.actions import Action, CopyAction, Launches
from relay_lite.graph_exec.executable.compiled import GraphImage
from relay_lite.graph_exec.executable.host_calls import HostAction
from relay_lite.graph_exec.plan.placement import plan_schedule
from relay_lite.graph_exec.plan.schedule import Step, Transfer, schedule_steps
from relay_lite.ir.analysis import free_vars
from relay_lite.ir.expr import Function
from relay_lite.ops.declaration import detached
from relay_lite.runtime.devices import CPU, CUDA, OPENCL, Device
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.target import Target, Targets

_GENERATORS = {
    CPU: "cpu.code.CpuGenerator",
    CUDA: "cuda.code.CudaGenerator",
    OPENCL: "opencl.code.OpenCLGenerator",
}


def generator_for(target: Target) -> Generator:
    """Raises if the target's options are wrong."""
    module, _, name = _GENERATORS[target._device_type].rpartition(".")
    found: Generator = getattr(importlib.import_module(f"{__package__}.backends.{module}"), name)(
        target
    )
    return found


class GraphCompilation:
    """All that the compiler knows of a graph. Only its `image` is needed to run it."""

    @in_default_mode
    @collector_paused()
    def __init__(
        self, main: Function, targets: Targets, default: Device, symbols: tuple[str, ...] = ()
    ) -> None:
        """`main` has been through the pipeline. What it does not place runs on `default`. Its
        shapes may mention `symbols`, whose sizes a run is then given."""
        self.main, self.schedule = main, schedule_steps(main, default, symbols)
        self.generators = {d: generator_for(targets[d]) for d in self.schedule.devices}
        self.plans = {
            device: plan_schedule(self.schedule, device, generator.machine, generator.prepare)
            for device, generator in self.generators.items()
        }

    @in_default_mode
    def listing(self, device: Device, is_assembly: bool) -> str:
        return self.generators[device].listing(self.plans[device], is_assembly)

    @in_default_mode
    @collector_paused()
    def image(self) -> GraphImage:
        params, schedule, used = self.main.params, self.schedule, set(free_vars(self.main.body))
        position = {storage: n for n, storage in enumerate(schedule.inputs + schedule.outputs)}
        return GraphImage(
            [param.name_hint for param in params],
            [param.checked_type for param in params],
            frozenset(n for n, param in enumerate(params) if param in used),
            self.main.body.checked_type,
            not schedule.symbols,
            [storage.device for storage in schedule.inputs],
            [storage.device for storage in schedule.outputs],
            schedule.object_inputs,
            schedule.object_outputs,
            {device: self.generators[device].code(plan) for device, plan in self.plans.items()},
            [[position[storage] for storage in plan.given] for plan in self.plans.values()],
            list(self._actions()),
        )

    def _actions(self) -> Iterator[Action]:
        position = {device: number for number, device in enumerate(self.plans)}
        launched = dict.fromkeys(self.plans, 0)
        for device, steps in itertools.groupby(
            self.schedule.steps, lambda step: step.result.device if isinstance(step, Step) else None
        ):
            if device is not None:
                first = launched[device]
                launched[device] += len(list(steps))
                summaries = map(summary_of, self.plans[device].launches[first : launched[device]])
                yield Launches(position[device], range(first, launched[device]), list(summaries))
                continue
            for step in steps:
                assert not isinstance(step, Step)
                places = {
                    each: (position[each.device], self.plans[each.device].addresses[each])
                    for each in step.storages
                }
                if isinstance(step, Transfer):
                    yield CopyAction(places[step.source], places[step.result], step.result.nbytes)
                else:
                    yield HostAction(attrs.evolve(step, call=detached(step.call)), places)
