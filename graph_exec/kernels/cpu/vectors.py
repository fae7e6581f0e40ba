"""Laying a CPU's vectors over a shape, or along a row."""

from collections.abc import Iterator, Sequence

import attrs

from relay_lite.graph_exec.kernels.tools.rows import KEPT_BYTES, Combine, Element, Fold, Row, Values
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices
from relay_lite.graph_exec.loops.builder import LoopBuilder
from relay_lite.graph_exec.loops.index import Index, as_index, flatten, unflatten
from relay_lite.graph_exec.loops.program import Buffer, MemorySpace
from relay_lite.graph_exec.loops.values import Value, select
from relay_lite.ir.dims import Size, ceil_quotient, product, typical
from relay_lite.runtime.dtypes import ITEMSIZE

MOST_REGISTERS = 4
"""The most registers that one value spans. Several give the processor work to hide latency with."""


def vector_width(k: LoopBuilder, extent: Size) -> int:
    """The lanes to cover `extent` with, which may be more than one register holds."""
    native = k.machine.lanes()
    widths = [1 << power for power in range((native * MOST_REGISTERS).bit_length())]
    return min(widths, key=lambda w: -(-typical(extent) // w) * (4 * max(w, native) + native))


def merge_points(shape: Extents) -> list[int]:
    """The axes from which the trailing ones can be merged into one that vectors run along.

    Merging fills vectors when the last axis is short, but can turn a broadcast into a gather.
    """
    return [axis for axis in reversed(range(len(shape))) if shape[axis] not in (0, 1)] or [0]


def in_vectors(k: LoopBuilder, shape: Extents, merge_from: int) -> Iterator[Indices]:
    """A parallel loop over `shape`, with one vector of the merged trailing axes in an iteration."""
    outer, inner = shape[:merge_from], shape[merge_from:]
    extent = product(inner)
    width = vector_width(k, extent)
    with k.tasks(*outer, ceil_quotient(extent, width)) as (*index, step):
        k.charge(len(outer))
        for start, active in k.tile(step, width, extent):
            if isinstance(active, int) or width <= (narrow := k.machine.lanes()):
                with k.lanes(width, active) as lane:
                    yield (*index, *unflatten(start + lane, inner))
                continue
            # A loop covers a rest of unknown length, in a fraction of the code.
            parts = ceil_quotient(active, narrow)
            with k.serial(parts) as (part,), k.lanes(narrow, active - part * narrow) as lane:
                yield (*index, *unflatten(start + part * narrow + lane, inner))


@attrs.frozen
class VectorRow(Row):
    """A row along which vectors run. Each lane has a partial result, until the pass ends."""

    merge_from: int
    """The first of the row's axes that the vectors span."""
    width: int

    @staticmethod
    def of(
        k: LoopBuilder,
        shape: Extents,
        axes: Sequence[int],
        index: Indices,
        longest: int,
        merge_from: int,
    ) -> "VectorRow":
        """With the width that suits its length."""
        width = vector_width(k, product(shape[axis] for axis in axes[merge_from:]))
        return VectorRow(k, shape, axes, index, longest, merge_from, width)

    @property
    def _lanes(self) -> int:
        return self.width

    @property
    def _partial_results(self) -> int:
        return self._lanes

    def _positions(self) -> Iterator[Index]:
        outer, inner = self.extents[: self.merge_from], product(self.extents[self.merge_from :])
        with self.k.serial(*outer) as index:
            for offset in self.k.vectors(inner, self._lanes):
                yield flatten(index, outer) * inner + offset

    def _combined(self, partial: Values, combine: Combine) -> Values:
        lanes = self._lanes
        while lanes := lanes // 2:
            self.k.charge(1)
            partial = combine(*([x.part(start, lanes) for x in partial] for start in (0, lanes)))
        return partial

    def max(self, element: Element) -> Value:
        return self._extreme(Fold.GREATEST, element)

    def min(self, element: Element) -> Value:
        return self._extreme(Fold.LEAST, element)

    def _extreme(self, fold: Fold, element: Element) -> Value:
        """Any NaN is summed apart. Testing for one in each step would triple the step's latency,
        which is most of a short row's time."""

        def terms(index: Indices) -> Values:
            return [x, select(x.ne(x), x, 0)] if (x := element(index)).is_float else [x]

        def combine(a: Values, b: Values) -> Values:
            return [how(x, y) for how, x, y in zip((fold, Fold.SUM), a, b, strict=False)]

        found, *nans = self.reduce_many(combine, [fold.value, 0], terms)
        return select(nans[0].eq(0), found, nans[0]) if nans else found

    def keep(self, element: Element) -> Element:
        with self.k.when(False):
            dtype = element(self._at(as_index(0))).dtype
        if self.longest * ITEMSIZE[dtype] > KEPT_BYTES:
            return element
        buffer = Buffer(dtype, self.longest, MemorySpace.PRIVATE)
        for index in self:
            self.k.store(buffer, self.position(index), element(index))
        return lambda index: self.k.load(buffer, self.position(index))
