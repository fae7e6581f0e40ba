"""The schedule for kernels that make passes over rows: reductions, softmax and norms.

A row is all the elements that differ only in the reduced axes. Vectors run either along one row,
and are folded at its end, or across neighbouring rows. The cheaper way is kept. On a GPU, either a
group of workers shares a row and folds it as a tree, or each worker has a row of its own.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import attrs

from relay_lite.graph_exec.kernels.cpu.vectors import merge_points, sweep, vector_width
from relay_lite.graph_exec.kernels.tools.arithmetic import sum_dtype
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index, as_index, flatten, unflatten
from relay_lite.graph_exec.loops.program import Buffer, MemorySpace
from relay_lite.graph_exec.loops.values import Value, literal
from relay_lite.ir.dims import Size, bounds, ceil_quotient, product, select, typical
from relay_lite.runtime.dtypes import ITEMSIZE
from relay_lite.runtime.machine import Machine

Element: TypeAlias = Callable[[Index], Value]
"""A value for each position in a row."""

Combine: TypeAlias = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]

_SHORT_ROW = 16  # One worker reads this many neighbours about as fast as a group would.
_MANY_ROWS = 2048  # Enough to fill a GPU at one worker each.
_KEPT_BYTES = 16 * 1024  # Of the stack, and so of the first-level cache.
_USUAL_ROW = _KEPT_BYTES // 8


@attrs.frozen
class Row:
    k: KernelBuilder
    shape: Extents
    axes: Sequence[int]
    kept: Indices
    """The row's index in the other axes."""
    merge_from: int | None
    """If vectors run along the row, the first of the reduced axes that they span."""
    longest: int
    """What its length is at most."""

    @property
    def extents(self) -> Extents:
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def length(self) -> Size:
        return product(self.extents)

    @property
    def _width(self) -> int | None:
        if self.merge_from is None:
            return None
        return vector_width(self.k, product(self.extents[self.merge_from :]))

    @property
    def _parts(self) -> int:
        """How many partial results a fold keeps."""
        return self._width or 1

    def once(self) -> AbstractContextManager[None]:
        """For storing what the whole row gave."""
        return self.k.when(True)

    def at(self, position: Index) -> Indices:
        """The whole index of one of the row's elements."""
        reduced, kept = iter(unflatten(position, self.extents)), iter(self.kept)
        return tuple(
            next(reduced if axis in self.axes else kept) for axis in range(len(self.shape))
        )

    def positions(self) -> Iterator[Index]:
        """One pass over the row."""
        if not self.length:
            return
        outer = self.extents[: self.merge_from]
        inner = product(self.extents[len(outer) :])
        with self.k.serial(*outer) as index:
            for offset in self.k.vectors(inner, self._width) if self._width else [as_index(0)]:
                yield flatten(index, outer) * inner + offset

    def fold_many(
        self,
        initial: Sequence[Value],
        combine: Combine,
        element: Callable[[Index], Sequence[Value]],
    ) -> Sequence[Value]:
        """Reduces the row with a commutative and associative function of several values."""
        totals = [self.k.local(value, self._width) for value in initial]
        for position in self.positions():
            combined = combine([total.get() for total in totals], element(position))
            for total, value in zip(totals, combined, strict=True):
                total.set(value)
        return self._gathered([total.get() for total in totals], combine)

    def _gathered(self, result: Sequence[Value], combine: Combine) -> Sequence[Value]:
        """Folds the partial results into one."""
        lanes = self._width or 1
        while lanes > 1:
            lanes //= 2
            self.k.charge(1)
            result = combine(
                *([value.part(start, lanes) for value in result] for start in (0, lanes))
            )
        return result

    def fold(
        self, initial: Value, combine: Callable[[Value, Value], Value], element: Element
    ) -> Value:
        return self.fold_many([initial], lambda a, b: [combine(*a, *b)], lambda p: [element(p)])[0]

    def sum_dtype(self, dtype: str) -> str:
        return sum_dtype(dtype, self.longest // self._parts)

    def sum(self, dtype: str, element: Element) -> Value:
        wide = self.sum_dtype(dtype)
        total = self.fold(literal(0, wide), Value.__add__, lambda p: element(p).converted(wide))
        return total.converted(dtype)

    def keep(self, dtype: str, element: Element) -> Element:
        """The same values, computed once for several passes if the row is short enough to store."""
        if self._width is None or self.longest * ITEMSIZE[dtype] > _KEPT_BYTES:
            return element
        buffer = Buffer(dtype, self.longest, MemorySpace.PRIVATE)
        for position in self.positions():
            self.k.store(buffer, position, element(position))
        return functools.partial(self.k.load, buffer)


@attrs.frozen
class _GroupRow(Row):
    """A row whose elements are dealt out in turn to a group of workers."""

    worker: Index

    @property
    def _parts(self) -> int:
        return typical(self.worker.high) + 1

    def once(self) -> AbstractContextManager[None]:
        return self.k.when(self.k.below(self.worker, 1))

    def positions(self) -> Iterator[Index]:
        with self.k.serial(ceil_quotient(self.length, self._parts)) as (step,):
            yield from self.k.if_below(step * self._parts + self.worker, self.length)

    def _gathered(self, result: Sequence[Value], combine: Combine) -> Sequence[Value]:
        """Halves the partial results until one is left, in shared memory. Every worker gets it."""
        k, count = self.k, self._parts
        buffers = [Buffer(value.dtype, count, MemorySpace.SHARED) for value in result]

        def publish(values: Sequence[Value]) -> None:
            for buffer, value in zip(buffers, values, strict=True):
                k.store(buffer, self.worker, value)

        publish(result)
        k.barrier()
        while count := count // 2:
            with k.when(k.below(self.worker, count)):
                publish(
                    combine(*([k.load(b, self.worker + n) for b in buffers] for n in (0, count)))
                )
            k.barrier()
        return [k.load(buffer, 0) for buffer in buffers]


def _workers_for_a_row(machine: Machine, shape: Extents, axes: Sequence[int]) -> int:
    """Neighbouring workers should read neighbouring elements, and there should be enough."""
    shape = tuple(map(typical, shape))
    length = typical(product(shape[axis] for axis in axes))
    if length <= _SHORT_ROW:
        return 1
    is_consecutive = product(shape[axes[-1] + 1 :]) == 1
    if not is_consecutive and typical(product(shape)) // length >= _MANY_ROWS:
        return 1
    return min(machine.workers, max(32, 1 << (length // 8).bit_length()))


def for_each_row(
    k: KernelBuilder, shape: Extents, axes: Sequence[int], body: Callable[[Row], None]
) -> None:
    """Builds a parallel loop that runs `body` on each row. `axes` must rise."""
    for flag, longest in length_classes(product(shape[axis] for axis in axes)):
        with k.provided(flag):
            _rows_up_to(k, shape, axes, body, longest)


def length_classes(length: Size) -> list[tuple[Size, int]]:
    """Whether a row is in each class, as 0 or 1, and the longest in it. What is safe for a row of
    any length is too slow for the usual ones."""
    shortest, longest = bounds(length)
    if shortest > _USUAL_ROW or longest <= _USUAL_ROW or shortest == longest:
        return [(1, longest)]
    is_long = select(length - _USUAL_ROW, 1, 0)
    return [(1 - is_long, _USUAL_ROW), (is_long, longest)]


def _rows_up_to(
    k: KernelBuilder, shape: Extents, axes: Sequence[int], body: Callable[[Row], None], longest: int
) -> None:
    kept = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)

    def along(merge_from: int) -> None:
        with k.parallel(*kept) as index:
            body(Row(k, shape, axes, index, merge_from, longest))

    def across(merge_from: int) -> None:
        for index in sweep(k, kept, merge_from):
            body(Row(k, shape, axes, index, None, longest))

    if not k.machine.is_gpu:
        extents = tuple(shape[axis] for axis in axes)
        ways = [functools.partial(along, axis) for axis in merge_points(k, extents)]
        k.cheapest(ways + [functools.partial(across, axis) for axis in merge_points(k, kept)])
    elif (workers := _workers_for_a_row(k.machine, shape, axes)) == 1:
        across(0)
    else:
        with k.groups(*kept, workers=workers) as (*index, worker):
            body(_GroupRow(k, shape, axes, tuple(index), None, longest, worker))
