"""The outer loops of a matmul on a CPU. `tiles.py` has the inner ones.

The right operand is packed into panels: at compile time if it is a constant, and otherwise by a
parallel loop of its own.
"""

import math

from relay_lite.graph_exec.kernels.cpu.tiles import TiledMatmul
from relay_lite.graph_exec.kernels.cpu.tiling import Tiling, choose_tiling, clamped
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.matmul import packed_constant, panel_shape
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor, unbroadcast
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.ir.dims import ceil_quotient, if_equal


def multiply_in_tiles(out: Sink, a: Stored, b: Tensor, may_be_one_row: bool) -> None:
    """Builds `KernelBuilder.implicit_matmul`. With `may_be_one_row`, a dynamic height gets a second
    version, for the runs in which it is 1."""
    k, (batches, m, n), depth = a.k, out.shape, b.shape[1]
    tiling = choose_tiling(k.machine, a.dtype, m, n, depth, a.shape[-1])
    panels = packed(b, tiling.columns)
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
    # A thread takes single tiles, unless the sums of a block stay in its scratch between K blocks.
    turns = tiling.block if tiling.k_block is None else 1
    with k.tasks(batches, blocks, panels.shape[1], turns) as (batch, block, panel, turn):
        left, right = (x.part(unbroadcast(batch, x.shape[0], batches)) for x in (a, panels))
        tiles = TiledMatmul(k, tiling, left, right, out.part(batch))
        if tiling.k_block is None:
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


def packed(b: Tensor, columns: int) -> Stored:
    """The right operand `b`, in panels of this many columns."""
    if constant := packed_constant(b, columns):
        return constant
    k, n, (batches, count, depth, _) = b.k, b.shape[2], (shape := panel_shape(b, columns))
    # Only the last panel needs a mask, which would make a strided load a gather.
    panels = Stored.new(k, b.dtype, shape, MemorySpace.SCRATCH)
    lanes = math.gcd(columns, k.machine.lanes())
    with k.tasks(batches, count) as (batch, panel):
        for first, present in k.tile(panel, columns, n):
            with k.serial(depth) as (step,):
                for column in k.vectors(columns, lanes) if present != columns else ():
                    panels[batch, panel, step, column] = 0
                for column in k.vectors(present, lanes):
                    panels[batch, panel, step, column] = b[batch, step, first + column]
    return panels
