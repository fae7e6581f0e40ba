"""The schedule for operators that visit one axis in order, and the other axes in parallel."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from relay_lite.graph_exec.kernels.cpu.vectors import merge_points, sweep
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index
from relay_lite.ir.dims import product

Line: TypeAlias = Callable[[Index], Indices]
"""A line runs along one axis. This gives the whole index of each position on it."""


def for_each_line(
    k: KernelBuilder, shape: Extents, axis: int, body: Callable[[Line], None]
) -> None:
    """Builds a parallel loop. A vector holds neighbouring lines, where that is cheaper."""
    others = shape[:axis] + shape[axis + 1 :]

    def visit(index: Indices) -> None:
        body(lambda position: (*index[:axis], position, *index[axis:]))

    def singly() -> None:
        with k.parallel(*others) as index:
            visit(index)

    def in_vectors(merge_from: int) -> None:
        for index in sweep(k, others, merge_from):
            visit(index)

    if product(shape):
        merges = [] if k.machine.is_gpu else merge_points(k, others)
        k.cheapest([singly, *(functools.partial(in_vectors, first) for first in merges)])
