"""The one place where a machine's schedules are chosen."""

from relay_lite.graph_exec.kernels.cpu.schedules import CpuSchedules
from relay_lite.graph_exec.kernels.gpu.schedules import GpuSchedules
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.runtime.machine import Machine

_SCHEDULES: dict[str, type[KernelBuilder]] = {"cpu": CpuSchedules, "gpu": GpuSchedules}


def builder_for(machine: Machine, symbols: tuple[str, ...]) -> KernelBuilder:
    """A builder for one kernel, whose runs are given the sizes of these named dimensions."""
    return _SCHEDULES[machine.kind](machine, symbols)
