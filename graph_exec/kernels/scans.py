"""Running totals and recurrences, which follow one axis from end to end."""

import functools
import operator

from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.tools.arithmetic import (
    cast,
    sum_dtype,
    widened,
    working_dtype,
)
from relay_lite.graph_exec.kernels.tools.lines import Line, for_each_line
from relay_lite.graph_exec.kernels.tools.rows import length_classes
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Tensor
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.values import literal, select
from relay_lite.ops.scans import Cumprod, LinearRecurrence, Scan
from relay_lite.runtime.dtypes import FLOATS


@schedule.register
def _scan(op: Scan, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    terms = x.reshaped(*out.shape) if op.axis is None else x
    axis, is_product = (op.axis or 0) % len(out.shape), isinstance(op, Cumprod)
    combine = operator.mul if is_product else operator.add

    def run(wide: str, at: Line) -> None:
        total = k.local(literal(int(is_product), wide))
        with k.serial(out.shape[axis]) as (position,):
            before = total.get()
            after = combine(before, cast(cast(terms[at(position)], out.dtype), wide))
            out[at(position)] = cast(before if op.exclusive else after, out.dtype)
            total.set(after)

    if is_product or out.dtype not in FLOATS:
        # A product may leave float32's range and come back.
        wide = "float64" if out.dtype in FLOATS else out.dtype
        for_each_line(k, out.shape, axis, functools.partial(run, wide))
        return
    for flag, longest in length_classes(out.shape[axis]):
        wide = sum_dtype(working_dtype(out.dtype), longest)
        with k.provided(flag):
            for_each_line(k, out.shape, axis, functools.partial(run, wide))


@schedule.register
def _recurrence(
    op: LinearRecurrence, k: KernelBuilder, out: Sink, factors: Tensor, terms: Tensor
) -> None:
    axis = op.axis % len(out.shape)

    def run(at: Line) -> None:
        total = k.local(literal(0, working_dtype(out.dtype)))
        with k.serial(out.shape[axis]) as (position,):
            factor, term = widened(factors[at(position)]), widened(terms[at(position)])
            starts = factor.eq(0) | position.value.eq(0)
            after = select(starts, term, factor * total.get() + term)
            out[at(position)] = cast(after, out.dtype)
            total.set(after)

    for_each_line(k, out.shape, axis, run)
