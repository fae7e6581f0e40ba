"""Sums and means of a row of floats that do not overflow on the way to a result that fits."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from relay_lite.graph_exec.kernels.tools.rows import Element, Row
from relay_lite.graph_exec.loops.index import Index
from relay_lite.graph_exec.loops.values import Value, literal, select, size_value
from relay_lite.ir.dims import MAX_ELEMENTS

Values: TypeAlias = Sequence[Value]


class Fold(enum.Enum):
    """Each has the value that it starts from. Only a sum is sure to keep a NaN."""

    SUM = 0.0
    LEAST = math.inf
    GREATEST = -math.inf

    def __call__(self, a: Value, b: Value) -> Value:
        return a + b if self is Fold.SUM else select(a < b if self is Fold.LEAST else a > b, a, b)


def fold_each(
    row: Row, dtype: str, folds: Sequence[Fold], terms: Callable[[Index], Values]
) -> Values:
    """Several folds in one pass. `terms` gives each one's value at a position."""
    dtypes = [row.sum_dtype(dtype) if fold is Fold.SUM else dtype for fold in folds]
    totals = row.fold_many(
        [literal(fold.value, own) for fold, own in zip(folds, dtypes, strict=True)],
        lambda a, b: [fold(x, y) for fold, x, y in zip(folds, a, b, strict=True)],
        lambda position: list(map(Value.converted, terms(position), dtypes)),
    )
    return [total.converted(dtype) for total in totals]


def shrinking(terms: int) -> float:
    """A power of two that keeps a sum of this many finite values finite."""
    return 0.5 ** (min(terms, MAX_ELEMENTS).bit_length() + 1)


def between(x: Value, low: Value, high: Value) -> Value:
    """Puts a mean back within its row's range, which makes that of a constant row exact."""
    return select(x < low, low, select(x > high, high, x))


def _quotient(row: Row, element: Element, total: Value, count: Value | None) -> Value:
    """`total / count`. If the total is not finite, the row is summed again at a smaller scale."""

    def divided(x: Value) -> Value:
        return x if count is None else x / count

    result, factor = row.k.local(divided(total)), shrinking(row.longest)
    with row.k.when(~(abs(total) < math.inf), trips=0):
        result.set(divided(row.sum(total.dtype, lambda p: element(p) * factor)) / factor)
    return result.get()


def sum_of(row: Row, dtype: str, element: Element) -> Value:
    return _quotient(row, element, row.sum(dtype, element), None)


def mean_of(row: Row, dtype: str, element: Element) -> Value:
    total, low, high = fold_each(row, dtype, list(Fold), lambda p: [element(p)] * 3)
    count = size_value(row.length).converted(dtype)
    return between(_quotient(row, element, total, count), low, high)
