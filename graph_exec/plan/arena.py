"""Packing buffers into one block of memory, by when each is live."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from relay_lite.ir.dims import Size, larger, never_negative, typical

ALIGNMENT = 64  # A cache line, and the widest vector.


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


@attrs.frozen
class Lifetime:
    """A buffer that is live from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


@attrs.frozen
class Arena:
    offsets: list[int]
    nbytes: int
    peak_live_bytes: int
    """The most that is live in any one step, which no packing can beat."""


_TRIES, _NEAR_ENOUGH = 4, 1.02
_PRIORITIES: list[Callable[[Lifetime], tuple[int, int]]] = [
    lambda b: (-b.nbytes, b.first),
    lambda b: (-b.nbytes * (b.last - b.first + 1), b.first),
    lambda b: (b.first, -b.nbytes),
]


def plan_arena(buffers: Sequence[Lifetime]) -> Arena:
    """Gives each buffer an offset, so that no two that are live together overlap.

    The best packing is NP-hard to find. Placing the largest first nearly always reaches the lower
    bound. Where it does not, those that stuck out go first in the next try, and there are two other
    orders to start from.
    """
    change = [0] * (max((buffer.last for buffer in buffers), default=0) + 2)
    for buffer in buffers:
        change[buffer.first] += aligned(buffer.nbytes)
        change[buffer.last + 1] -= aligned(buffer.nbytes)
    peak = max(itertools.accumulate(change))

    best: Arena | None = None
    for priority in _PRIORITIES:
        ranks = [priority(buffer) for buffer in buffers]
        order = sorted(range(len(buffers)), key=ranks.__getitem__)
        for _ in range(_TRIES):
            offsets = _first_fit(buffers, order)
            ends = [o + aligned(buffer.nbytes) for o, buffer in zip(offsets, buffers, strict=True)]
            if best is None or max(ends, default=0) < best.nbytes:
                best = Arena(offsets, max(ends, default=0), peak)
            if best.nbytes <= peak * _NEAR_ENOUGH:
                return best
            order.sort(key=[end <= peak for end in ends].__getitem__)
    assert best is not None
    return best


def _first_fit(buffers: Sequence[Lifetime], order: Sequence[int]) -> list[int]:
    """Puts each buffer in turn at the lowest offset that is free for its whole life."""
    first, last, start, end = np.zeros((4, len(buffers)), np.int64)
    offsets = [0] * len(buffers)
    for placed, position in enumerate(order):
        buffer, size = buffers[position], aligned(buffers[position].nbytes)
        rivals = np.flatnonzero((first[:placed] <= buffer.last) & (last[:placed] >= buffer.first))
        rivals = rivals[np.argsort(start[rivals])]
        floors = np.concatenate([[0], np.maximum.accumulate(end[rivals])])
        fits = np.append(start[rivals] - floors[:-1] >= size, True)
        offsets[position] = offset = int(floors[fits.argmax()])
        first[placed], last[placed] = buffer.first, buffer.last
        start[placed], end[placed] = offset, offset + size
    return offsets


def plan_bins(buffers: Sequence[tuple[Size, int, int]]) -> tuple[list[int], list[Size]]:
    """Puts buffers whose bytes depend on the run, each given with its first and last step, in
    blocks called *bins*. Gives the number of each buffer's bin, and each bin's bytes.

    Offsets that suit one run would not suit the next, so a buffer takes over a whole bin, which is
    as large as the largest of its buffers in each run. Those that are typically largest go first.
    """
    bins: list[_Bin] = []
    chosen = [0] * len(buffers)
    for position in sorted(range(len(buffers)), key=lambda n: -typical(buffers[n][0])):
        nbytes, first, last = buffers[position]
        free = [number for number, each in enumerate(bins) if each.is_free(first, last)]
        # One that is large enough in every run is best, since a run may be far from typical.
        best = next((n for n in free if bins[n].covers(nbytes)), free[0] if free else len(bins))
        if not free:
            bins.append(_Bin())
        bins[best].add(nbytes, first, last)
        chosen[position] = best
    return chosen, [each.nbytes for each in bins]


class _Bin:
    def __init__(self) -> None:
        self._lifetimes: list[tuple[int, int]] = []
        self._sizes: list[Size] = []

    def is_free(self, first: int, last: int) -> bool:
        earlier = bisect.bisect(self._lifetimes, (last + 1,))
        return not earlier or self._lifetimes[earlier - 1][1] < first

    def covers(self, nbytes: Size) -> bool:
        return any(never_negative(size - nbytes) for size in self._sizes)

    def add(self, nbytes: Size, first: int, last: int) -> None:
        bisect.insort(self._lifetimes, (first, last))
        if not self.covers(nbytes):
            self._sizes.append(nbytes)

    @property
    def nbytes(self) -> Size:
        """The sizes are compared in pairs, which keeps the formula shallow."""
        sizes = self._sizes
        while len(sizes) > 1:
            sizes = [functools.reduce(larger, sizes[n : n + 2]) for n in range(0, len(sizes), 2)]
        return sizes[0]
