"""One parallel loop of a kernel as functions that the thread pool can call."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from relay_lite.graph_exec.backends.llvm_ir.emit import LLVMEmitter
from relay_lite.graph_exec.backends.llvm_ir.instructions import Instructions
from relay_lite.graph_exec.loops import program
from relay_lite.graph_exec.loops.program import CACHE_LINE, Buffer, MemorySpace, ParallelLoop
from relay_lite.graph_exec.loops.values import Value, size_value
from relay_lite.ir.dims import Size, ceil_quotient

_Number = TypeVar("_Number", int, Value)

MIN_SHARED_WORK = 4096
"""Below this many vector loads and stores, handing out a parallel loop costs more than it saves."""
_RUN_PARAMS = "ptr %table, ptr %addresses"


def emit_parallel_loop(
    name: str, loop: ParallelLoop, buffers: Sequence[Buffer], declarations: dict[str, None]
) -> str:
    """Defines `@name(table, addresses, scratch, begin, end)`, which runs a range of iterations.

    `table` is the run's table of addresses, just after its status word. `addresses` has a position
    in that table and an offset for each of `buffers`. `scratch` is null on the calling thread.
    """
    emitter = LLVMEmitter(declarations, buffers)
    emitter.loop(loop.counter, "%begin", "%end", loop.body)
    used = [(position, b) for position, b in enumerate(buffers) if b in emitter.pointers]

    entry, pointers, starts = _with_sizes(buffers, declarations), [], _thread_scratch(buffers)[0]
    for position, buffer in used:
        pointer = _pointer(entry.code, position)
        if buffer in starts:
            start = entry.name(size_value(starts[buffer]))
            own = entry.code.let(f"getelementptr i8, ptr %scratch, i64 {start}")
            is_caller = entry.code.let("icmp eq ptr %scratch, null")
            pointer = entry.code.let(f"select i1 {is_caller}, ptr {pointer}, ptr {own}")
        pointers.append(f", ptr {pointer}")
    entry.code.do("%status = getelementptr i64, ptr %table, i64 -1")

    # A function of its own, since only parameters can be declared not to alias.
    params = "".join(f", ptr noalias {emitter.pointers[buffer]}" for _, buffer in used)
    body = f"void @{name}.body(i64 %begin, i64 %end, ptr %status"
    entry.code.do(f"call {body}{''.join(pointers)})")
    task = entry.definition(
        f"define void @{name}({_RUN_PARAMS}, ptr %scratch, i64 %begin, i64 %end)"
    )
    return emitter.definition(f"define internal {body}{params}) noinline") + "\n" + task


def fixed_measure(loop: ParallelLoop, buffers: Sequence[Buffer]) -> int | None:
    """A loop's *measure* is twice its iterations, plus 1 if threads pay off. This gives it, or
    None if it depends on the run's sizes."""
    match loop.extent, loop.work, _thread_scratch(buffers)[1]:
        case int(extent), int(work), int(nbytes):
            return 2 * extent + int(_is_shared(extent, work, nbytes))
    return None


def _is_shared(extent: _Number, work: _Number, scratch_bytes: _Number) -> Any:
    fits = scratch_bytes <= program.THREAD_SCRATCH_BYTES
    return (extent > 1) & (work >= MIN_SHARED_WORK) & fits


def emit_measure(
    name: str, loop: ParallelLoop, buffers: Sequence[Buffer], declarations: dict[str, None]
) -> str:
    """Defines `@name(table, addresses)`, which gives the measure for the run's sizes."""
    emitter, sizes = _with_sizes(buffers, declarations), (loop.work, _thread_scratch(buffers)[1])
    is_large = _is_shared(extent := size_value(loop.extent), *map(size_value, sizes))
    result = emitter.name(extent * 2 + is_large.converted(extent.dtype))
    return emitter.definition(f"define i64 @{name}({_RUN_PARAMS})", end=f"ret i64 {result}")


def _thread_scratch(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, Size], Size]:
    """Where each thread-local buffer starts in a pool thread's scratch, and their total bytes."""
    own = [buffer for buffer in buffers if buffer.space is MemorySpace.THREAD_LOCAL]
    sizes = (ceil_quotient(buffer.nbytes, CACHE_LINE) * CACHE_LINE for buffer in own)
    *starts, end = itertools.accumulate(sizes, initial=0)
    return dict(zip(own, starts, strict=True)), end


def _with_sizes(buffers: Sequence[Buffer], declarations: dict[str, None]) -> LLVMEmitter:
    emitter = LLVMEmitter(declarations, buffers)
    for position, buffer in enumerate(buffers):
        if buffer.symbols:
            emitter.pointers[buffer] = _pointer(emitter.code, position)
    return emitter


def _pointer(code: Instructions, position: int) -> str:
    slot, offset = (
        code.let(f"load i64, ptr {code.let(f'getelementptr i64, ptr %addresses, i64 {word}')}")
        for word in (2 * position, 2 * position + 1)
    )
    base = code.let(f"load ptr, ptr {code.let(f'getelementptr ptr, ptr %table, i64 {slot}')}")
    return code.let(f"getelementptr i8, ptr {base}, i64 {offset}")
