"""The inner loops of every matmul on a CPU: a tile of the result, summed in registers.

The right operand is in panels, each as wide as a tile, so that a step reads it consecutively. The
left operand is read where it lies, one broadcast element at a time.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import attrs

from relay_lite.graph_exec.kernels.cpu.tiling import Band, Tiling, clamped
from relay_lite.graph_exec.kernels.cpu.vectors import MOST_REGISTERS
from relay_lite.graph_exec.kernels.tools.arithmetic import sum_dtype
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Sink, Stored, any_index, as_indices
from relay_lite.graph_exec.loops.builder import negated
from relay_lite.graph_exec.loops.index import Index, IndexLike, as_index, flatten, unflatten
from relay_lite.graph_exec.loops.program import CACHE_LINE, MemorySpace
from relay_lite.graph_exec.loops.values import Value, literal, multiply_add, widened
from relay_lite.ir.dims import Size, ceil_quotient, product, typical
from relay_lite.runtime.dtypes import ITEMSIZE

_FEW = 8  # Steps, such as a window's width, that are not worth a loop.
_MOST_STREAMS = 8


@attrs.frozen
class TiledMatmul:
    """out[m, n] = the sum over r of left[m, *r] * panels[n // columns, flat r, n % columns]."""

    k: KernelBuilder
    tiling: Tiling
    left: Stored
    panels: Stored
    out: Sink

    def whole(self) -> None:
        """Computes it all in one iteration of a parallel loop. The tiling must have one block."""
        with self.k.serial(self.panels.shape[0]) as (panel,):
            self.block(as_index(0), panel)

    def tile(self, block: Index, panel: Index, turn: Index) -> None:
        """One tile of a block, for a tiling that has no K blocks."""
        k, loops = self.k, _reduction_loops(self.left)
        for band in self._band(block, turn):
            with k.outlined():
                shape = band.height, self.tiling.columns
                sums = Stored.new(k, self.left.dtype, shape, MemorySpace.PRIVATE)
                for rows in self._rows(band):
                    for place, total in self._sums(rows, panel, turn, 0, loops):
                        sums[place] = total
                with k.prefetched():
                    self._finish(sums, band, panel)

    def block(self, block: Index, panel: Index) -> None:
        """All the tiles of a block. A K block of the panel serves them all while it is cached."""
        k, tiling = self.k, self.tiling
        if tiling.k_block is None:
            with k.serial(tiling.block) as (turn,):
                self.tile(block, panel, turn)
            return
        wide = sum_dtype(self.left.dtype, self.panels.shape[1])
        shape = tiling.block, tiling.rows, tiling.columns
        sums = Stored.new(k, wide, shape, MemorySpace.THREAD_LOCAL)
        for position in k.vectors(sums.size, tiling.lanes):
            k.store(sums.buffer, position, literal(0, wide))
        for first, length in self._k_blocks(tiling.k_block):
            with k.serial(tiling.block) as (turn,):
                for band in self._band(block, turn):
                    with k.outlined():
                        for rows in self._rows(band):
                            for at, total in self._sums(rows, panel, turn, first, (length,)):
                                sums[turn, *at] = sums[turn, *at] + total.converted(wide)
        with k.serial(tiling.block) as (turn,):
            for band in self._band(block, turn):
                self._finish(sums.part(turn), band, panel)

    def _finish(self, sums: Stored, band: Band, panel: Index) -> None:
        """Stores a tile. A loop over its rows keeps the code small however long the epilogue is."""
        k, (m, n), lanes = self.k, self.out.shape, self.tiling.lanes

        def store(first_column: Index, columns: Size, width: int) -> None:
            with k.serial(band.height) as (i,), k.when(self._is_in(band, i)):
                for row in k.if_below(band.first + i, m):
                    for column in k.vectors(columns, width, unrolled=True):
                        self.out[row, first_column + column] = sums[i, column]

        for first, columns in k.tile(panel, self.tiling.columns, n):
            # Values that span several registers hide the latency of a long epilogue.
            widest = math.gcd(columns, lanes * MOST_REGISTERS) if isinstance(columns, int) else 1
            k.widest(functools.partial(store, first, columns), max(widest, lanes), lanes)

    def _band(self, block: Index, turn: Index) -> Iterator[Band]:
        """The rows of one tile, if there is such a tile. The last block may have fewer."""
        size, m = self.tiling.rows, self.out.shape[0]
        for number in self.k.if_below(block * self.tiling.block + turn, ceil_quotient(m, size)):
            yield Band.numbered(self.k, number, size, m)

    def _rows(self, band: Band) -> Iterator[list[Index]]:
        """The rows of a band, in a branch for each height. Past the end, the last row repeats."""
        m, rows = self.out.shape[0], [band.first + row for row in range(band.height)]
        rows = rows if isinstance(m, int) else [clamped(row, m) for row in rows]
        with self.k.when(band.is_full):
            yield rows
        if band.is_full is not True:
            with self.k.when(negated(band.is_full)):
                yield rows[: -band.shortfall]

    def _is_in(self, band: Band, row: Index) -> Value | bool:
        if isinstance(band.is_full, bool):
            return band.is_full or self.k.below(row, band.height - band.shortfall)
        return band.is_full | (row.value < band.height - band.shortfall)

    def _sums(
        self, rows: Sequence[Index], panel: Index, turn: Index, first: IndexLike, loops: Extents
    ) -> Iterator[tuple[tuple[int, Index], Value]]:
        """Each vector of a tile and its place there, summed over the steps from `first`."""
        k, lanes, (*outer, inner) = self.k, self.tiling.lanes, loops
        with k.lanes(lanes, lanes) as lane:
            columns = [lane + start for start in range(0, self.tiling.columns, lanes)]
            places = itertools.product(range(len(rows)), columns)
            totals = {place: k.local(0, self.left.dtype) for place in places}
            with k.serial(*outer) as index, k.serial(inner, unrolled=typical(inner) < _FEW) as last:
                step = flatten(index + last, loops)
                self._prefetch_panel(panel, turn, first, product(loops), step)
                loaded = {column: self.panels[panel, first + step, column] for column in columns}
                vectors = {c: widened(x.converted(self.out.dtype)) for c, x in loaded.items()}
                within = unflatten(first + step, self.left.shape[1:])
                for (row, column), total in totals.items():
                    element = self.left[rows[row], *within]
                    total.set(multiply_add(element, vectors[column], total.get()))
            for place, total in totals.items():
                yield place, total.get()

    def _k_blocks(self, longest: int) -> Iterator[tuple[Index, Size]]:
        """The first step of each K block, and its length."""
        *outer, inner = _reduction_loops(self.left)
        if isinstance(inner, int) and inner:
            longest = -(-inner // -(-inner // longest))
        with self.k.serial(*outer, ceil_quotient(inner, longest)) as (*index, part):
            for start, length in self.k.tile(part, longest, inner):
                yield flatten(index, outer) * inner + start, length

    def _prefetch_panel(
        self, panel: Index, turn: Index, first: IndexLike, length: Size, step: Index
    ) -> None:
        """The tiles of a block each fetch a share of what follows the steps that they pass over, so
        none has to wait for it. Past the last panel lie the next kernel's weights."""
        if not self.tiling.streams:
            return
        columns, block = self.tiling.columns, typical(self.tiling.block)
        line = CACHE_LINE // ITEMSIZE[self.panels.dtype]
        # Memory delivers more to several streams than to one, and few rows are bound by that.
        count = max(-(-columns // (block * line)), _MOST_STREAMS // block**2)
        start = self.panels.offset(as_indices((panel, first, 0))) + length * columns
        along = (turn * length + step) * -(-columns // (block * count))
        for stream in range(count):
            ahead = start + along + length * (columns * stream // count)
            self.k.prefetch(self.panels.buffer, ahead)


def _reduction_loops(a: Stored) -> Extents:
    """The fewest loops over the reduced axes of `a` that move its address by constant steps."""
    extents = a.shape[1:]
    for merge_from in range(len(extents) - 1):
        loops = (*extents[:merge_from], product(extents[merge_from:]))
        position = flatten(any_index(loops), loops)
        offset = a.offset(any_index(a.shape[:1]) + unflatten(position, extents))
        if offset.is_linear_in(position):
            return loops
    return extents
