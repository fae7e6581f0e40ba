"""Running one kernel by itself, with each buffer apart from the others and poison around it."""

import itertools
from collections.abc import Sequence

import numpy as np

from relay_lite.errors import OutOfRangeError
from relay_lite.graph_exec.backends.cpu.memory import bytes_of
from relay_lite.graph_exec.backends.cpu.program import NativeProgram
from relay_lite.graph_exec.backends.interface import DeviceProgram, QueuedProgram
from relay_lite.graph_exec.loops.program import Buffer, MemorySpace
from relay_lite.graph_exec.plan.placement import Launch
from relay_lite.ir.dims import evaluate
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.guards import POISONS, guarded

_PIECES = 7
_MARGIN = 1024


class StrayWrite(Exception):
    """A kernel wrote outside its results and its scratch."""


def run_alone(
    program: DeviceProgram,
    number: int,
    launch: Launch,
    arguments: Sequence[Array | None],
    attempt: int,
) -> list[Array] | OutOfRangeError:
    """The bytes of each result. `arguments` has what each buffer starts with, if it is not poison.

    The two attempts differ in their poison. On the CPU, they also differ in which end of a buffer
    touches a guard page, and the second runs the iterations in pieces, last piece first.
    """
    poison = POISONS[attempt]
    try:
        if isinstance(program, NativeProgram):
            buffers = _on_host(program, number, launch, arguments, attempt)
        else:
            assert isinstance(program, QueuedProgram)
            buffers = _on_accelerator(program, number, launch, arguments, poison)
    except OutOfRangeError as problem:
        return problem
    written = dict(zip(launch.storages, buffers, strict=True))
    return [
        written[result] if result in written else np.full(result.static_bytes, poison, np.uint8)
        for result in launch.step.results
    ]


def _is_read_only(buffer: Buffer) -> bool:
    return buffer.space is MemorySpace.ARGUMENT


def _on_host(
    program: NativeProgram,
    number: int,
    launch: Launch,
    arguments: Sequence[Array | None],
    attempt: int,
) -> list[Array]:
    poison, buffers = POISONS[attempt], []
    for storage, data, own in zip(launch.storages, arguments, launch.kernel.buffers, strict=True):
        buffers.append(guarded(storage.static_bytes, poison, not attempt, data, _is_read_only(own)))
    for position, loop in enumerate(launch.kernel.loops, program.first_loops[number]):
        pieces = _PIECES if attempt else 1
        edges = sorted({evaluate(loop.extent, {}) * n // pieces for n in range(pieces + 1)})
        for begin, end in reversed(list(itertools.pairwise(edges))):
            program.run_part(position, buffers, begin, end)
    return buffers


def _on_accelerator(
    program: QueuedProgram,
    number: int,
    launch: Launch,
    arguments: Sequence[Array | None],
    poison: int,
) -> list[Array]:
    """With no guard pages, a stray write shows in the margins, and a stray read gets poison."""
    queue, uploads, places = program.queue, [], []
    for storage, contents in zip(launch.storages, arguments, strict=True):
        uploads.append(padded := np.full(storage.static_bytes + 2 * _MARGIN, poison, np.uint8))
        if contents is not None:
            dense = np.ascontiguousarray(contents)
            padded[_MARGIN:-_MARGIN] = bytes_of(dense, 0, storage.static_bytes)
        places.append((queue.allocate(padded.size, "a kernel under test"), _MARGIN))
        queue.write(places[-1][0], 0, padded)
    program.run_alone(number, places)
    buffers = []
    for (memory, _), before, buffer in zip(places, uploads, launch.kernel.buffers, strict=True):
        queue.read(memory, 0, after := np.empty_like(before))
        buffers.append(after[_MARGIN:-_MARGIN])
        if not _is_read_only(buffer):
            before[_MARGIN:-_MARGIN] = buffers[-1]
        if not np.array_equal(before, after):
            raise StrayWrite("it wrote outside its own buffers, or to an input")
    return buffers
