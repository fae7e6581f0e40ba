"""Lowering each step of a schedule, and giving each of its buffers an address."""

from collections.abc import Callable, Hashable, Sequence

import attrs

from relay_lite._progress import tracked
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.packing import Packing
from relay_lite.graph_exec.loops.program import Buffer, Kernel, MemorySpace
from relay_lite.graph_exec.plan.arena import Arena, Lifetime, aligned, plan_arena, plan_bins
from relay_lite.graph_exec.plan.layout import (
    ARENA,
    FIRST_INPUT,
    WEIGHTS,
    Address,
    FailureMessage,
    MemoryLayout,
)
from relay_lite.graph_exec.plan.schedule import Schedule, Step, Storage
from relay_lite.ir.dims import Size, evaluate
from relay_lite.ir.expr import tensor_type
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.machine import Machine


@attrs.frozen(eq=False)
class Launch:
    step: Step
    source: KernelSource
    kernel: Kernel
    """In the form that its back end prepares."""
    storages: list[Storage]
    addresses: list[Address]
    """Like `storages`, one for each of the kernel's buffers."""

    @property
    def name(self) -> str:
        names = dict.fromkeys(str(call.op) for call in operator_calls(self.step.function))
        return f"the kernel of {', '.join(names)}"

    @property
    def failures(self) -> list[FailureMessage]:
        """Equal kernels are shared, but these name this step's own operators."""
        calls = operator_calls(self.step.function) if self.kernel.failures else []
        origins = ((calls[failure.origin], failure) for failure in self.kernel.failures)
        return [
            FailureMessage(f"{call.op}: {f.template}", f.size, call.span) for call, f in origins
        ]


@attrs.frozen(eq=False)
class Weight:
    offset: int
    constant: Array
    pack: Packing


@attrs.frozen(eq=False)
class Plan:
    """One device's share of a schedule."""

    launches: list[Launch]
    given: list[Storage]
    """Its inputs and outputs, as they stand in its table."""
    addresses: dict[Storage, Address]
    arena: Arena
    weights: list[Weight]
    weight_bytes: int
    symbols: tuple[str, ...]
    bins: list[Size]
    """The bytes of each block for the intermediates that the arena cannot hold: `plan_bins`."""

    @property
    def slots(self) -> int:
        return FIRST_INPUT + len(self.given) + bool(self.symbols) + len(self.bins)

    @property
    def layout(self) -> MemoryLayout:
        return MemoryLayout(
            self.arena.nbytes,
            self.arena.peak_live_bytes,
            self.slots,
            self.symbols,
            self.bins,
            [launch.addresses for launch in self.launches],
            [launch.failures for launch in self.launches],
        )


class _Planner:
    def __init__(self, tensors: Sequence[Storage]) -> None:
        given = enumerate(tensors, FIRST_INPUT)
        self.addresses: dict[Storage, Address] = {storage: (slot, 0) for slot, storage in given}
        self.lifetimes: dict[Storage, tuple[int, int]] = {}
        self.sizes_slot = FIRST_INPUT + len(tensors)
        self.weights: list[Weight] = []
        self.weight_bytes = 0
        self.constants: dict[Hashable, Storage] = {}

    def storage(self, buffer: Buffer, step: Step, time: int) -> Storage:
        if buffer.space in (MemorySpace.SCRATCH, MemorySpace.THREAD_LOCAL):
            storage = Storage(buffer.nbytes, step.result.device)
        elif buffer.space is MemorySpace.SIZES:
            storage = Storage(buffer.nbytes, step.result.device)
            self.addresses[storage] = self.sizes_slot, 0
        else:
            storage = (
                step.result
                if buffer.space is MemorySpace.RESULT
                else step.arguments[buffer.position]
            )
        if storage.constant is not None:
            return self.weight(buffer, storage, step)
        return self.used(storage, time)

    def used(self, storage: Storage, time: int) -> Storage:
        if storage not in self.addresses:
            self.lifetimes[storage] = self.lifetimes.get(storage, (time,))[0], time
        return storage

    def weight(self, buffer: Buffer, source: Storage, step: Step) -> Storage:
        """A constant as one kernel needs it. Each form of it is stored once."""
        assert source.constant is not None
        shape = tensor_type(step.function.params[buffer.position]).concrete_shape
        if (form := (source, buffer.pack and (shape, buffer.pack))) not in self.constants:
            storage = self.constants[form] = Storage(buffer.nbytes, source.device)
            self.addresses[storage] = WEIGHTS, self.weight_bytes
            constant = source.constant.reshape(shape)
            self.weights.append(Weight(self.weight_bytes, constant, buffer.pack or Packing()))
            self.weight_bytes += aligned(evaluate(buffer.nbytes, {}))
        return self.constants[form]


def plan_schedule(
    schedule: Schedule,
    device: Device,
    machine: Machine,
    prepare: Callable[[KernelSource], Kernel] = KernelSource.lowered,
) -> Plan:
    given = [storage for storage in schedule.inputs + schedule.outputs if storage.device == device]
    planner = _Planner(given)
    kernels: dict[str, tuple[KernelSource, Kernel]] = {}
    lowered: list[tuple[Step, KernelSource, Kernel, list[Storage]]] = []
    for time, step in enumerate(tracked(schedule.steps, "compiling kernels")):
        if not isinstance(step, Step):
            for storage in step.storages:
                if storage.device == device:
                    planner.used(storage, time)
        elif step.result.device == device:
            constants = (n for n, arg in enumerate(step.arguments) if arg.constant is not None)
            source = KernelSource(step.function, tuple(constants), machine, schedule.symbols)
            if source.identity not in kernels:
                kernels[source.identity] = source, prepare(source)
            source, kernel = kernels[source.identity]
            storages = [planner.storage(buffer, step, time) for buffer in kernel.buffers]
            lowered.append((step, source, kernel, storages))
    lifetimes = planner.lifetimes.items()
    fixed = {s: Lifetime(s.nbytes, *steps) for s, steps in lifetimes if isinstance(s.nbytes, int)}
    varying = {s: (s.nbytes, *steps) for s, steps in lifetimes if s not in fixed}
    arena, (numbers, bins) = plan_arena(list(fixed.values())), plan_bins(list(varying.values()))
    for storage, offset in zip(fixed, arena.offsets, strict=True):
        planner.addresses[storage] = ARENA, offset
    for storage, number in zip(varying, numbers, strict=True):
        planner.addresses[storage] = planner.sizes_slot + 1 + number, 0
    launches = [
        Launch(step, source, kernel, used, [planner.addresses[s] for s in used])
        for step, source, kernel, used in lowered
    ]
    return Plan(
        launches,
        given,
        planner.addresses,
        arena,
        planner.weights,
        planner.weight_bytes,
        schedule.symbols,
        bins,
    )
