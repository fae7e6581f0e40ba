"""The norms that take their statistics from the data. float16 is computed in float32.

A first pass finds a sample's range, and a power of two that brings it near 1, so that no square
overflows or underflows. It also finds about where the mean is. A second pass sums the distances
from there and their squares, and their mean makes up for the rounding of the first. So a large
offset costs no accuracy, and a constant sample has a variance of exactly 0.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from relay_lite.graph_exec.kernels.cpu.vectors import in_memory, store_all
from relay_lite.graph_exec.kernels.reduction import elements_of
from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.tools.arithmetic import cast, widened, working_dtype
from relay_lite.graph_exec.kernels.tools.rows import Row, for_each_row
from relay_lite.graph_exec.kernels.tools.statistics import (
    Fold,
    Values,
    between,
    fold_each,
    mean_of,
    shrinking,
)
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Sink, Stored, Tensor
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.loops.values import (
    Opcode,
    Value,
    compute,
    literal,
    multiply_add,
    size_value,
)
from relay_lite.ir.dims import Size, bounds, product, typical
from relay_lite.ops.nn import norms as ops

_CACHED_ROW = 1024  # Vectors across rows of this length stay cached from one pass to the next.


@attrs.frozen
class _Pass:
    """One pass over a sample. What the earlier ones have found out is `known`."""

    folds: Sequence[Fold]
    terms: Callable[[Value, Values], Values]
    """From an element and what is known to a value for each fold."""
    conclusion: Callable[[Values, Values], Values]
    """From the folds' results and what is known to what is known next."""


_Finish: TypeAlias = Callable[[Indices, Value, Values], Value]


def _unit_for(peak: Value, epsilon: float) -> Value:
    """The power of two that brings the greater of `peak` and the root of `epsilon` near 1."""
    form = np.finfo(peak.dtype)
    tiny, bits = float(form.smallest_normal), f"int{form.bits}"
    low, high = (literal(n, peak.dtype) for n in (max(math.sqrt(abs(epsilon)), tiny), 1 / tiny))
    exponent = between(peak, low, high).bits_as(bits) & -(1 << form.nmant)
    return (((form.maxexp - 1) << form.nmant + 1) - exponent).bits_as(peak.dtype)


def _scaled(epsilon: float, unit: Value) -> Value:
    """`epsilon` times the square of `unit`. One that is positive stays so."""
    root = unit * math.sqrt(abs(epsilon))
    if epsilon <= 0:
        return -(root * root)
    return Fold.GREATEST(root * root, literal(float(np.finfo(unit.dtype).tiny), unit.dtype))


def _standardizing(count: Size, epsilon: float) -> list[_Pass]:
    """They end with the arguments of `_standardized`."""
    factor = shrinking(bounds(count)[1])

    def averaged(total: Value) -> Value:
        return total / size_value(count).converted(total.dtype)

    def placed(found: Values, _: Values) -> Values:
        total, low, high = found
        unit = _unit_for(Fold.GREATEST(-low, high), epsilon)
        return unit, -between(total * averaged(literal(1 / factor, total.dtype)), low, high) * unit

    def distance(x: Value, known: Values) -> Values:
        return (d := multiply_add(x, *known)), d * d

    def spread(found: Values, known: Values) -> Values:
        rest, square = map(averaged, found)
        variance = Fold.GREATEST(literal(0, rest.dtype), square - rest * rest)
        return *known, rest, 1 / compute(Opcode.SQRT, variance + _scaled(epsilon, known[0]))

    return [
        _Pass(list(Fold), lambda x, _: (x * factor, x, x), placed),
        _Pass([Fold.SUM] * 2, distance, spread),
    ]


def _standardized(x: Value, unit: Value, shift: Value, rest: Value, scale: Value) -> Value:
    return (multiply_add(x, unit, shift) - rest) * scale


def _normalize(
    out: Sink, x: Tensor, axes: Sequence[int], passes: Sequence[_Pass], finish: _Finish
) -> None:
    """A sample is all the elements that differ only in `axes`, which must rise."""
    k, dtype = x.k, working_dtype(x.dtype)
    last_kept = max((axis for axis in range(len(x.shape)) if axis not in axes), default=-1)
    leading = [axis for axis in axes if axis < last_kept]
    trailing, length = len(axes) - len(leading), product(x.shape[axis] for axis in leading)
    if typical(length) > (1 if trailing else _CACHED_ROW):
        _normalize_in_passes(out, in_memory(k, x), leading, trailing, passes, finish)
        return

    def normalize(row: Row) -> None:
        element = elements_of(row, x)

        def after(known: Values, each: _Pass) -> Values:
            found = fold_each(row, dtype, each.folds, lambda p: each.terms(element(p), known))
            return each.conclusion(found, known)

        known: Values = functools.reduce(after, passes, ())
        for position in row.positions():
            index = row.at(position)
            out[index] = cast(finish(index, element(position), known), out.dtype)

    for_each_row(k, x.shape, axes, normalize)


def _normalize_in_passes(
    out: Sink,
    x: Stored,
    leading: Sequence[int],
    trailing: int,
    passes: Sequence[_Pass],
    finish: _Finish,
) -> None:
    """For samples that lie side by side, as they do with channels last. Each pass folds the
    `leading` axes with vectors across the samples, and then the last `trailing` ones."""
    k, dtype = x.k, working_dtype(x.dtype)
    shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in leading)

    def stored(room: list[Stored], index: Indices, values: Values) -> None:
        room += (Stored.new(k, dtype, shape, MemorySpace.SCRATCH) for _ in values[len(room) :])
        for tensor, value in zip(room, values, strict=True):
            tensor.sink()[index] = value

    def after(known: list[Stored], each: _Pass) -> list[Stored]:
        partial, concluded = list[Stored](), list[Stored]()

        def fold_leading(row: Row) -> None:
            own = [tensor[row.kept] for tensor in known]
            found = fold_each(
                row, dtype, each.folds, lambda p: each.terms(widened(x[row.at(p)]), own)
            )
            with row.once():
                stored(partial, row.kept, found)

        def fold_trailing(row: Row) -> None:
            def at(tensors: Sequence[Stored], position: Index) -> Values:
                return [tensor[row.at(position)] for tensor in tensors]

            found = fold_each(row, dtype, each.folds, functools.partial(at, partial))
            for position in row.positions():
                stored(concluded, row.at(position), each.conclusion(found, at(known, position)))

        for_each_row(k, x.shape, leading, fold_leading)
        for_each_row(k, shape, range(len(shape) - trailing, len(shape)), fold_trailing)
        return concluded

    known = functools.reduce(after, passes, list[Stored]())

    def result(index: Indices) -> Value:
        kept = [position for axis, position in enumerate(index) if axis not in leading]
        return cast(finish(index, widened(x[index]), [tensor[kept] for tensor in known]), out.dtype)

    store_all(k, out, Tensor(k, out.shape, out.dtype, result))


@schedule.register
def _sample_norm(
    op: ops.SampleNorm, k: KernelBuilder, out: Sink, x: Tensor, gamma: Tensor, beta: Tensor
) -> None:
    if not x.size:
        return
    shape, axes = op.samples(x.shape)
    along = x.shape[op.axis], *[1] * (len(x.shape) - 1 - op.axis % len(x.shape))
    gamma, beta = (
        in_memory(k, vector).reshaped(*along).broadcast(x.shape).reshaped(*shape)
        for vector in (gamma, beta)
    )

    def finish(index: Indices, value: Value, known: Values) -> Value:
        value = _standardized(value, *known)
        value = value * widened(gamma[index]) if op.scale else value
        return value + widened(beta[index]) if op.center else value

    passes = _standardizing(product(shape[axis] for axis in axes), op.epsilon)
    _normalize(out.reshaped(*shape), x.reshaped(*shape), axes, passes, finish)


@schedule.register
def _l2_normalize(op: ops.L2Normalize, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    def square(value: Value, known: Values) -> Values:
        return [(scaled := value * known[0]) * scaled]

    def length(found: Values, known: Values) -> Values:
        floored = Fold.GREATEST(_scaled(op.eps, known[0]), *found)
        return *known, 1 / compute(Opcode.SQRT, floored)

    passes = [
        _Pass(
            [Fold.GREATEST], lambda v, _: [abs(v)], lambda found, _: [_unit_for(found[0], op.eps)]
        ),
        _Pass([Fold.SUM], square, length),
    ]
    if x.size:
        axes = op.total.reduced_axes(len(x.shape))
        _normalize(out, x, axes, passes, lambda _, value, known: value * known[0] * known[1])


@schedule.register
def _stepwise(op: ops.StepwiseLayerNorm, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    def normalize(row: Row) -> None:
        element = elements_of(row, x)
        mean = mean_of(row, x.dtype, element)
        variance = mean_of(row, x.dtype, lambda p: (d := element(p) - mean) * d)
        deviation = compute(Opcode.SQRT, variance + op.epsilon)
        for position in row.positions():
            out[row.at(position)] = (element(position) - mean) / deviation

    for_each_row(k, x.shape, [op.axis % len(x.shape)], normalize)
