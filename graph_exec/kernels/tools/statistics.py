"""Sums, means and softmax of a row, none of which overflows on the way to a result that fits."""

import math

from relay_lite.graph_exec.kernels.tools.rows import Element, Fold, Row
from relay_lite.graph_exec.kernels.tools.tensors import Indices, Sink, Stored, Tensor
from relay_lite.graph_exec.loops.functions import exp
from relay_lite.graph_exec.loops.values import Value, select, widened
from relay_lite.ir.dims import MAX_ELEMENTS, Size


def shrinking(terms: int) -> float:
    """A power of two that keeps a sum of this many finite values finite."""
    return 0.5 ** (min(terms, MAX_ELEMENTS).bit_length() + 1)


def between(x: Value, low: Value, high: Value) -> Value:
    """Puts a mean back within its row's range, which makes that of a constant row exact."""
    return select(x < low, low, select(x > high, high, x))


def _quotient(row: Row, element: Element, total: Value, count: Size) -> Value:
    """`total / count`. If the total is not finite, the row is summed again at a smaller scale."""
    factor = shrinking(row.longest)
    return row.k.redone(
        total / count,
        ~(abs(total) < math.inf),
        lambda: row.sum(lambda index: element(index) * factor) / count / factor,
    )


def sum_of(row: Row, element: Element) -> Value:
    return _quotient(row, element, row.sum(element), 1)


def mean_of(row: Row, element: Element) -> Value:
    total, low, high = row.fold(list(Fold), lambda index: [element(index)] * 3)
    return between(_quotient(row, element, total, row.length), low, high)


def elements_of(row: Row, x: Tensor) -> Element:
    """The widened elements of `x` in a row, for reading in several passes."""

    def element(index: Indices) -> Value:
        return widened(x[index])

    return element if isinstance(x, Stored) else row.keep(element)


def softmax_of_row(row: Row, out: Sink, x: Tensor) -> None:
    element = elements_of(row, x)
    # A NaN need not win here: it reaches every result through the sum.
    peak = row.reduce(Fold.GREATEST, -math.inf, element)
    power = row.keep(lambda index: exp(element(index) - peak))
    scale = 1 / row.sum(power)
    for index in row:
        out[index] = power(index) * scale
