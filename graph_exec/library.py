"""A static program, compiled for its devices but not yet on them."""

import importlib
from collections.abc import Sequence

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.interface import Code
from relay_lite.graph_exec.plan.placement import plan_schedule
from relay_lite.graph_exec.plan.schedule import schedule_steps
from relay_lite.ir.expr import Function
from relay_lite.runtime.devices import CPU, CUDA, OPENCL, Device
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
    def __init__(self, main: Function, targets: Targets, default: Device) -> None:
        """`main` has been through the pipeline. What it does not place runs on `default`."""
        self.main, self.default = main, default
        self.schedule = schedule_steps(main, default)
        self.code: dict[Device, Code] = {}
        for device in self.schedule.devices:
            generate = back_end(target := targets[device])
            plan = plan_schedule(self.schedule, device, generate.machine(target))
            self.code[device] = generate(plan, target)

    def assign(self, given: Sequence[Device]) -> dict[Device, Device]:
        """The real device for each of the program's. It is that very one, unless the program has
        only one of a type and another of that type is given."""
        chosen = {}
        for device in self.code:
            offered = [other for other in given if other.device_type == device.device_type]
            alike = [other for other in self.code if other.device_type == device.device_type]
            chosen[device] = (
                device if device in offered or len(alike) > 1 or not offered else offered[0]
            )
            if given and chosen[device] not in given and not device.is_host:
                raise ArgumentError(
                    f"a part of the program is on {device}, which is not among {list(given)}"
                )
        return chosen
