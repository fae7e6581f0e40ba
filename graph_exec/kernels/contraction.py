"""Matrix products, register-tiled. Convolutions use the same schedule.

The right operand is packed into panels, each as wide as a tile, so that the inner loop reads it
consecutively: at compile time if it is a constant, else by a first phase. The left operand is read
where it lies, one broadcast element at a time. `blocks.py` has the inner loops for a GPU.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.graph_exec.kernels.arithmetic import cast, sum_dtype, widened, working_dtype
from relay_lite.graph_exec.kernels.blocks import choose_block, multiply_in_blocks
from relay_lite.graph_exec.kernels.movement import padded
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.rows import Row, for_each_row
from relay_lite.graph_exec.kernels.sweep import in_memory, in_scratch
from relay_lite.graph_exec.kernels.tensors import (
    Extents,
    Indices,
    Sink,
    Stored,
    Tensor,
    as_indices,
    unbroadcast,
)
from relay_lite.graph_exec.kernels.tiling import Tiling, choose_tiling
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, IndexLike, flatten, unflatten, variable
from relay_lite.graph_exec.loops.program import Buffer, Scope
from relay_lite.graph_exec.loops.sizes import size_value
from relay_lite.graph_exec.loops.values import INDEX, Counter, Value, literal, multiply_add, select
from relay_lite.ir.dims import Size, ceil_quotient, product, smaller, typical
from relay_lite.ops.contraction import BatchMatmul, MatrixProduct
from relay_lite.runtime.dtypes import ITEMSIZE

_LINE = 64  # Bytes in a cache line.
_THIN = 2  # Rows or columns.
_RUN = 1024  # Steps of a very long sum that are added up in float32.


@schedule.register
def _matmul(op: MatrixProduct, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    a, b = _oriented(a, op.transpose_a), _oriented(b, op.transpose_b)
    m, (depth, n) = product(a.shape[:-1]), b.shape
    _multiply(k, out.reshaped(1, m, n), a.reshaped(1, m, depth), b.reshaped(1, depth, n))


@schedule.register
def _batch_matmul(op: BatchMatmul, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    _multiply(k, out, _oriented(a, op.transpose_a), _oriented(b, op.transpose_b))


def _multiply(k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    (batches, m, n), depth = out.shape, a.shape[-1]
    is_constant = isinstance(b, Stored) and b.contents is not None
    if typical(n) > _THIN and (typical(m) > _THIN or (is_constant and not k.machine.is_gpu)):
        contract(k, out, as_left_operand(k, a, out.dtype), b)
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


def _oriented(x: Tensor, transpose: bool) -> Tensor:
    rank = len(x.shape)
    return x.transposed([*range(rank - 2), rank - 1, rank - 2]) if transpose else x


def _any_index(shape: Extents) -> Indices:
    return tuple(variable(Counter(INDEX, 1), 0, extent - 1) for extent in shape)


def as_left_operand(k: KernelBuilder, x: Tensor, dtype: str) -> Stored:
    """`x` in memory, cast to `dtype` and widened, with its last axis consecutive."""
    if isinstance(x, Stored) and x.dtype == dtype == working_dtype(dtype) and x.size:
        index = _any_index(x.shape)
        if not (x.offset(index) - index[-1]).variables & index[-1].variables:
            return x
    return in_scratch(k, x.mapped(working_dtype(dtype), lambda value: widened(cast(value, dtype))))


def contract(k: KernelBuilder, out: Sink, a: Stored, b: Tensor) -> None:
    """out[batch, m, n] = the sum over r of a[batch, m, *r] * b[batch, flat r, n].

    The reduction may span several axes of `a`, such as a convolution's window and channels. Either
    operand's batch may be 1.
    """
    (batches, m, n), depth = out.shape, b.shape[1]
    if k.machine.is_gpu:
        shape = choose_block(k.machine, *map(typical, (m, n, depth)))
        multiply_in_blocks(k, out, a, _packed(k, b, shape.columns), shape)
        return
    tiling = choose_tiling(k.machine, a.dtype, m, n, depth, a.shape[-1])
    tiles = _Product(k, tiling, a, _packed(k, b, tiling.columns), out)
    panels, blocks = tiles.panels.shape[1], ceil_quotient(m, tiling.rows * tiling.block)
    with k.parallel(batches, blocks, panels, tiling.block) as (batch, block, panel, turn):
        for first_row, rows in _row_tiles(k, block * tiling.block + turn, tiling.rows, m):
            tile = tiles.tile(batch, rows, panel, turn)
            # A loop over the finished tile keeps the code small however long the epilogue is.
            for first_column, columns in k.tile(panel, tiling.columns, n):
                with k.serial(len(rows)) as (i,):
                    for row in k.if_below(first_row + i, m):
                        for column in k.vectors(columns, tiling.lanes):
                            value = cast(tile[i, column], out.dtype)
                            out[batch, row, first_column + column] = value


def _row_tiles(
    k: KernelBuilder, number: Index, size: int, m: Size
) -> Iterator[tuple[Index, list[Index]]]:
    """A tile's first row, and all its rows. Registers cannot be counted at run time, so a last
    tile of unknown height is a whole one that repeats the last row."""
    if isinstance(m % size, int):
        for first, height in k.tile(number, size, m):
            yield first, [first + row for row in range(typical(height))]
        return
    for known in k.if_below(number, ceil_quotient(m, size)):
        rows, last = ((known * size + row).value for row in range(size)), size_value(m - 1)
        yield known * size, [variable(select(row < last, row, last), 0, m - 1) for row in rows]


@attrs.frozen
class _Product:
    k: KernelBuilder
    tiling: Tiling
    left: Stored
    panels: Stored
    out: Sink

    def tile(self, batch: Index, rows: Sequence[Index], panel: Index, turn: Index) -> Stored:
        """The inner loop: some rows of the left operand times one panel, summed in registers."""
        k, lanes, dtype = self.k, self.tiling.lanes, self.left.dtype
        left_batch, right_batch = (
            unbroadcast(batch, x.shape[0], self.out.shape[0]) for x in (self.left, self.panels)
        )
        shape, wide = (len(rows), self.tiling.columns), sum_dtype(dtype, self.panels.shape[2])
        tile = Stored.at(k, Buffer(wide, product(shape), Scope.PRIVATE), shape)
        with k.lanes(lanes, lanes) as lane:
            columns = [lane + start for start in range(0, self.tiling.columns, lanes)]
            places = list(itertools.product(range(len(rows)), columns))
            for place in places if wide != dtype else ():
                tile.sink()[place] = literal(0, wide)
            for first, loops in self._runs(in_parts=wide != dtype):
                totals = {place: k.local(literal(0, dtype)) for place in places}
                with k.serial(*loops) as counters:
                    step = first + flatten(counters, loops)
                    self._fetch_ahead(right_batch, panel, turn, step)
                    loaded = {c: self.panels[right_batch, panel, step, c] for c in columns}
                    vectors = {
                        c: widened(cast(value, self.out.dtype)) for c, value in loaded.items()
                    }
                    within = unflatten(step, self.left.shape[2:])
                    for (row, column), total in totals.items():
                        element = self.left[left_batch, rows[row], *within]
                        total.set(multiply_add(element, vectors[column], total.get()))
                for place, total in totals.items():
                    value = total.get().converted(wide)
                    if wide != dtype:
                        value += k.load(tile.buffer, tile.offset(as_indices(place)))
                    tile.sink()[place] = value
        return tile

    def _runs(self, in_parts: bool) -> Iterator[tuple[IndexLike, Extents]]:
        """The first step and the loops of each stretch that is summed in registers."""
        *outer, inner = loops = _reduction_loops(self.left)
        if not in_parts:
            yield 0, loops
            return
        with self.k.serial(*outer, ceil_quotient(inner, _RUN)) as (*index, part):
            for start, length in self.k.tile(part, _RUN, inner):
                yield flatten(index, outer) * inner + start, (length,)

    def _fetch_ahead(self, batch: Index, panel: Index, turn: Index, step: Index) -> None:
        """The tiles of a block each fetch a share of the next panel, so none has to wait for it."""
        if self.tiling.block != 1:
            _, _, depth, columns = self.panels.shape
            share = smaller(
                ceil_quotient(columns, self.tiling.block), _LINE // ITEMSIZE[self.panels.dtype]
            )
            start = self.panels.offset(as_indices((batch, panel + 1, 0, 0)))
            self.k.prefetch(self.panels.buffer, start + (turn * depth + step) * share)


def _reduction_loops(a: Stored) -> Extents:
    """The fewest loops over the reduced axes of `a` that move its address by constant steps."""
    extents = a.shape[2:]
    for merge_from in range(len(extents) - 1):
        loops = (*extents[:merge_from], product(extents[merge_from:]))
        position = flatten(_any_index(loops), loops)
        offset = a.offset(_any_index(a.shape[:2]) + unflatten(position, extents))
        if offset.is_linear_in(position):
            return loops
    return extents


def _packed(k: KernelBuilder, b: Tensor, columns: int) -> Stored:
    """(batch, depth, n) as (batch, panel, depth, column), with zeros to fill the last panel."""
    batches, depth, n = b.shape
    count = ceil_quotient(n, columns)
    widths: list[Any] = [(0, 0), (0, 0), (0, missing := count * columns - n)]
    if isinstance(b, Stored) and (pack := b.contents) is not None:
        pack = pack.then(np.pad, tuple(widths)) if missing else pack
        pack = pack.then(np.reshape, (batches, depth, count, columns)).then(np.swapaxes, 1, 2)
        shape = batches, count, depth, columns
        return Stored.at(k, attrs.evolve(b.buffer, size=product(shape), pack=pack), shape)
    split = padded(b, widths).reshaped(batches, depth, count, columns)
    return in_scratch(k, split.transposed((0, 2, 1, 3)))
