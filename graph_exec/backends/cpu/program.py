"""A plan as native code, and the one call that runs a stretch of it."""

import bisect
import ctypes
import itertools
from collections.abc import Sequence
from typing import cast

import attrs

from relay_lite.errors import ArgumentError, OutOfRangeError
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.kernel import NativeKernel, compile_kernel, kernel_source
from relay_lite.graph_exec.backends.cpu.memory import address_of
from relay_lite.graph_exec.backends.cpu.phases import PhaseTable
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.cpu.processor import processor_for
from relay_lite.graph_exec.backends.interface import Code, Program, Workspace
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Machine
from relay_lite.graph_exec.plan.placement import FIRST_INPUT, Plan, Sizes
from relay_lite.runtime.devices import Queue
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.target import Target

_TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)


class CpuCode(Code):
    @staticmethod
    def machine(target: Target) -> Machine:
        if (setting := target.attrs.get("fast-convolution", "on")) not in ("on", "off"):
            raise ArgumentError(f"-fast-convolution is on or off, not {setting!r}")
        return attrs.evolve(processor_for(target).machine, fast_convolution=setting == "on")

    @staticmethod
    def prepare(source: KernelSource, target: Target) -> NativeKernel:
        return compile_kernel(source, processor_for(target))

    def __init__(self, plan: Plan, target: Target) -> None:
        super().__init__(plan, target)
        self._processor = processor_for(target)

    def listing(self, is_assembly: bool) -> str:
        sources = enumerate(dict.fromkeys(launch.source for launch in self.plan.launches))
        texts = (kernel_source(source.lowered(), f"k{number}") for number, source in sources)
        return "\n".join(jit.listing(text, self._processor, is_assembly) for text in texts)

    def load(self, queue: Queue) -> Program:
        return NativeProgram(self, queue)


class NativeProgram(Program):
    def __init__(self, code: CpuCode, queue: Queue) -> None:
        super().__init__(code.plan, queue)
        counts = [len(launch.kernel.phases) for launch in code.plan.launches]
        self.first_phases = [0, *itertools.accumulate(counts)]
        launches = code.plan.launches
        self.phases = PhaseTable([(cast(NativeKernel, x.kernel), x.addresses) for x in launches])

    def workspace(self) -> Workspace:
        return _Workspace(self)

    def error(self, phase: int, status: int, sizes: Sizes) -> OutOfRangeError:
        return OutOfRangeError(
            self.failures[bisect.bisect(self.first_phases, phase) - 1][status - 1](sizes)
        )

    def run_part(self, phase: int, buffers: Sequence[Array], begin: int, end: int) -> None:
        """For checking: some iterations of one phase, on this thread and on any memory."""
        words = (ctypes.c_int64 * (1 + len(buffers)))(0, *(b.ctypes.data for b in buffers))
        places = (ctypes.c_int64 * (2 * len(buffers)))()
        places[::2] = list(range(len(buffers)))
        task = _TASK(int(self.phases.rows["task"][phase]))
        task(ctypes.addressof(words) + 8, places, None, begin, end)
        if words[0]:
            raise self.error(phase, words[0], {})


class _Workspace(Workspace):
    def __init__(self, program: NativeProgram) -> None:
        super().__init__(program)
        self._program = program
        self._words = (ctypes.c_void_p * (1 + program.slots))()  # The status comes first.
        self.addresses = (ctypes.c_void_p * program.slots).from_buffer(self._words, 8)
        self.addresses[:FIRST_INPUT] = list(map(address_of, self.table))

    def start(self, tensors: Sequence[Array], sizes: Sizes) -> None:
        super().start(tensors, sizes)
        self.addresses[FIRST_INPUT:] = list(map(address_of, self.table[FIRST_INPUT:]))

    def run(self, launches: range) -> None:
        program, pool = self._program, current_pool()
        first, stop = program.first_phases[launches.start], program.first_phases[launches.stop]
        status = pool.run(program.phases.address(first), stop - first, pool.address, self.addresses)
        if status:
            phase, failure = divmod(status, 2**32)
            raise program.error(first + phase, failure, self.sizes)
