"""What a back end provides: code for a plan, that code on a device, and the state of one run."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.errors import ArgumentError, OutOfRangeError
from relay_lite.graph_exec.backends.weights import load_weights
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.loops.program import Kernel, Machine
from relay_lite.graph_exec.plan.placement import FIRST_INPUT, Address, Plan, Sizes
from relay_lite.ir.dims import evaluate
from relay_lite.runtime.devices import Queue
from relay_lite.runtime.target import Target

STATUS_BYTES = 8


class Code(abc.ABC):
    """One device's kernels. Making it needs no device."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan = plan

    @staticmethod
    @abc.abstractmethod
    def machine(target: Target) -> Machine:
        """What to schedule for. Raises if the target's options are wrong."""

    @staticmethod
    def prepare(source: KernelSource, target: Target) -> Kernel:
        """One kernel, as far compiled as it can be by itself."""
        return source.lowered()

    @abc.abstractmethod
    def listing(self, is_assembly: bool) -> str: ...

    @abc.abstractmethod
    def load(self, queue: Queue) -> "Program": ...


class Program(abc.ABC):
    """Code and weights on a device. All runs share it."""

    def __init__(self, plan: Plan, queue: Queue) -> None:
        self.queue, self.arena_bytes = queue, plan.arena.nbytes
        self.slots, self.symbols, self.bins = plan.slots, plan.symbols, plan.bins
        self.failures = [launch.failures for launch in plan.launches]
        self.weights = load_weights(plan, queue)

    @abc.abstractmethod
    def workspace(self) -> "Workspace": ...


class Workspace(abc.ABC):
    """What one run at a time needs for itself."""

    def __init__(self, program: Program) -> None:
        self.queue = program.queue
        self.table = [self.queue.allocate(program.arena_bytes, "the arena"), program.weights]
        """The memory that each address's slot stands for."""
        self.sizes: Sizes = {}
        self._symbols, self._bins = program.symbols, program.bins
        self._room = [-1] * (len(self._bins) + 1) if self._symbols else []
        self._sized: list[Any] = [None] * len(self._room)

    def start(self, tensors: Sequence[Any], sizes: Sizes) -> None:
        """Takes the memory of the device's inputs and outputs."""
        if sizes != self.sizes:
            self._resize(sizes)
        self.table[FIRST_INPUT:] = *tensors, *self._sized

    def _resize(self, sizes: Sizes) -> None:
        numbers = np.array([sizes[name] for name in self._symbols], np.int64)
        for slot, size in enumerate([numbers.nbytes, *self._bins]):
            if (nbytes := evaluate(size, sizes)) > self._room[slot]:
                self._sized[slot] = self.queue.allocate(nbytes, "an intermediate tensor")
                self._room[slot] = nbytes
        self.queue.write(self._sized[0], 0, numbers)
        self.sizes = sizes

    @abc.abstractmethod
    def run(self, launches: range) -> None:
        """An accelerator only queues them."""

    def finish(self) -> None:
        """Lets go of the tensors, and raises the error of the first kernel that had one."""
        del self.table[FIRST_INPUT:]
        self.raise_any_failure()

    def raise_any_failure(self) -> None:  # noqa: B027
        """Of the kernels that have only been queued so far."""


class QueuedProgram(Program):
    """On an accelerator, the host is not there to see a kernel fail. So each launch that can fail
    has a word to report in, and one more address, which names that word."""

    def __init__(self, plan: Plan, queue: Queue) -> None:
        super().__init__(plan, queue)
        status = plan.slots
        self.addresses: list[list[Address]] = [
            [*launch.addresses, (status, number * STATUS_BYTES)]
            for number, launch in enumerate(plan.launches)
        ]

    @abc.abstractmethod
    def launch(
        self, number: int, table: Sequence[Any], addresses: Sequence[Address], sizes: Sizes
    ) -> None:
        """Queues one kernel."""

    def run_alone(self, number: int, places: Sequence[tuple[Any, int]]) -> None:
        """For checking: one kernel, on any memory and offsets."""
        status = self.queue.allocate(STATUS_BYTES, "a kernel's status")
        self.queue.write(status, 0, reported := np.zeros(1, np.int64))
        memories, offsets = zip(*places, (status, 0), strict=True)
        self.launch(number, memories, list(enumerate(offsets)), {})
        self.queue.read(status, 0, reported)
        if reported[0]:
            raise OutOfRangeError(self.failures[number][reported[0] - 1]({}))


class QueuedWorkspace(Workspace):
    def __init__(self, program: QueuedProgram) -> None:
        super().__init__(program)
        self._failures = program.failures if any(program.failures) else []
        self._status = self.queue.allocate(len(program.failures) * STATUS_BYTES, "a run's status")

    def start(self, tensors: Sequence[Any], sizes: Sizes) -> None:
        super().start(tensors, sizes)
        self.table.append(self._status)
        self.queue.write(self._status, 0, np.zeros(len(self._failures), np.int64))

    def raise_any_failure(self) -> None:
        """It waits for the device only if there is a kernel that can fail."""
        if self._failures:
            self.queue.read(self._status, 0, reported := np.empty(len(self._failures), np.int64))
            for launch in np.flatnonzero(reported)[:1]:
                raise OutOfRangeError(self._failures[launch][reported[launch] - 1](self.sizes))


def gpu_machine(target: Target) -> Machine:
    most = target.attrs.get("max_num_threads", "256")
    if not most.isdecimal() or not int(most):
        raise ArgumentError(f"-max_num_threads is a whole number from 1, not {most!r}")
    return Machine.gpu(min(1 << int(most).bit_length() - 1, 256))
