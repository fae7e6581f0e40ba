"""Matrix products, register-tiled. Convolutions use the same schedule.

The right operand is packed into panels, each as wide as a tile, so that the inner loop reads it
consecutively: at compile time if it is a constant, else by a first phase. The left operand is read
where it lies, one broadcast element at a time.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from relay_lite.graph_exec.kernels.arithmetic import cast, widened, working_dtype
from relay_lite.graph_exec.kernels.movement import padded
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.sweep import in_scratch
from relay_lite.graph_exec.kernels.tensors import Extents, Indices, Sink, Stored, Tensor, as_indices
from relay_lite.graph_exec.kernels.tiling import Tiling, choose_tiling
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, flatten, unflatten, variable
from relay_lite.graph_exec.loops.program import Buffer, Scope
from relay_lite.graph_exec.loops.values import INDEX, Counter, literal, multiply_add
from relay_lite.ops.contraction import BatchMatmul, MatrixProduct
from relay_lite.runtime.dtypes import ITEMSIZE, Array

_LINE = 64  # Bytes in a cache line.


@schedule.register
def _matmul(op: MatrixProduct, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    a, b = _oriented(a, op.transpose_a), _oriented(b, op.transpose_b)
    m, (depth, n) = math.prod(a.shape[:-1]), b.shape
    left = as_left_operand(k, a.reshaped(1, m, depth), out.dtype)
    contract(k, out.reshaped(1, m, n), left, b.reshaped(1, depth, n))


@schedule.register
def _batch_matmul(op: BatchMatmul, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    left = as_left_operand(k, _oriented(a, op.transpose_a), out.dtype)
    contract(k, out, left, _oriented(b, op.transpose_b))


def _oriented(x: Tensor, transpose: bool) -> Tensor:
    rank = len(x.shape)
    return x.transposed([*range(rank - 2), rank - 1, rank - 2]) if transpose else x


def _any_index(shape: Extents) -> Indices:
    return tuple(variable(Counter(INDEX, 1), 0, extent - 1) for extent in shape)


def as_left_operand(k: KernelBuilder, x: Tensor, dtype: str) -> Stored:
    """`x` in memory, cast to `dtype` and widened, with its last axis consecutive."""
    if isinstance(x, Stored) and x.dtype == dtype == working_dtype(dtype) and x.size:
        index = _any_index(x.shape)
        if not (x.offset(index) - index[-1]).variables() & index[-1].variables():
            return x
    return in_scratch(k, x.mapped(working_dtype(dtype), lambda value: widened(cast(value, dtype))))


def contract(k: KernelBuilder, out: Sink, a: Stored, b: Tensor) -> None:
    """out[batch, m, n] = the sum over r of a[batch, m, *r] * b[batch, flat r, n].

    The reduction may span several axes of `a`, such as a convolution's window and channels. Either
    operand's batch may be 1.
    """
    (batches, m, n), depth = out.shape, b.shape[1]
    tiling = choose_tiling(k.machine, a.dtype, m, n, depth, a.shape[-1])
    product = _Product(k, tiling, a, _packed(k, b, tiling.columns), out.dtype)
    panels, blocks = product.panels.shape[1], -(-m // (tiling.rows * tiling.block))
    with k.parallel(batches, blocks, panels, tiling.block) as (batch, block, panel, turn):
        for first_row, rows in k.tile(block * tiling.block + turn, tiling.rows, m):
            tile = product.tile(batch, [first_row + row for row in range(rows)], panel, turn)
            # A loop over the finished tile keeps the code small however long the epilogue is.
            for first_column, columns in k.tile(panel, tiling.columns, n):
                with k.serial(rows) as (row,):
                    for column in k.vectors(columns, tiling.lanes):
                        value = cast(tile[row, column], out.dtype)
                        out[batch, first_row + row, first_column + column] = value


@attrs.frozen
class _Product:
    k: KernelBuilder
    tiling: Tiling
    left: Stored
    panels: Stored
    dtype: str

    def tile(self, batch: Index, rows: Sequence[Index], panel: Index, turn: Index) -> Stored:
        """The inner loop: some rows of the left operand times one panel, summed in registers."""
        k, lanes, loops = self.k, self.tiling.lanes, _reduction_loops(self.left)
        left_batch, right_batch = (batch * (x.shape[0] > 1) for x in (self.left, self.panels))
        shape = len(rows), self.tiling.columns
        tile = Stored.at(k, Buffer(self.left.dtype, math.prod(shape), Scope.PRIVATE), shape)
        with k.lanes(lanes, lanes) as lane:
            columns = [lane + start for start in range(0, self.tiling.columns, lanes)]
            totals = [[k.local(literal(0, tile.dtype)) for _ in columns] for _ in rows]
            with k.serial(*loops) as counters:
                step = flatten(counters, loops)
                self._fetch_ahead(right_batch, panel, turn, step)
                loaded = (self.panels[right_batch, panel, step, column] for column in columns)
                vectors = [widened(cast(vector, self.dtype)) for vector in loaded]
                for row, row_totals in zip(rows, totals, strict=True):
                    element = self.left[left_batch, row, *unflatten(step, self.left.shape[2:])]
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.set(multiply_add(element, vector, total.get()))
            for number, row_totals in enumerate(totals):
                for total, column in zip(row_totals, columns, strict=True):
                    tile.sink()[number, column] = total.get()
        return tile

    def _fetch_ahead(self, batch: Index, panel: Index, turn: Index, step: Index) -> None:
        """The tiles of a block each fetch a share of the next panel, so none has to wait for it."""
        if self.tiling.block > 1:
            _, _, depth, columns = self.panels.shape
            share = min(-(-columns // self.tiling.block), _LINE // ITEMSIZE[self.panels.dtype])
            start = self.panels.offset(as_indices((batch, panel + 1, 0, 0)))
            self.k.prefetch(self.panels.buffer, start + (turn * depth + step) * share)


def _reduction_loops(a: Stored) -> Extents:
    """The fewest loops over the reduced axes of `a` that move its address by constant steps."""
    extents = a.shape[2:]
    for merge_from in range(len(extents) - 1):
        loops = (*extents[:merge_from], math.prod(extents[merge_from:]))
        position = flatten(_any_index(loops), loops)
        offset = a.offset(_any_index(a.shape[:2]) + unflatten(position, extents))
        if offset.is_linear_in(position):
            return loops
    return extents


def _packed(k: KernelBuilder, b: Tensor, columns: int) -> Stored:
    """(batch, depth, n) as (batch, panel, depth, column), with zeros to fill the last panel."""
    batches, depth, n = b.shape
    count, missing = -(-n // columns), -n % columns
    widths = [(0, 0), (0, 0), (0, missing)]
    if isinstance(b, Stored) and (contents := b.contents) is not None:

        def pack(argument: Array) -> Array:
            whole = np.pad(contents(argument), widths) if missing else contents(argument)
            return whole.reshape(batches, depth, count, columns).transpose(0, 2, 1, 3)

        shape = batches, count, depth, columns
        return Stored.at(k, attrs.evolve(b.buffer, size=math.prod(shape), pack=pack), shape)
    split = padded(b, widths).reshaped(batches, depth, count, columns)
    return in_scratch(k, split.transposed((0, 2, 1, 3)))
