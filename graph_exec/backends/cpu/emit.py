"""One phase of a kernel as functions that the thread pool can call."""

from collections.abc import Sequence

from relay_lite.graph_exec.backends.llvm_ir.emit import PhaseEmitter
from relay_lite.graph_exec.backends.llvm_ir.instructions import Instructions
from relay_lite.graph_exec.loops.program import WORKBENCH_BYTES, Buffer, Phase, Scope
from relay_lite.graph_exec.loops.sizes import size_value
from relay_lite.graph_exec.plan.arena import aligned
from relay_lite.ir.dims import evaluate

MIN_SHARED_WORK = 4096
"""Below this many vector loads and stores, handing out a phase costs more than it saves."""
_RUN_PARAMS = "ptr %table, ptr %addresses"


def emit_phase(
    name: str, phase: Phase, buffers: Sequence[Buffer], declarations: dict[str, None]
) -> str:
    """Defines `@name(table, addresses, workbench, begin, end)`, which runs a range of iterations.

    `table` is the run's table of addresses, just after its status word. `addresses` has a position
    in that table and an offset for each of `buffers`. `workbench` is null on the calling thread.
    """
    emitter = PhaseEmitter(declarations, buffers)
    emitter.loop(phase.counter, "%begin", "%end", phase.body)
    used = [(position, b) for position, b in enumerate(buffers) if b in emitter.pointers]

    entry = Instructions(declarations)
    pointers, taken = [], 0
    for position, buffer in used:
        pointer = _pointer(entry, position)
        if buffer.scope is Scope.WORKBENCH:
            own = entry.let(f"getelementptr i8, ptr %workbench, i64 {taken}")
            is_caller = entry.let("icmp eq ptr %workbench, null")
            pointer = entry.let(f"select i1 {is_caller}, ptr {pointer}, ptr {own}")
            taken += aligned(evaluate(buffer.nbytes, {}))
        pointers.append(f", ptr {pointer}")
    assert taken <= WORKBENCH_BYTES, taken
    entry.do("%status = getelementptr i64, ptr %table, i64 -1")

    # A function of its own, since only parameters can be declared not to alias.
    params = "".join(f", ptr noalias {emitter.pointers[buffer]}" for _, buffer in used)
    body = f"void @{name}.body(i64 %begin, i64 %end, ptr %status"
    return "\n".join(
        [
            f"define internal {body}{params}) noinline #0 {{",
            "entry:",
            *emitter.private_buffers(),
            *emitter.code.lines,
            "  ret void",
            "}",
            f"define void @{name}({_RUN_PARAMS}, ptr %workbench, i64 %begin, i64 %end) #0 {{",
            *entry.lines,
            f"  call {body}{''.join(pointers)})",
            "  ret void",
            "}",
        ]
    )


def fixed_measure(phase: Phase) -> int | None:
    """Twice the iterations, plus 1 if threads pay off. There is none if that depends on the run."""
    if not (isinstance(phase.extent, int) and isinstance(phase.work, int)):
        return None
    return 2 * phase.extent + (phase.extent > 1 and phase.work >= MIN_SHARED_WORK)


def emit_measure(
    name: str, phase: Phase, buffers: Sequence[Buffer], declarations: dict[str, None]
) -> str:
    """Defines `@name(table, addresses)`, which gives the measure for the run's sizes."""
    emitter = PhaseEmitter(declarations, buffers)
    for position, buffer in enumerate(buffers):
        if buffer.symbols:
            emitter.pointers[buffer] = _pointer(emitter.code, position)
    extent = size_value(phase.extent)
    is_large = (extent > 1) & (size_value(phase.work) >= MIN_SHARED_WORK)
    result = emitter.name(extent * 2 + is_large.converted(extent.dtype))
    heading = f"define i64 @{name}({_RUN_PARAMS}) #0 {{"
    return "\n".join([heading, *emitter.code.lines, f"  ret i64 {result}", "}"])


def _pointer(code: Instructions, position: int) -> str:
    slot, offset = (
        code.let(f"load i64, ptr {code.let(f'getelementptr i64, ptr %addresses, i64 {word}')}")
        for word in (2 * position, 2 * position + 1)
    )
    base = code.let(f"load ptr, ptr {code.let(f'getelementptr ptr, ptr %table, i64 {slot}')}")
    return code.let(f"getelementptr i8, ptr {base}, i64 {offset}")
