"""Reductions and softmax. float16 is accumulated in float32."""

import functools
import operator
from collections.abc import Callable, Sequence

from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.tools.arithmetic import (
    cast,
    extreme,
    maximum,
    minimum,
    widened,
    working_dtype,
)
from relay_lite.graph_exec.kernels.tools.averages import average, summands
from relay_lite.graph_exec.kernels.tools.rows import Element, Row, for_each_row
from relay_lite.graph_exec.kernels.tools.statistics import mean_of, sum_of
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Stored, Tensor
from relay_lite.graph_exec.loops import elementary, mathlib
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.values import Value, literal, select, size_value
from relay_lite.ops import reduction as ops
from relay_lite.ops.nn.activations import LogSoftmax, Softmax
from relay_lite.runtime.dtypes import FLOATS


def _greatest(row: Row, dtype: str, element: Element) -> Value:
    return row.fold(extreme(dtype, greatest=False), maximum, element)


def _least(row: Row, dtype: str, element: Element) -> Value:
    return row.fold(extreme(dtype, greatest=True), minimum, element)


def _sum(row: Row, dtype: str, element: Element) -> Value:
    if dtype in FLOATS:
        return sum_of(row, dtype, element)
    return _greatest(row, dtype, element) if dtype == "bool" else row.sum(dtype, element)


def _mean(row: Row, dtype: str, element: Element) -> Value:
    if dtype in FLOATS:
        return mean_of(row, dtype, element)
    totals = row.fold_many(
        [literal(0, limb.dtype) for limb in summands(literal(0, dtype), row.length)],
        lambda a, b: list(map(operator.add, a, b)),
        lambda position: summands(element(position), row.length),
    )
    return average(totals, row.length, size_value(row.length), dtype)


def _product(row: Row, dtype: str, element: Element) -> Value:
    # In float64, or whether a partial product overflows would depend on the order.
    wide = "float64" if dtype == "float32" else dtype
    return row.fold(literal(1, wide), operator.mul, lambda p: element(p).converted(wide))


_REDUCERS: dict[type[ops.Reduction], Callable[[Row, str, Element], Value]] = {
    ops.Sum: _sum,
    ops.Mean: _mean,
    ops.Prod: _product,
    ops.Max: _greatest,
    ops.Min: _least,
    ops.AnyTrue: _greatest,
    ops.AllTrue: _least,
}


def _best_position(op: ops.ArgReduction, row: Row, dtype: str, element: Element) -> Value:
    beats = operator.gt if op.finds_greatest else operator.lt
    comes_first = operator.gt if op.select_last_index else operator.lt

    def better(a: Sequence[Value], b: Sequence[Value]) -> Sequence[Value]:
        (x, i), (y, j) = a, b
        wins, ties = beats(x, y), x.eq(y)
        if x.is_float:
            wins, ties = wins | (x.ne(x) & y.eq(y)), ties | (x.ne(x) & y.ne(y))
        keep = wins | (ties & comes_first(i, j))
        return select(keep, x, y), select(keep, i, j)

    worst = extreme(dtype, not op.finds_greatest), extreme("int32", not op.select_last_index)
    return row.fold_many(worst, better, lambda p: (element(p), p.value.converted("int32")))[1]


def _reduce(op: ops.Reduction, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    axes, dtype = op.reduced_axes(len(x.shape)), working_dtype(x.dtype)
    results = out.reshaped(*(n for axis, n in enumerate(x.shape) if axis not in axes))

    def reduce_row(row: Row) -> None:
        def element(position: Index) -> Value:
            return widened(x[row.at(position)])

        if isinstance(op, ops.ArgReduction):
            value = _best_position(op, row, dtype, element)
        else:
            value = _REDUCERS[type(op)](row, dtype, element)
        with row.once():
            results[row.kept] = cast(value, out.dtype)

    for_each_row(k, x.shape, axes, reduce_row)


for _declaration in (*_REDUCERS, ops.ArgReduction):
    schedule.register(_declaration, _reduce)


def elements_of(row: Row, x: Tensor) -> Element:
    """The row of `x`, for reading in several passes."""

    def element(position: Index) -> Value:
        return widened(x[row.at(position)])

    return element if isinstance(x, Stored) else row.keep(working_dtype(x.dtype), element)


@schedule.register
def _softmax(op: Softmax | LogSoftmax, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    axes = [op.axis % len(x.shape)]
    for_each_row(k, x.shape, axes, functools.partial(softmax_of_row, op, out, x))


def softmax_of_row(op: Softmax | LogSoftmax, out: Sink, x: Tensor, row: Row) -> None:
    k, dtype, element = row.k, working_dtype(x.dtype), elements_of(row, x)
    # A NaN need not win here: it reaches every result through the sum.
    peak = row.fold(extreme(dtype, greatest=False), lambda a, b: select(a > b, a, b), element)

    def power(position: Index) -> Value:
        return mathlib.exp(k, element(position) - peak)

    if isinstance(op, LogSoftmax):
        # Beside the peak's own 1, a small sum of the others would round away.
        peaks = row.sum(dtype, lambda p: element(p).eq(peak).converted(dtype))
        others = row.sum(dtype, lambda p: select((element(p) - peak).eq(0), 0, power(p)))
        log_total = elementary.log1p(k, others + (peaks - 1))
        for p in row.positions():
            out[row.at(p)] = cast(element(p) - peak - log_total, out.dtype)
    else:
        kept = row.keep(dtype, power)
        scale = 1 / row.sum(dtype, kept)
        for p in row.positions():
            out[row.at(p)] = cast(kept(p) * scale, out.dtype)
