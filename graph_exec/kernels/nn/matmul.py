"""Matrix products. Convolutions use the same schedule.

The right operand is packed into panels: at compile time if it is a constant, and otherwise by a
parallel loop of its own.
`tiles.py` has the inner loops for a CPU, and `blocks.py` those for a GPU.
"""

import math
from typing import Any

import attrs
import numpy as np

from relay_lite.graph_exec.kernels.cpu.tiles import TiledMatmul
from relay_lite.graph_exec.kernels.cpu.tiling import Tiling, choose_tiling, clamped
from relay_lite.graph_exec.kernels.cpu.vectors import in_memory, in_scratch
from relay_lite.graph_exec.kernels.gpu.matmul import choose_block, multiply_in_blocks
from relay_lite.graph_exec.kernels.movement import padded
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.tools.arithmetic import cast, widened, working_dtype
from relay_lite.graph_exec.kernels.tools.rows import Row, for_each_row
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor, unbroadcast
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.loops.values import Value, literal
from relay_lite.ir.dims import ceil_quotient, if_equal, product, typical
from relay_lite.ops.nn.matmuls import BatchMatmul, Linear

THIN = 2  # Rows or columns.


@schedule.register
def _matmul(op: Linear, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    a, b = oriented(a, op.transpose_a), oriented(b, op.transpose_b)
    m, (depth, n) = product(a.shape[:-1]), b.shape
    _multiply(k, out.reshaped(1, m, n), a.reshaped(1, m, depth), b.reshaped(1, depth, n))


@schedule.register
def _batch_matmul(op: BatchMatmul, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    _multiply(k, out, oriented(a, op.transpose_a), oriented(b, op.transpose_b))


def _multiply(k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    (batches, m, n), depth = out.shape, a.shape[-1]
    is_constant = isinstance(b, Stored) and b.contents is not None
    if typical(n) > THIN and (typical(m) > THIN or (is_constant and not k.machine.is_gpu)):
        contract(k, out, as_left_operand(k, a, out.dtype), b, may_be_one_row=is_constant)
        return

    # With next to no reuse, packing would cost more than the product. It is a sum over rows.
    shape = batches, m, n, depth
    left = in_memory(k, a).reshaped(a.shape[0], m, 1, depth).broadcast(shape)
    right = in_memory(k, b).transposed((0, 2, 1)).reshaped(b.shape[0], 1, n, depth).broadcast(shape)

    def dot(row: Row) -> None:
        def term(position: Index) -> Value:
            x, y = (widened(cast(each[row.at(position)], out.dtype)) for each in (left, right))
            return x * y

        total = row.sum(working_dtype(out.dtype), term)
        with row.once():
            out[row.kept] = cast(total, out.dtype)

    for_each_row(k, shape, [3], dot)


def oriented(x: Tensor, transpose: bool) -> Tensor:
    rank = len(x.shape)
    return x.transposed([*range(rank - 2), rank - 1, rank - 2]) if transpose else x


def as_left_operand(k: KernelBuilder, x: Tensor, dtype: str) -> Stored:
    """`x` in memory, cast to `dtype` and widened, with its last axis consecutive."""
    is_widened = x.dtype == dtype == working_dtype(dtype)
    if is_widened and isinstance(x, Stored) and x.has_consecutive_rows:
        return x
    return in_scratch(k, x.mapped(working_dtype(dtype), lambda value: widened(cast(value, dtype))))


def contract(
    k: KernelBuilder, out: Sink, a: Stored, b: Tensor, may_be_one_row: bool = False
) -> None:
    """out[batch, m, n] = the sum over r of a[batch, m, *r] * b[batch, flat r, n].

    The reduction may span several axes of `a`, such as a convolution's window and channels. Either
    operand's batch may be 1.
    """
    (batches, m, n), depth = out.shape, b.shape[1]
    if k.machine.is_gpu:
        shape = choose_block(k.machine, *map(typical, (m, n, depth)))
        multiply_in_blocks(k, out, a, packed(k, b, shape.columns), shape)
        return
    tiling = choose_tiling(k.machine, a.dtype, m, n, depth, a.shape[-1])
    panels = packed(k, b, tiling.columns)
    if not may_be_one_row or isinstance(m, int):
        _in_tiles(k, out, a, panels, tiling)
        return
    # A decoder's step has one row, and a tile would compute that several times over.
    is_one_row = if_equal(m, 1, 1, 0)
    with k.provided(1 - is_one_row):
        _in_tiles(k, out, a, panels, tiling)
    with k.provided(is_one_row):
        row, wide = out.reindexed((batches, 1, n), lambda index: index), tiling.for_one_row(n)
        _in_tiles(k, row, a, _side_by_side(panels, wide.vectors // tiling.vectors), wide)


def _in_tiles(k: KernelBuilder, out: Sink, a: Stored, panels: Stored, tiling: Tiling) -> None:
    batches, blocks = out.shape[0], ceil_quotient(out.shape[1], tiling.rows * tiling.block)
    # Tiles are the finest share for a thread, but stretches keep a block's sums in one
    # thread's scratch.
    turns = tiling.block if tiling.stretch is None else 1
    with k.parallel(batches, blocks, panels.shape[1], turns) as (batch, block, panel, turn):
        left, right = (x.part(unbroadcast(batch, x.shape[0], batches)) for x in (a, panels))
        tiles = TiledMatmul(k, tiling, left, right, out.part(batch))
        if tiling.stretch is None:
            tiles.tile(block, panel, turn)
        else:
            tiles.block(block, panel)


def _side_by_side(panels: Stored, many: int) -> Stored:
    """The same memory as wider panels. The last repeats itself to fill up."""
    batches, count, depth, columns = panels.shape
    return panels.reindexed(
        (batches, ceil_quotient(count, many), depth, columns * many),
        lambda at: (at[0], clamped(at[1] * many + at[3] // columns, count), at[2], at[3] % columns),
    )


def packed(k: KernelBuilder, b: Tensor, columns: int) -> Stored:
    """(batch, depth, n) as (batch, panel, depth, column), with zeros to fill the last panel."""
    batches, depth, n = b.shape
    count = ceil_quotient(n, columns)
    shape = batches, count, depth, columns
    widths: list[Any] = [(0, 0), (0, 0), (0, missing := count * columns - n)]
    if isinstance(b, Stored) and (pack := b.contents) is not None:
        pack = pack.then(np.pad, tuple(widths)) if missing else pack
        pack = pack.then(np.reshape, (batches, depth, count, columns)).then(np.swapaxes, 1, 2)
        return Stored.at(k, attrs.evolve(b.buffer, size=product(shape), pack=pack), shape)
    if k.machine.is_gpu:
        split = padded(b, widths).reshaped(batches, depth, count, columns)
        return in_scratch(k, split.transposed((0, 2, 1, 3)))
    # Only the last panel needs a mask, which would make a strided load a gather.
    panels = Stored.new(k, b.dtype, shape, MemorySpace.SCRATCH)
    lanes = math.gcd(columns, k.machine.lanes())
    with k.parallel(batches, count) as (batch, panel):
        for first, present in k.tile(panel, columns, n):
            with k.serial(depth) as (step,):
                for column in k.vectors(columns, lanes) if present != columns else ():
                    panels.sink()[batch, panel, step, column] = literal(0, b.dtype)
                for column in k.vectors(present, lanes):
                    panels.sink()[batch, panel, step, column] = b[batch, step, first + column]
    return panels
