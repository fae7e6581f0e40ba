"""Rows that a GPU's work-group shares, and reduces as a tree in shared memory."""

import contextlib
from collections.abc import Iterator, Sequence

import attrs

from relay_lite.graph_exec.kernels.tools.rows import Combine, Row, Values
from relay_lite.graph_exec.kernels.tools.tensors import Extents
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.program import Buffer, MemorySpace
from relay_lite.ir.dims import ceil_quotient, product, typical
from relay_lite.runtime.machine import Machine

_SHORT_ROW = 16  # One worker reads this many neighbours about as fast as a group would.
_MANY_ROWS = 2048  # This many fill a GPU, at one worker each.


def workers_for_a_row(machine: Machine, shape: Extents, axes: Sequence[int]) -> int:
    """How many workers share a row, so that neighbours read neighbours and the GPU is full."""
    shape = tuple(map(typical, shape))
    length = typical(product(shape[axis] for axis in axes))
    if length <= _SHORT_ROW:
        return 1
    is_consecutive = product(shape[axes[-1] + 1 :]) == 1
    if not is_consecutive and typical(product(shape)) // length >= _MANY_ROWS:
        return 1
    return min(machine.workers, max(32, 1 << (length // 8).bit_length()))


@attrs.frozen
class GroupRow(Row):
    """A row whose elements are dealt out in turn to the workers of a group."""

    worker: Index

    def once(self) -> contextlib.AbstractContextManager[None]:
        return self.k.when(self.k.below(self.worker, 1))

    @property
    def _partial_results(self) -> int:
        return typical(self.worker.high) + 1

    def _positions(self) -> Iterator[Index]:
        workers = self._partial_results
        with self.k.serial(ceil_quotient(self.length, workers)) as (step,):
            yield from self.k.if_below(step * workers + self.worker, self.length)

    def _combined(self, partial: Values, combine: Combine) -> Values:
        """Halves the partial results until one is left, which every worker then reads."""
        k, count = self.k, self._partial_results
        buffers = [Buffer(value.dtype, count, MemorySpace.SHARED) for value in partial]

        def publish(values: Values) -> None:
            for buffer, value in zip(buffers, values, strict=True):
                k.store(buffer, self.worker, value)

        publish(partial)
        k.barrier()
        while count := count // 2:
            with k.when(k.below(self.worker, count)):
                halves = ([k.load(b, self.worker + n) for b in buffers] for n in (0, count))
                publish(combine(*halves))
            k.barrier()
        return [k.load(buffer, 0) for buffer in buffers]
