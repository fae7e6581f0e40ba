"""Scans and scatters. Each visits one axis in order, and the other axes in parallel."""

import functools
import operator
from collections.abc import Callable
from typing import TypeAlias

from relay_lite.graph_exec.kernels.cpu.vectors import merge_points, store_all, sweep
from relay_lite.graph_exec.kernels.indexing import checker
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.tools.arithmetic import (
    cast,
    maximum,
    minimum,
    sum_dtype,
    widened,
    working_dtype,
)
from relay_lite.graph_exec.kernels.tools.rows import length_classes
from relay_lite.graph_exec.kernels.tools.tensors import Extents, Indices, Sink, Stored, Tensor
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.loops.values import Value, literal, select
from relay_lite.ir.dims import product
from relay_lite.ops.scans import Cumprod, LinearRecurrence, Scan
from relay_lite.ops.scatter import ScatterElements
from relay_lite.runtime.dtypes import FLOATS

_Line: TypeAlias = Callable[[Index], Indices]
"""The whole index of each position along one axis."""
_Combiners: TypeAlias = dict[str, Callable[[Value, Value], Value]]

_ON_NUMBERS: _Combiners = {"add": operator.add, "mul": operator.mul, "min": minimum, "max": maximum}
_ON_BOOLS: _Combiners = _ON_NUMBERS | {"add": operator.or_, "mul": operator.and_}


def _for_each_line(
    k: KernelBuilder, shape: Extents, axis: int, body: Callable[[_Line], None]
) -> None:
    """A parallel loop. A vector holds neighbouring lines, unless that costs more than it saves."""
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


@schedule.register
def _scan(op: Scan, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    terms = x.reshaped(*out.shape) if op.axis is None else x
    axis, is_product = (op.axis or 0) % len(out.shape), isinstance(op, Cumprod)
    combine = operator.mul if is_product else operator.add

    def run(wide: str, at: _Line) -> None:
        total = k.local(literal(int(is_product), wide))
        with k.serial(out.shape[axis]) as (position,):
            before = total.get()
            after = combine(before, cast(cast(terms[at(position)], out.dtype), wide))
            out[at(position)] = cast(before if op.exclusive else after, out.dtype)
            total.set(after)

    if is_product or out.dtype not in FLOATS:
        # A product may leave float32's range and come back.
        wide = "float64" if out.dtype in FLOATS else out.dtype
        _for_each_line(k, out.shape, axis, functools.partial(run, wide))
        return
    for flag, longest in length_classes(out.shape[axis]):
        wide = sum_dtype(working_dtype(out.dtype), longest)
        with k.provided(flag):
            _for_each_line(k, out.shape, axis, functools.partial(run, wide))


@schedule.register
def _recurrence(
    op: LinearRecurrence, k: KernelBuilder, out: Sink, factors: Tensor, terms: Tensor
) -> None:
    axis = op.axis % len(out.shape)

    def run(at: _Line) -> None:
        total = k.local(literal(0, working_dtype(out.dtype)))
        with k.serial(out.shape[axis]) as (position,):
            factor, term = widened(factors[at(position)]), widened(terms[at(position)])
            starts = factor.eq(0) | position.value.eq(0)
            after = select(starts, term, factor * total.get() + term)
            out[at(position)] = cast(after, out.dtype)
            total.set(after)

    _for_each_line(k, out.shape, axis, run)


@schedule.register
def _scatter(
    op: ScatterElements, k: KernelBuilder, out: Sink, x: Tensor, indices: Tensor, updates: Tensor
) -> None:
    """Two lines never meet. Lanes that share a broadcast index move as one vector."""
    axis, picks = op.axis % len(x.shape), indices.broadcast(updates.shape)
    place = checker(k, x.shape[axis], may_count_back=True)
    combine = (_ON_BOOLS if x.dtype == "bool" else _ON_NUMBERS).get(op.reduction)
    # What has gone through an epilogue cannot be read back.
    totals = Stored.new(k, x.dtype, x.shape, MemorySpace.SCRATCH)
    target = out if combine is None else totals.sink()

    def write(at: _Line) -> None:
        with k.serial(updates.shape[axis]) as (step,):
            index, value = at(place(picks[at(step)])), updates[at(step)]
            if combine is not None:
                value = cast(combine(widened(totals[index]), widened(value)), x.dtype)
            target[index] = value

    store_all(k, target, x)
    _for_each_line(k, updates.shape, axis, write)
    if combine is not None:
        store_all(k, out, totals)
