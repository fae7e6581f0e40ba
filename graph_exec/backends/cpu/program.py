"""A plan as native code, and the one call that runs it.

The code holds no addresses and no mutable globals. Weights, arena, inputs and outputs all arrive
in a table, so any number of threads can run it at once.
"""

import ctypes
from collections.abc import Sequence

from relay_lite.errors import OutOfRangeError, UnsupportedError
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.emit import emit_phase
from relay_lite.graph_exec.backends.cpu.memory import allocate
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.loops.program import Phase
from relay_lite.graph_exec.plan.placement import ARENA, FIRST_INPUT, WEIGHTS, Plan
from relay_lite.runtime.dtypes import Array

_MIN_SHARED_WORK = 4096
"""Below this many vector loads and stores, handing out a phase costs more than it saves."""

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_ROW_BYTES = 32


class _PhaseRow(ctypes.Structure):
    """The start of a `%Phase`."""

    _fields_ = (("task", _TASK),)


def program_source(plan: Plan) -> str:
    """An LLVM module with `i64 @run(parallel_for, pool, table)` and `@phases`; see `run.ll`."""
    declarations: dict[str, None] = {}
    definitions = [jit.source_file("run.ll")]
    names: dict[Phase, str] = {}
    rows = []
    for number, launch in enumerate(plan.launches):
        words = [f"i64 {word}" for address in launch.addresses for word in address]
        table = f"[{len(words)} x i64] [{', '.join(words)}]"
        definitions.append(f"@addresses{number} = private constant {table}")
        for phase in launch.kernel.phases:
            if phase not in names:
                names[phase] = f"phase{len(names)}"
                definitions.append(
                    emit_phase(names[phase], phase, launch.kernel.buffers, declarations)
                )
            is_large = int(phase.extent > 1 and phase.work >= _MIN_SHARED_WORK)
            fields = (
                f"ptr @{names[phase]}, ptr @addresses{number}, i64 {phase.extent}, i1 {is_large}"
            )
            rows.append(f"%Phase {{ {fields} }}")
    params = "ptr %parallel_for, ptr %pool, ptr %table"
    return "\n".join(
        [
            *definitions,
            f"@phases = constant [{len(rows)} x %Phase] [{', '.join(rows)}]",
            f"define i64 @run({params}) #0 {{",
            f"  %status = call i64 @run_phases(ptr @phases, i64 {len(rows)}, {params})",
            "  ret i64 %status",
            "}",
            *declarations,
        ]
    )


class _Workspace:
    """What one run at a time needs for itself: an arena, a status word and a table."""

    def __init__(self, arena: Array, weights: Array, tensors: int) -> None:
        self.arena = arena
        self._words = (ctypes.c_void_p * (1 + FIRST_INPUT + tensors))()
        self.table = (ctypes.c_void_p * (FIRST_INPUT + tensors)).from_buffer(self._words, 8)
        self.table[ARENA], self.table[WEIGHTS] = self.arena.ctypes.data, weights.ctypes.data


class NativeProgram:
    def __init__(self, plan: Plan, processor: Processor) -> None:
        source = program_source(plan)
        if not processor.converts_float16 and " half" in source.partition("@addresses")[2]:
            raise UnsupportedError(
                "float16 needs a processor with F16C; the interpreter can run it"
            )
        self._library = jit.Library(jit.compile_object(source, processor), ["run", "phases"])
        self._run = _RUN(self._library.address("run"))
        self._failures = [each.failures for each in plan.launches for _ in each.kernel.phases]
        self._arena_bytes = plan.arena.nbytes
        self._idle: list[_Workspace] = []
        self._weights = allocate(plan.weight_bytes, "the weights")
        for weight in plan.weights:
            contents = weight.contents()
            room = self._weights[weight.offset : weight.offset + contents.nbytes]
            room.view(contents.dtype).reshape(contents.shape)[...] = contents

    def new_arena(self) -> Array:
        return allocate(self._arena_bytes, "the arena")

    def run_part(self, phase: int, buffers: Sequence[Array], begin: int, end: int) -> None:
        """For checking: some iterations of one phase, on this thread and on any memory."""
        words = (ctypes.c_int64 * (1 + len(buffers)))(0, *(b.ctypes.data for b in buffers))
        places = (ctypes.c_int64 * (2 * len(buffers)))()
        places[::2] = list(range(len(buffers)))
        row = _PhaseRow.from_address(self._library.address("phases") + phase * _ROW_BYTES)
        row.task(ctypes.addressof(words) + 8, places, begin, end)
        if words[0]:
            raise OutOfRangeError(self._failures[phase][words[0] - 1])

    def run(self, tensors: Sequence[Array]) -> None:
        """`tensors` are the inputs and then the outputs, all contiguous and aligned."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self.new_arena(), self._weights, len(tensors))
        workspace.table[FIRST_INPUT:] = [tensor.ctypes.data for tensor in tensors]
        pool = current_pool()
        status = self._run(pool.parallel_for, pool.address, workspace.table)
        self._idle.append(workspace)
        if status:
            phase, failure = divmod(status, 2**32)
            raise OutOfRangeError(self._failures[phase][failure - 1])
