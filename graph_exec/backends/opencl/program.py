"""OpenCL kernels on a device."""

import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_lite.errors import DeviceError
from relay_lite.graph_exec.backends.interface import QueuedProgram, QueuedWorkspace
from relay_lite.graph_exec.backends.opencl.driver import OpenCLQueue, api
from relay_lite.graph_exec.backends.opencl.emit import OFFSET_UNIT
from relay_lite.graph_exec.loops.program import Phase
from relay_lite.graph_exec.plan.placement import Address, Plan, Sizes
from relay_lite.ir.dims import evaluate
from relay_lite.runtime.devices import Queue


class OpenCLProgram(QueuedProgram):
    queue: OpenCLQueue

    def __init__(
        self,
        plan: Plan,
        queue: Queue,
        source: str,
        names: Mapping[Phase, str],
        sources: Mapping[Phase, str],
    ) -> None:
        assert isinstance(queue, OpenCLQueue)
        cl, hardware = api(), queue.hardware
        for launch in () if hardware.double_fp_config else plan.launches:
            if any(re.search(r"double\b", sources[phase]) for phase in launch.kernel.phases):
                raise DeviceError(f"{queue.device} has no float64, in which {launch.name} computes")
        super().__init__(plan, queue)
        # Without the option, OpenCL allows a quotient or a root to be off by 3 ULP.
        can_round = hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(can_round)
        with queue.checked("compile the kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            built = cl.Program(queue.context, source).build(options) if names else None
            kernels = {phase: cl.Kernel(built, name) for phase, name in names.items()}
            for phase, kernel in kernels.items():
                most = kernel.get_work_group_info(
                    cl.kernel_work_group_info.WORK_GROUP_SIZE, hardware
                )
                if most < phase.workers:
                    advice = f"use the target 'opencl -max_num_threads={most}'"
                    raise DeviceError(
                        f"{queue.device} cannot run groups of {phase.workers}; {advice}"
                    )
        self.phases = [
            [(kernels[p], p.extent, p.workers) for p in launch.kernel.phases]
            for launch in plan.launches
        ]
        self._queueing = threading.Lock()
        """A kernel holds its arguments between their being set and its being queued."""

    def workspace(self) -> QueuedWorkspace:
        return _Workspace(self)

    def launch(
        self, number: int, table: Sequence[Any], addresses: Sequence[Address], sizes: Sizes
    ) -> None:
        arguments = [table[slot] for slot, _ in addresses]
        arguments += [np.uint32(offset // OFFSET_UNIT) for _, offset in addresses]
        with self._queueing, self.queue.checked("run a kernel"):
            for kernel, extent, workers in self.phases[number]:
                if groups := evaluate(extent, sizes):
                    for position, argument in enumerate(arguments):
                        kernel.set_arg(position, argument)
                    shape = (groups * workers,), (workers,)
                    api().enqueue_nd_range_kernel(self.queue.commands, kernel, *shape)


class _Workspace(QueuedWorkspace):
    def __init__(self, program: OpenCLProgram) -> None:
        super().__init__(program)
        self._program = program

    def run(self, launches: range) -> None:
        program = self._program
        for number in launches:
            program.launch(number, self.table, program.addresses[number], self.sizes)
        program.queue.submit()
