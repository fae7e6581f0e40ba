"""The checks of a compiled graph: its memory plan, each kernel alone, and then whole runs."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relay_lite.errors import OutOfRangeError
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.cpu.processor import processor_for
from relay_lite.graph_exec.backends.cpu.program import NativeProgram
from relay_lite.graph_exec.executable import Executable
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.program import Scope
from relay_lite.graph_exec.plan.placement import ARENA, WEIGHTS, Launch, Plan, plan_schedule
from relay_lite.graph_exec.plan.schedule import Storage, schedule_steps
from relay_lite.ir.expr import Function, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import leaves
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import Target
from relay_lite.runtime.threads import set_num_threads
from relay_lite.testing.guards import POISONS, guarded
from relay_lite.testing.isolation import Announce, Crash, in_child
from relay_lite.testing.oracle.reference import Reference

THREADS = (1, 2, 5)
_PIECES = 7


class _PoisonedProgram(NativeProgram):
    def new_arena(self) -> Array:
        return guarded(self._arena_bytes, POISONS[0])

    def run(self, tensors: Sequence[Array]) -> None:
        for workspace in self._idle:
            workspace.arena.fill(POISONS[1])
        super().run(tensors)


class _PoisonedExecutable(Executable):
    def _new_outputs(self) -> list[Array]:
        return [
            guarded(n, POISONS[1]).view(dtype).reshape(shape) for shape, dtype, n in self._outputs
        ]


class CompiledGraph:
    """Raises `UnsupportedError` if the graph executor cannot run `main`, which must be fused."""

    def __init__(self, main: Function, target: Target) -> None:
        processor = processor_for(target)
        self.plan = plan_schedule(schedule_steps(main), processor.machine)
        self.program = _PoisonedProgram(self.plan, processor)
        self.executable = _PoisonedExecutable(main, self.plan, self.program)
        current_pool()  # So that each child need not compile the pool.

    def fault(
        self, args: Sequence[Any], reference: Reference, patience: float
    ) -> tuple[str, str] | None:
        """The first thing that is wrong, after what is to blame for it."""

        def run(announce: Announce) -> tuple[str, str] | None:
            faults = (
                self._kernel_faults(args, announce),
                self._run_faults(args, reference, announce),
            )
            return next(itertools.chain(*faults), None)

        if problem := overlap(self.plan):
            return "the memory plan", problem
        try:
            return in_child(run, patience)
        except Crash as crash:
            return crash.culprit, crash.problem

    def _kernel_faults(self, args: Sequence[Any], announce: Announce) -> Iterator[tuple[str, str]]:
        """Each kernel is held to the interpreter on the very inputs that it got, so no error
        builds up. It runs twice, since a buffer can touch a guard page at only one of its ends."""
        schedule = self.plan.schedule
        values = dict(zip(schedule.inputs, self.executable._inputs(args), strict=True))
        first_phase = 0
        for launch in self.plan.launches:
            function = launch.step.function
            names = ", ".join(dict.fromkeys(str(call.op) for call in operator_calls(function)))
            announce(culprit := f"the kernel of {names}")
            operands = [
                _viewed(_contents(storage, values), param)
                for storage, param in zip(launch.step.arguments, function.params, strict=True)
            ]
            run = functools.partial(self._run_kernel, launch, first_phase, values)
            outcomes = run(poison=POISONS[0], in_order=True), run(poison=POISONS[1], in_order=False)
            reference = Reference(IRModule.from_expr(function.without_attr("Primitive")), operands)
            if problem := reference.objection(outcomes[0]):
                yield culprit, problem
            if _bytes(outcomes[0]) != _bytes(outcomes[1]):
                yield culprit, "it depends on unwritten memory, or on the order of its iterations"
            if isinstance(outcomes[0], OutOfRangeError):
                return
            values[launch.step.result] = np.asarray(outcomes[0])
            first_phase += len(launch.kernel.phases)

    def _run_kernel(
        self,
        launch: Launch,
        first_phase: int,
        values: dict[Storage, Array],
        poison: int,
        in_order: bool,
    ) -> NDArray | OutOfRangeError:
        result = guarded(launch.step.result.nbytes, poison, in_order)
        buffers = []
        for buffer, storage, (slot, offset) in zip(
            launch.kernel.buffers, launch.storages, launch.addresses, strict=True
        ):
            if buffer.scope is Scope.ARGUMENT:
                weights = self.program._weights[offset : offset + storage.nbytes]
                contents = weights if slot == WEIGHTS else _contents(storage, values)
                buffers.append(guarded(contents.nbytes, poison, in_order, contents))
            else:
                is_result = buffer.scope is Scope.RESULT
                buffers.append(result if is_result else guarded(storage.nbytes, poison, in_order))
        try:
            for number, phase in enumerate(launch.kernel.phases, first_phase):
                edges = sorted({phase.extent * n // _PIECES for n in range(_PIECES + 1)})
                pieces = [(0, phase.extent)] if in_order else list(itertools.pairwise(edges))[::-1]
                for begin, end in pieces:
                    self.program.run_part(number, buffers, begin, end)
        except OutOfRangeError as problem:
            return problem
        return NDArray(_viewed(result, launch.step.function.body))

    def _run_faults(
        self, args: Sequence[Any], reference: Reference, announce: Announce
    ) -> Iterator[tuple[str, str]]:
        before, outcomes = _bytes(list(self.executable._inputs(args))), []
        for threads in THREADS:
            announce(culprit := "the graph executor" if threads == 1 else "the thread pool")
            set_num_threads(threads)
            try:
                outcomes.append(self.executable(*args))
            except OutOfRangeError as problem:
                outcomes.append(problem)
            if objection := reference.objection(outcomes[-1]):
                yield culprit, objection + f" on {threads} threads" * (threads > 1)
            if _bytes(outcomes[-1]) != _bytes(outcomes[0]):
                yield culprit, f"the result on {threads} threads is not the one on 1"
            if _bytes(list(self.executable._inputs(args))) != before:
                yield culprit, "an argument was changed"


def _contents(storage: Storage, values: dict[Storage, Array]) -> Array:
    if storage.constant is not None:
        return storage.constant
    return values[storage] if storage.nbytes else np.empty(0, np.uint8)


def _viewed(array: Array, like: Any) -> Array:
    t = tensor_type(like)
    return np.frombuffer(array.tobytes(), t.dtype).reshape(t.concrete_shape)


def _bytes(outcome: Any) -> object:
    if isinstance(outcome, Exception):
        return type(outcome)
    return [np.asarray(tensor).tobytes() for tensor in leaves(outcome)]


def overlap(plan: Plan) -> str | None:
    """Works out again, from the launches alone, that no two live buffers share a byte."""
    last_use = {s: time for time, launch in enumerate(plan.launches) for s in launch.storages}
    live: dict[Storage, int] = {}
    for time, launch in enumerate(plan.launches):
        for storage, (slot, offset) in zip(launch.storages, launch.addresses, strict=True):
            if slot == ARENA and storage.nbytes:
                live[storage] = offset
        spans = sorted((offset, offset + storage.nbytes) for storage, offset in live.items())
        for (_, end), (start, _) in itertools.pairwise([*spans, (plan.arena.nbytes, 0)]):
            if end > start:
                return f"during kernel {time}, a buffer runs into another or out of the arena"
        live = {storage: offset for storage, offset in live.items() if last_use[storage] > time}
    return None
