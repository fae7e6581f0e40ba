"""Choosing how to cut up a matmul, from the machine's registers and cache."""

import math

import attrs

from relay_lite.graph_exec.kernels.tools.arithmetic import sum_dtype
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, variable
from relay_lite.graph_exec.loops.values import Value, select, size_value
from relay_lite.ir.dims import Size, ceil_quotient, larger, typical
from relay_lite.runtime.dtypes import ITEMSIZE
from relay_lite.runtime.machine import Machine

_MAX_ROWS = 12  # Each may need a general register for its address.
_MAX_VECTORS = 8
_IN_FLIGHT = 8  # Multiply-adds that must be independent to keep two units of latency 4 busy.
_FEW_TILES = 12  # With fewer in a block, its panels would take most of the memory's bandwidth.
_SHARED_CACHE = 6  # A core's part of it, at a guess, as a multiple of its own.
_K_BLOCKED_TILES = 20
_LONGEST_K_BLOCK = 1024  # A float32 sum of this many terms is still accurate.
_REPEATED = 0.015  # The share of rows that may be computed twice, to spare a second tile's code.


@attrs.frozen
class Tiling:
    """A tile of the result stays in registers while the reduction runs."""

    rows: int
    vectors: int
    lanes: int
    block: Size = 1
    """How many tiles, one below the other, pass over a panel before the next panel is taken."""
    streams: bool = False
    """Whether the panels come from beyond the core's cache, and so are prefetched."""
    k_block: int | None = None
    """If the sum is too long to do at once, it is cut into K blocks of at most this many steps."""

    @property
    def columns(self) -> int:
        """The width of a tile, and so of a panel of the right operand."""
        return self.vectors * self.lanes

    def for_one_row(self, width: Size) -> "Tiling":
        """A tile over several of this one's panels, to have enough sums in flight. Each panel is a
        stream that the processor fetches ahead by itself."""
        panels = min(max(_IN_FLIGHT // self.vectors, 1), -(-typical(width) // self.columns))
        return Tiling(1, self.vectors * panels, self.lanes, k_block=self.k_block)

    def for_few_rows(self, height: int, dtype: str, depth: Size) -> "Tiling":
        """One block of equal tiles over this one's panels, so that a single tile's code serves."""
        rows = math.gcd(height, 1 << (self.rows.bit_length() - 1))
        k_block = None if sum_dtype(dtype, depth) == dtype else _LONGEST_K_BLOCK
        return Tiling(rows, self.vectors, self.lanes, height // rows, k_block=k_block)

    def cost(self, m: int, n: int) -> float:
        """One step of an (m, n) result's reduction, in vector multiply-adds. Loads mostly overlap
        with those, and the panel's, which come from further away, overlap less."""
        count = -(-m // self.rows)
        height, taller = divmod(m, count)
        sums = sum(
            many * max(rows * self.vectors, _IN_FLIGHT)
            for many, rows in ((taller, height + 1), (count - taller, height))
        )
        return -(-n // self.columns) * (sums + 0.5 * self.vectors * count + 0.35 * m)


def register_tile(machine: Machine, dtype: str, height: Size, width: Size) -> Tiling:
    # An unknown height counts as one that no tile leaves a remainder of.
    m, n = height if isinstance(height, int) else math.factorial(_MAX_ROWS), typical(width)
    lanes = min(machine.lanes(dtype), 1 << (n - 1).bit_length())
    # Besides the tile, the registers hold one row of the panel and one broadcast element.
    tiles = [
        Tiling(rows, vectors, lanes)
        for vectors in range(1, _MAX_VECTORS + 1)
        for rows in range(1, min(m, _MAX_ROWS) + 1)
        if (rows + 1) * vectors + 1 <= machine.registers
    ]
    return min(tiles, key=lambda tile: tile.cost(m, n))


def choose_tiling(
    machine: Machine, dtype: str, height: Size, width: Size, depth: Size, row_size: Size
) -> Tiling:
    """Tiles a (height, depth) by (depth, width) matmul, in which each further row of the left
    operand touches `row_size` more elements of memory."""
    tile = register_tile(machine, dtype, height, width)
    capacity, steps = machine.cache_bytes // ITEMSIZE[dtype], typical(depth)
    count, tile_size = ceil_quotient(height, tile.rows), tile.rows * typical(row_size)
    # With a row or two, the hints would be half of the loads. That pays only against main memory.
    cached = capacity // 2 if typical(height) > 2 else capacity * _SHARED_CACHE
    streams = steps * typical(width) > cached
    # A panel and the next one, which is on its way, must leave some of the cache free.
    longest = max(capacity // 5 * 2 // tile.columns, 1)
    if sum_dtype(dtype, depth) != dtype or (steps > longest and typical(count) > 1):
        k_block = min(longest, _LONGEST_K_BLOCK)
        block = evenly(count, _K_BLOCKED_TILES) if isinstance(count, int) else _K_BLOCKED_TILES
        return attrs.evolve(tile, block=block, streams=streams, k_block=k_block)
    if not streams:
        return tile  # All the panels stay cached, so the left operand and the result pass by.
    # Rows that fit beside the panels are read once, but the panels are read for each block. If few
    # fit, it costs less to read many rows again for each panel, from the cache that cores share.
    fitting = (capacity * 3 // 4 - 2 * steps * tile.columns) // tile_size
    if fitting < min(_FEW_TILES, typical(count)):
        fitting = max(_SHARED_CACHE * capacity // tile_size, _FEW_TILES)
    return attrs.evolve(tile, block=evenly(count, fitting), streams=True)


def evenly(count: Size, most: int) -> Size:
    """The size of the fewest equal parts."""
    return ceil_quotient(count, ceil_quotient(count, most))


@attrs.frozen
class Band:
    """The rows of one tile."""

    first: Index
    height: int
    is_full: Value | bool = True
    shortfall: int = 1
    """How many rows fewer it has if it is not full."""

    @staticmethod
    def numbered(k: KernelBuilder, number: Index, size: int, extent: Size) -> "Band":
        """There are two heights, close together: a low tile would leave the multipliers waiting
        for their own results. Registers cannot be counted at run time, so of an unknown extent the
        last band may still reach past the end."""
        count = ceil_quotient(extent, size)
        if isinstance(extent, int) and isinstance(count, int):
            height, shortfall = -(-extent // count), 1
            if height * count - extent <= _REPEATED * extent:
                return Band(overlapping(number, height, extent), height)
        elif not (shortfall := (height := size) // 3):
            return Band(number * size, size)
        full = larger(count - (height * count - extent) // shortfall, 0)
        first = number * (height - shortfall) + clamped(number, full + 1) * shortfall
        return Band(first, height, k.below(number, full), shortfall)


def overlapping(number: Index, size: int, extent: int) -> Index:
    """The start of one of the equal tiles that cover `extent`. The last may go back over the one
    before it, and store the same values again."""
    return clamped(number * size, extent - size + 1)


def clamped(index: Index, limit: Size) -> Index:
    """`index`, which is not negative, or else the last that is below `limit`."""
    if index.is_below(limit):
        return index
    last = size_value(limit - 1)
    return variable(select(index.value < last, index.value, last), 0, limit - 1)
