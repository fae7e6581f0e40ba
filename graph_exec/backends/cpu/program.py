"""A plan as native code, and the one call that runs a stretch of it.

The code holds no addresses and no mutable globals. Weights, arena, inputs and outputs all arrive
in a table, so any number of threads can run it at once.
"""

import bisect
import ctypes
import functools
import itertools
import re
from collections.abc import Sequence

from relay_lite.errors import OutOfRangeError, UnsupportedError
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.emit import MIN_SHARED_WORK, emit_measure, emit_phase
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.cpu.processor import Processor, processor_for
from relay_lite.graph_exec.backends.interface import Code, Program, Workspace
from relay_lite.graph_exec.loops.program import Machine, Phase
from relay_lite.graph_exec.plan.placement import FIRST_INPUT, Plan, Sizes
from relay_lite.runtime.devices import Queue
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.target import Target

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 3)
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_ROW_BYTES = 32


class _PhaseRow(ctypes.Structure):
    """The start of a `%Phase`."""

    _fields_ = (("task", _TASK),)


def program_source(plan: Plan) -> str:
    """Defines `@phases` and `i64 @run(first, count, parallel_for, pool, table)`; see `run.ll`."""
    declarations: dict[str, None] = {}
    definitions = [jit.source_file("run.ll")]
    names: dict[Phase, str] = {}
    rows = []
    for number, launch in enumerate(plan.launches):
        words = [f"i64 {word}" for address in launch.addresses for word in address]
        table = f"[{len(words)} x i64] [{', '.join(words)}]"
        definitions.append(f"@addresses{number} = private constant {table}")
        for phase in launch.kernel.phases:
            measure = _fixed_measure(phase)
            if phase not in names:
                names[phase] = name = f"phase{len(names)}"
                buffers = launch.kernel.buffers
                definitions.append(emit_phase(name, phase, buffers, declarations))
                if measure is None:
                    definitions.append(
                        emit_measure(f"{name}.measure", phase, buffers, declarations)
                    )
            fields = f"ptr @{names[phase]}, ptr @addresses{number}, i64 {measure or 0}"
            function = f"@{names[phase]}.measure" if measure is None else "null"
            rows.append(f"%Phase {{ {fields}, ptr {function} }}")
    params = "ptr %parallel_for, ptr %pool, ptr %table"
    return "\n".join(
        [
            *definitions,
            f"@phases = constant [{len(rows)} x %Phase] [{', '.join(rows)}]",
            f"define i64 @run(i64 %first, i64 %count, {params}) #0 {{",
            "  %start = getelementptr %Phase, ptr @phases, i64 %first",
            f"  %status = call i64 @run_phases(ptr %start, i64 %count, {params})",
            "  ret i64 %status",
            "}",
            *declarations,
        ]
    )


def _fixed_measure(phase: Phase) -> int | None:
    if not (isinstance(phase.extent, int) and isinstance(phase.work, int)):
        return None
    return 2 * phase.extent + (phase.extent > 1 and phase.work >= MIN_SHARED_WORK)


@functools.lru_cache(16)  # A program often has one region several times.
def object_code(source: str, processor: Processor) -> bytes:
    if not processor.converts_float16 and re.search(r"^[^;\n]*\bhalf\b", source, re.MULTILINE):
        raise UnsupportedError("float16 needs a processor with F16C; the interpreter can run it")
    return jit.compile_object(source, processor)


class CpuCode(Code):
    @staticmethod
    def machine(target: Target) -> Machine:
        return processor_for(target).machine

    def __init__(self, plan: Plan, target: Target) -> None:
        super().__init__(plan, target)
        self._processor = processor_for(target)
        self.object_code = object_code(program_source(plan), self._processor)

    def listing(self, is_assembly: bool) -> str:
        return jit.listing(program_source(self.plan), self._processor, is_assembly)

    def load(self, queue: Queue) -> Program:
        return NativeProgram(self, queue)


class NativeProgram(Program):
    def __init__(self, code: CpuCode, queue: Queue) -> None:
        super().__init__(code.plan, queue)
        counts = [len(launch.kernel.phases) for launch in code.plan.launches]
        self.first_phases = [0, *itertools.accumulate(counts)]
        self._library = jit.Library(code.object_code, ["run", "phases"])
        self.run_address = self._library.address("run")
        self.run = _RUN(self.run_address)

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
        row = _PhaseRow.from_address(self._library.address("phases") + phase * _ROW_BYTES)
        row.task(ctypes.addressof(words) + 8, places, begin, end)
        if words[0]:
            raise self.error(phase, words[0], {})


class _Workspace(Workspace):
    def __init__(self, program: NativeProgram) -> None:
        super().__init__(program)
        self._program = program
        self._words = (ctypes.c_void_p * (1 + program.slots))()  # The status comes first.
        self._addresses = (ctypes.c_void_p * program.slots).from_buffer(self._words, 8)
        self._addresses[:FIRST_INPUT] = [memory.ctypes.data for memory in self.table]

    def start(self, tensors: Sequence[Array], sizes: Sizes) -> None:
        super().start(tensors, sizes)
        self._addresses[FIRST_INPUT:] = [memory.ctypes.data for memory in self.table[FIRST_INPUT:]]

    def run(self, launches: range) -> None:
        program, pool = self._program, current_pool()
        first, stop = program.first_phases[launches.start], program.first_phases[launches.stop]
        status = program.run(first, stop - first, pool.parallel_for, pool.address, self._addresses)
        if status:
            phase, failure = divmod(status, 2**32)
            raise program.error(first + phase, failure, self.sizes)
