"""Choosing how to cut up a matrix product, from the machine's registers and cache."""

import math

import attrs

from relay_lite.graph_exec.loops.program import Machine
from relay_lite.ir.dims import Size, ceil_quotient, typical
from relay_lite.runtime.dtypes import ITEMSIZE

_MAX_ROWS = 12  # Each may need a general register for its address.
_MAX_VECTORS = 8
_IN_FLIGHT = 8  # Multiply-adds that must be independent to keep two units of latency 4 busy.


@attrs.frozen
class Tiling:
    """A tile of the result stays in registers while the whole reduction runs."""

    rows: int
    vectors: int
    lanes: int
    block: Size
    """How many tiles, one below the other, pass over a panel before the next panel is taken."""

    @property
    def columns(self) -> int:
        """The width of a tile, and so of a panel of the right operand."""
        return self.vectors * self.lanes


def _step_cost(rows: int, vectors: int) -> float:
    """One step of the reduction, in multiply-adds. Loads mostly overlap with them, and those of the
    panel, which come from further away, overlap less."""
    return max(rows * vectors, _IN_FLIGHT) + 0.5 * vectors + 0.35 * rows if rows else 0


def choose_tiling(
    machine: Machine, dtype: str, height: Size, width: Size, depth: Size, row_size: Size
) -> Tiling:
    """For a (height, depth) by (depth, width) product, in which each further row of the left
    operand touches `row_size` more elements of memory."""
    # An unknown height counts as one that no tile leaves a remainder of.
    m, n = height if isinstance(height, int) else math.factorial(_MAX_ROWS), typical(width)
    lanes = min(machine.lanes(dtype), 1 << (n - 1).bit_length())

    def cost(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        panel = m // rows * _step_cost(rows, vectors) + _step_cost(m % rows, vectors)
        return -(-n // (vectors * lanes)) * panel

    # Besides the tile, the registers hold one row of the panel and one broadcast element.
    tiles = [
        (rows, vectors)
        for vectors in range(1, _MAX_VECTORS + 1)
        for rows in range(1, min(m, _MAX_ROWS) + 1)
        if (rows + 1) * vectors + 1 <= machine.registers
    ]
    rows, vectors = min(tiles, key=cost)

    budget = machine.cache_bytes // 2 // ITEMSIZE[dtype]
    if (
        typical(depth) * n <= budget
    ):  # All the panels stay cached, so both operands and the result stream.
        return Tiling(rows, vectors, lanes, block=1)
    count, fitting = ceil_quotient(height, rows), max(budget // (rows * typical(row_size)), 1)
    return Tiling(rows, vectors, lanes, ceil_quotient(count, ceil_quotient(count, fitting)))
