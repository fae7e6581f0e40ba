"""Lowering each step of a schedule, and giving each of its buffers an address."""

from collections.abc import Callable, Hashable
from typing import TypeAlias

import attrs

from relay_lite.graph_exec.kernels import LoweredKernel, lower_kernel
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.program import Buffer, Kernel, Machine, Scope
from relay_lite.graph_exec.plan.arena import Arena, Lifetime, aligned, plan_arena
from relay_lite.graph_exec.plan.schedule import Schedule, Step, Storage
from relay_lite.ir.analysis import nodes
from relay_lite.ir.equality import label
from relay_lite.ir.expr import Function, tensor_type
from relay_lite.ir.span import located
from relay_lite.runtime.dtypes import Array

# A run is given a table of addresses: these two, then one for each input and each output.
ARENA, WEIGHTS, FIRST_INPUT = range(3)

Address: TypeAlias = tuple[int, int]
"""A position in that table, and an offset in bytes."""


@attrs.frozen(eq=False)
class Launch:
    step: Step
    kernel: Kernel
    storages: list[Storage]
    addresses: list[Address]
    """Like `storages`, one for each of the kernel's buffers."""
    failures: list[str]
    """The message for each of the kernel's failures, naming this step's own operators."""


@attrs.frozen(eq=False)
class Weight:
    offset: int
    contents: Callable[[], Array]


@attrs.frozen(eq=False)
class Plan:
    schedule: Schedule
    launches: list[Launch]
    lifetimes: list[Lifetime]
    arena: Arena
    weights: list[Weight]
    weight_bytes: int


def _structure(function: Function) -> Hashable:
    """Equal for functions that need the same kernel."""
    position = {node: index for index, node in enumerate(nodes(function))}
    parts = [
        (type(n), label(n), *(position[c] for c in n.children()))
        for n in position
        if n is not function
    ]
    return tuple(parts), tuple(param.checked_type for param in function.params)


class _Planner:
    def __init__(self, schedule: Schedule, machine: Machine) -> None:
        self.machine = machine
        self.kernels: dict[Hashable, LoweredKernel] = {}
        given = enumerate(schedule.inputs + schedule.outputs, FIRST_INPUT)
        self.addresses: dict[Storage, Address] = {storage: (slot, 0) for slot, storage in given}
        self.lifetimes: dict[Storage, Lifetime] = {}
        self.weights: list[Weight] = []
        self.weight_bytes = 0
        self.constants: dict[Hashable, Storage] = {}

    def lower(self, step: Step) -> LoweredKernel:
        constants = tuple(i for i, arg in enumerate(step.arguments) if arg.constant is not None)
        key = _structure(step.function), constants
        if key not in self.kernels:
            self.kernels[key] = lower_kernel(step.function, set(constants), self.machine)
        return self.kernels[key]

    def storage(self, buffer: Buffer, step: Step, time: int) -> Storage:
        if buffer.scope is Scope.SCRATCH:
            storage = Storage(buffer.nbytes)
        else:
            storage = (
                step.result if buffer.scope is Scope.RESULT else step.arguments[buffer.position]
            )
        if storage.constant is not None:
            return self.weight(buffer, storage, step)
        if storage not in self.addresses:
            so_far = self.lifetimes.get(storage, Lifetime(storage.nbytes, time, time))
            self.lifetimes[storage] = attrs.evolve(so_far, last=time)
        return storage

    def weight(self, buffer: Buffer, source: Storage, step: Step) -> Storage:
        """A constant as one kernel needs it. Each form of it is stored once."""
        if (source, buffer.pack) not in self.constants:
            data, pack = source.constant, buffer.pack
            assert data is not None
            shape = tensor_type(step.function.params[buffer.position]).concrete_shape
            storage = self.constants[source, pack] = Storage(buffer.nbytes)
            self.addresses[storage] = WEIGHTS, self.weight_bytes
            self.weights.append(
                Weight(self.weight_bytes, lambda: pack(data.reshape(shape)) if pack else data)
            )
            self.weight_bytes += aligned(buffer.nbytes)
        return self.constants[source, buffer.pack]


def plan_schedule(schedule: Schedule, machine: Machine) -> Plan:
    planner = _Planner(schedule, machine)
    lowered = [planner.lower(step) for step in schedule.steps]
    storages = [
        [planner.storage(buffer, step, time) for buffer in each.kernel.buffers]
        for time, (step, each) in enumerate(zip(schedule.steps, lowered, strict=True))
    ]
    lifetimes = list(planner.lifetimes.values())
    arena = plan_arena(lifetimes)
    for storage, offset in zip(planner.lifetimes, arena.offsets, strict=True):
        planner.addresses[storage] = ARENA, offset
    launches = [
        Launch(step, each.kernel, used, [planner.addresses[s] for s in used], _failures(step, each))
        for step, each, used in zip(schedule.steps, lowered, storages, strict=True)
    ]
    return Plan(schedule, launches, lifetimes, arena, planner.weights, planner.weight_bytes)


def _failures(step: Step, lowered: LoweredKernel) -> list[str]:
    calls = operator_calls(step.function) if lowered.failing_calls else []
    return [
        located(f"{calls[position].op}: {message}", calls[position].span)
        for position, message in zip(lowered.failing_calls, lowered.kernel.failures, strict=True)
    ]
