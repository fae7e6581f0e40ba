"""The schedule for kernels whose elements are independent: one vector for each iteration."""

import functools
from collections.abc import Iterator

import attrs

from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices, Sink, Stored, Tensor
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import unflatten
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.ir.dims import Size, ceil_quotient, product, typical

MOST_REGISTERS = 4
"""The most that one value spans. That gives the processor independent work to hide latency with."""


def vector_width(k: KernelBuilder, extent: Size) -> int:
    """The lanes to cover `extent` with, which may be more than one register holds."""
    if k.machine.is_gpu:
        return 1
    native = k.machine.lanes()
    widths = [1 << power for power in range((native * MOST_REGISTERS).bit_length())]
    return min(widths, key=lambda w: -(-typical(extent) // w) * (4 * max(w, native) + native))


def merge_points(k: KernelBuilder, shape: Extents) -> list[int]:
    """The axes from which the trailing ones can be merged into one that vectors run along.

    Merging fills vectors when the last axis is short, but can turn a broadcast into a gather.
    """
    if k.machine.is_gpu:
        return [0]
    return [axis for axis in reversed(range(len(shape))) if shape[axis] not in (0, 1)] or [0]


def sweep(k: KernelBuilder, shape: Extents, merge_from: int) -> Iterator[Indices]:
    """A parallel loop over each index of `shape`."""
    outer, inner = shape[:merge_from], shape[merge_from:]
    extent = product(inner)
    width = vector_width(k, extent)
    with k.parallel(*outer, ceil_quotient(extent, width)) as (*index, step):
        k.charge(len(outer))
        for start, active in k.tile(step, width, extent):
            with k.lanes(width, active) as lane:
                yield (*index, *unflatten(start + lane, inner))


def store_all(k: KernelBuilder, out: Sink, source: Tensor) -> None:
    def build(merge_from: int) -> None:
        for index in sweep(k, out.shape, merge_from):
            out[index] = source[index]

    if source.size:
        k.cheapest([functools.partial(build, axis) for axis in merge_points(k, out.shape)])


def in_scratch(k: KernelBuilder, source: Tensor) -> Stored:
    """A row-major copy, made by a parallel loop of its own."""
    copy = Stored.new(k, source.dtype, source.shape, MemorySpace.SCRATCH)
    store_all(k, copy.sink(), source)
    return copy


def in_memory(k: KernelBuilder, source: Tensor) -> Stored:
    """`source` in a form that is cheap to read many times."""
    return source if isinstance(source, Stored) else in_scratch(k, source)


def in_rows(k: KernelBuilder, source: Tensor) -> Stored:
    """`source` with its last axis consecutive. A constant is rearranged at compile time."""
    if isinstance(source, Stored) and source.has_consecutive_rows:
        return source
    if isinstance(source, Stored) and source.contents is not None:
        return Stored.at(k, attrs.evolve(source.buffer, pack=source.contents), source.shape)
    return in_scratch(k, source)
