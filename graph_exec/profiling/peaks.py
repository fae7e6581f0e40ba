"""The most that this machine's CPU can do, measured by two kernels that do nothing else."""

import ctypes
import functools
import time
from collections.abc import Sequence

import attrs

from relay_lite.graph_exec.backends.cpu.code import NativeKernel
from relay_lite.graph_exec.backends.cpu.launch_table import LaunchTable
from relay_lite.graph_exec.backends.cpu.memory import allocate
from relay_lite.graph_exec.backends.cpu.pool import current_pool
from relay_lite.graph_exec.backends.cpu.processor import host
from relay_lite.graph_exec.loops.builder import Local, LoopBuilder
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.program import Buffer, MemorySpace
from relay_lite.graph_exec.loops.values import multiply_add

_STREAMED_BYTES = 2**28  # More than a cache holds.
_STREAMS = 4
_CHAINS = 12  # Enough to hide a multiply-add's latency, and few enough for 16 registers.
_STEPS = 2**16
_PARTS_PER_THREAD = 32
_TRIES = 7


@attrs.frozen
class Peaks:
    gflops: float
    """Of float32 multiply-adds, each counted as two."""
    gbps: float
    """Of reading from main memory. Data that is in a cache arrives faster."""


@functools.cache
def measure_peaks(threads: int) -> Peaks:
    """`threads` is how many the pool now has."""
    parts, lanes = threads * _PARTS_PER_THREAD, host().machine.lanes()
    length = _STREAMED_BYTES // (4 * parts * _STREAMS * lanes)
    source = Buffer("float32", _STREAMED_BYTES // 4, MemorySpace.ARGUMENT)
    result = Buffer("float32", parts * lanes, MemorySpace.RESULT)
    k = LoopBuilder(host().machine)

    def keep(totals: Sequence[Local], place: Index) -> None:
        k.store(result, place, sum((total.get() for total in totals[1:]), totals[0].get()))

    with k.tasks(parts) as (part,), k.lanes(lanes, lanes) as lane:
        factor, *starts = (k.load(source, lane + n * lanes) for n in range(1 + _CHAINS))
        totals = list(map(k.local, starts))
        with k.serial(_STEPS):
            k.charge(_CHAINS)
            for total in totals:
                total.set(multiply_add(factor, factor, total.get()))
        keep(totals, part * lanes + lane)
    with k.tasks(parts) as (part,), k.lanes(lanes, lanes) as lane:
        totals = [k.local(k.load(source, lane)) for _ in range(_STREAMS)]
        with k.serial(length) as (step,):
            for stream, total in enumerate(totals):
                position = (part * _STREAMS + stream) * length + step
                total.set(total.get() + k.load(source, position * lanes + lane))
        keep(totals, part * lanes + lane)

    kernel = NativeKernel.of(k.finish(), host())
    table = LaunchTable(kernel.objects().values(), [kernel.entries], [[(0, 0), (1, 0)]])
    memory = [allocate(n, "measuring the machine") for n in (_STREAMED_BYTES, 4 * parts * lanes)]
    memory[0].view("float32").fill(1)
    words = (ctypes.c_int64 * 3)(0, *(block.ctypes.data for block in memory))

    def seconds(loop: int) -> float:
        pool, start = current_pool(), time.perf_counter()
        pool.run(table.address(loop), 1, pool.address, ctypes.addressof(words) + 8)
        return time.perf_counter() - start

    computing, reading = (min(seconds(loop) for _ in range(_TRIES)) for loop in (0, 1))
    flops, nbytes = parts * lanes * 2 * _STEPS * _CHAINS, parts * lanes * 4 * _STREAMS * length
    return Peaks(flops / computing / 1e9, nbytes / reading / 1e9)
