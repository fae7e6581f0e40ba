"""A graph of kernels, compiled for its devices but not yet on them."""

import functools
import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from relay_lite._walk import collector_paused
from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.interface import Code
from relay_lite.graph_exec.plan.placement import plan_schedule
from relay_lite.graph_exec.plan.schedule import schedule_steps
from relay_lite.ir.expr import Function
from relay_lite.runtime.devices import CPU, CUDA, OPENCL, Device, queue_of
from relay_lite.runtime.target import Target, Targets

_BACK_ENDS = {
    CPU: "cpu.program.CpuCode",
    CUDA: "cuda.code.CudaCode",
    OPENCL: "opencl.code.OpenCLCode",
}


def back_end(target: Target) -> type[Code]:
    """Raises if the target's options are wrong."""
    module, _, name = _BACK_ENDS[target._device_type].rpartition(".")
    found: type[Code] = getattr(importlib.import_module(f"{__package__}.backends.{module}"), name)
    found.machine(target)
    return found


class Library:
    @collector_paused()
    def __init__(
        self,
        main: Function,
        targets: Targets,
        default: Device,
        symbols: tuple[str, ...] = (),
        pyfuncs: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        """`main` has been through the pipeline. What it does not place runs on `default`. Its
        shapes may mention `symbols`, whose sizes a run is then given."""
        self.main, self.targets, self.default = main, targets, default
        self.pyfuncs = pyfuncs
        self.schedule = schedule_steps(main, default, symbols)
        self.code: dict[Device, Code] = {}
        for device in self.schedule.devices:
            generate = back_end(target := targets[device])
            prepare = functools.partial(generate.prepare, target=target)
            plan = plan_schedule(self.schedule, device, generate.machine(target), prepare)
            self.code[device] = generate(plan, target)

    def assign(self, given: Sequence[Device]) -> dict[Device, Device]:
        return assign(self.code, self.targets, given)


def assign(
    used: Collection[Device], targets: Targets, given: Sequence[Device]
) -> dict[Device, Device]:
    """The real device for each of the program's. It is that very one, but for a program that
    has only device 0 of a type, which runs on the first of that type that is given."""
    for device in given:
        if device.device_type not in targets.by_type:
            raise ArgumentError(f"{device} was given, but the target is {targets}")
        if not device.is_host:
            queue_of(device)
    chosen = {device: device for device in used}
    for kind in {device.device_type for device in given}:
        own = [device for device in used if device.device_type == kind]
        if own == [Device(kind)] and Device(kind) not in given:
            chosen[own[0]] = next(device for device in given if device.device_type == kind)
    # The CPU need not be listed, so long as something that is listed has work.
    is_used = any(device.is_host or device in chosen.values() for device in given)
    for device in chosen.values():
        if given and device not in given and not (device.is_host and is_used):
            problem = f"a part of the program is on {device}"
            raise ArgumentError(f"{problem}, which is not among {list(given)}")
    return chosen
