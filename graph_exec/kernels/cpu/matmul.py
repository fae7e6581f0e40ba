"""The outer loops of a matmul on a CPU. `tiles.py` has the work on each tile.

The right operand is packed into panels: at compile time if it is a constant, and otherwise by a
parallel loop of its own.
"""

import math

from relay_lite.graph_exec.kernels.cpu.microkernels import strides_of
from relay_lite.graph_exec.kernels.cpu.tiles import TiledMatmul
from relay_lite.graph_exec.kernels.cpu.tiling import in_blocks, register_tile
from relay_lite.graph_exec.kernels.tools.matmul import packed_constant, panel_shape
from relay_lite.graph_exec.kernels.tools.memory import in_scratch
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor, any_index, unbroadcast
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.ir.dims import ceil_quotient, if_equal, select


def multiply_in_tiles(out: Sink, a: Stored, b: Tensor, may_be_one_row: bool) -> None:
    """Builds `KernelBuilder.implicit_matmul`. With `may_be_one_row`, a dynamic height gets tiles of
    another shape in the runs in which it is 1, as it is in a decoder's step."""
    k, (batches, m, n), depth = a.k, out.shape, b.shape[1]
    if strides_of(a.part(*any_index(a.shape[:2]))) is None:
        a = in_scratch(a)
    tile = register_tile(k.machine, a.dtype, m, n)
    tiling = in_blocks(k.machine, tile, a.dtype, m, n, depth, a.shape[-1])
    panels = packed(b, tiling.columns)
    is_one_row = if_equal(m, 1, 1, 0) if may_be_one_row and not isinstance(m, int) else 0
    count = panels.shape[1]
    across = select(is_one_row, ceil_quotient(count, tiling.one_row_panels), count)
    blocks = ceil_quotient(m, tiling.rows * tiling.block)
    # A thread takes single tiles, unless the sums of a block stay in its scratch between K blocks.
    turns = tiling.block if tiling.k_block is None else 1
    with k.tasks(batches, blocks, across, turns) as (batch, block, panel, turn):
        left, right = (x.part(unbroadcast(batch, x.shape[0], batches)) for x in (a, panels))
        tiles = TiledMatmul(k, tiling, left, right, out.part(batch), is_one_row)
        if tiling.k_block is None:
            tiles.tile(block, panel, turn)
        else:
            tiles.block(block, panel)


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
