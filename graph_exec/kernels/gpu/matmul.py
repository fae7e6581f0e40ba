"""A matmul on a GPU, in which a group of workers computes one block of the result.

The workers fetch a strip of each operand into shared memory together. Each then multiplies a few of
its rows by a few of its columns, and keeps those sums in registers.
"""

import itertools
from collections.abc import Iterator

import attrs

from relay_lite.graph_exec.kernels.tools import tensors
from relay_lite.graph_exec.kernels.tools.arithmetic import sum_dtype
from relay_lite.graph_exec.kernels.tools.matmul import packed_constant, panel_shape
from relay_lite.graph_exec.kernels.tools.memory import in_scratch
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor, unbroadcast
from relay_lite.graph_exec.loops.builder import power_of_two_from
from relay_lite.graph_exec.loops.index import Index, unflatten
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.loops.values import multiply_add, widened
from relay_lite.ir.dims import ceil_quotient, typical
from relay_lite.runtime.machine import Machine

_STRIP = 16  # Steps of the sum. Two strips of 64-bit numbers take half of OpenCL's least 32 KiB.
_MOST_EACH = 4
_ENOUGH_GROUPS = 64


@attrs.frozen
class BlockShape:
    """How a group of workers covers one block of the result."""

    down: int
    across: int
    """The group is this grid of workers."""
    each: tuple[int, int]
    """The rows and the columns of one worker. They lie a grid apart, so that neighbouring workers
    touch neighbouring elements."""
    strip: int

    @property
    def rows(self) -> int:
        return self.down * self.each[0]

    @property
    def columns(self) -> int:
        return self.across * self.each[1]


def _choose_block(machine: Machine, m: int, n: int, depth: int) -> BlockShape:
    side = 1 << machine.workers.bit_length() // 2
    across = min(side, power_of_two_from(n), 16)
    down = min(machine.workers // across, power_of_two_from(m), 16)
    # Larger blocks fetch less, but a small matmul needs small ones to keep the device busy.
    most = _MOST_EACH if m * n >= _ENOUGH_GROUPS * down * across * _MOST_EACH**2 else 2
    each = min(most, -(-m // down)), min(most, -(-n // across))
    return BlockShape(down, across, each, min(_STRIP, power_of_two_from(depth)))


def _packed(b: Tensor, columns: int) -> Stored:
    batches, count, depth, _ = panel_shape(b, columns)
    filled = tensors.padded(b, [(0, 0), (0, 0), (0, count * columns - b.shape[2])])
    return in_scratch(filled.reshaped(batches, depth, count, columns).transposed((0, 2, 1, 3)))


def multiply_in_blocks(out: Sink, a: Stored, b: Tensor) -> None:
    """Builds `KernelBuilder.implicit_matmul`. `b` is first packed in panels as wide as a block."""
    k, (batches, m, n), depth, dtype = a.k, out.shape, b.shape[1], a.dtype
    block = _choose_block(k.machine, *map(typical, (m, n, depth)))
    panels = packed_constant(b, block.columns) or _packed(b, block.columns)
    wide, workers = sum_dtype(dtype, depth), block.down * block.across
    # The strip has one more than the block's rows, so that no column lies in a single bank.
    left = Stored.new(k, dtype, (block.strip, block.rows + 1), MemorySpace.SHARED)
    right = Stored.new(k, dtype, (block.strip, block.columns), MemorySpace.SHARED)
    finished = Stored.new(k, wide, block.each, MemorySpace.PRIVATE)
    places = list(itertools.product(*map(range, block.each)))
    grid = batches, ceil_quotient(m, block.rows), panels.shape[1]

    with k.groups(*grid, workers=workers) as (batch, band, panel, worker):
        left_batch, right_batch = (unbroadcast(batch, x.shape[0], batches) for x in (a, panels))
        y, x = divmod(worker, block.across)

        def dealt(rows: int, columns: int) -> Iterator[tensors.Indices]:
            """This worker's share of a strip."""
            with k.serial(-(-rows * columns // workers)) as (turn,):
                for position in k.if_below(turn * workers + worker, rows * columns):
                    yield unflatten(position, (rows, columns))

        def fetch(first: Index) -> None:
            """Past the operands' edges, the strips get zeros."""
            for row, step in dealt(block.rows, block.strip):
                value = k.local(0, dtype)
                for i in k.if_below(band * block.rows + row, m):
                    for j in k.if_below(first + step, depth):
                        value.set(a[left_batch, i, *unflatten(j, a.shape[2:])])
                left[step, row] = value.get()
            for step, column in dealt(block.strip, block.columns):
                value = k.local(0, dtype)
                for j in k.if_below(first + step, depth):
                    value.set(widened(panels[right_batch, panel, j, column].converted(out.dtype)))
                right[step, column] = value.get()

        totals = {place: k.local(0, wide) for place in places}
        with k.serial(ceil_quotient(depth, block.strip)) as (strip,):
            fetch(strip * block.strip)
            k.barrier()
            sums = totals if wide == dtype else {p: k.local(0, dtype) for p in places}
            with k.serial(block.strip) as (step,):
                for (down, across), total in sums.items():
                    of_row = left[step, y + down * block.down]
                    of_column = right[step, x + across * block.across]
                    total.set(multiply_add(of_row, of_column, total.get()))
            for place in places if wide != dtype else ():
                totals[place].set(totals[place].get() + sums[place].get().converted(wide))
            k.barrier()

        for place, total in totals.items():
            finished[place] = total.get()
        # A loop over the finished sums keeps the code small however long the epilogue is.
        with k.serial(*block.each) as (i, j):
            for row in k.if_below(band * block.rows + i * block.down + y, m):
                for column in k.if_below(panel * block.columns + j * block.across + x, n):
                    out[batch, row, column] = finished[i, j]
