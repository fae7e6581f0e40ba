"""One phase of a kernel as functions that the thread pool can call."""

from collections.abc import Sequence

from relay_lite.graph_exec.backends.llvm_ir.emit import PhaseEmitter
from relay_lite.graph_exec.backends.llvm_ir.instructions import Instructions
from relay_lite.graph_exec.loops.program import Buffer, Phase


def emit_phase(
    name: str, phase: Phase, buffers: Sequence[Buffer], declarations: dict[str, None]
) -> str:
    """Defines `@name(table, addresses, begin, end)`, which runs a range of the phase's iterations.

    `table` is the run's table of addresses, just after its status word. `addresses` has a position
    in that table and an offset for each of `buffers`.
    """
    emitter = PhaseEmitter(declarations)
    emitter.loop(phase.counter, "%begin", "%end", phase.body)
    used = [(position, b) for position, b in enumerate(buffers) if b in emitter.pointers]

    entry, pointers = Instructions(declarations), []
    for position, _ in used:
        slot, offset = (
            entry.let(
                f"load i64, ptr {entry.let(f'getelementptr i64, ptr %addresses, i64 {word}')}"
            )
            for word in (2 * position, 2 * position + 1)
        )
        base = entry.let(f"load ptr, ptr {entry.let(f'getelementptr ptr, ptr %table, i64 {slot}')}")
        pointers.append(", ptr " + entry.let(f"getelementptr i8, ptr {base}, i64 {offset}"))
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
            f"define internal void @{name}(ptr %table, ptr %addresses, i64 %begin, i64 %end) #0 {{",
            *entry.lines,
            f"  call {body}{''.join(pointers)})",
            "  ret void",
            "}",
        ]
    )
