"""OpenCL kernels on a device."""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.errors import DeviceError
from relay_lite.graph_exec.backends.interface import QueuedProgram, QueuedWorkspace
from relay_lite.graph_exec.backends.opencl.code import OpenCLCode
from relay_lite.graph_exec.backends.opencl.driver import OpenCLQueue, api
from relay_lite.graph_exec.backends.opencl.emit import OFFSET_UNIT
from relay_lite.graph_exec.plan.layout import Address, Sizes
from relay_lite.ir.dims import evaluate
from relay_lite.runtime.devices import Queue


class OpenCLProgram(QueuedProgram):
    queue: OpenCLQueue

    def __init__(self, code: OpenCLCode, queue: Queue) -> None:
        assert isinstance(queue, OpenCLQueue)
        cl, hardware = api(), queue.hardware
        if (user := code.user_of_float64) and not hardware.double_fp_config:
            raise DeviceError(f"{queue.device} has no float64, in which {user} computes")
        super().__init__(code, queue)
        sizes = {name: workers for grids in code.grids for name, _, workers in grids}
        # Without the option, OpenCL allows a quotient or a root to be off by 3 ULP.
        can_round = hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(can_round)
        with queue.checked("compile the kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            built = cl.Program(queue.context, code.source).build(options) if sizes else None
            kernels = {name: cl.Kernel(built, name) for name in sizes}
            for name, kernel in kernels.items():
                most = kernel.get_work_group_info(
                    cl.kernel_work_group_info.WORK_GROUP_SIZE, hardware
                )
                if most < sizes[name]:
                    advice = f"use the target 'opencl -max_num_threads={most}'"
                    raise DeviceError(
                        f"{queue.device} cannot run groups of {sizes[name]}; {advice}"
                    )
        self.phases = [[(kernels[f], n, size) for f, n, size in own] for own in code.grids]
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
