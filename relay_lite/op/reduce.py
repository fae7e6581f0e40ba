"""Builders for reductions: over the axes listed, all by default, or with `exclude` the others."""

from typing import Any, Protocol

from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Call, Expr, Tuple
from relay_lite.op._checked import Tensors, as_tuple, builder
from relay_lite.ops import movement, reduction
from relay_lite.ops.creation import ZerosLike
from relay_lite.ops.einsum import Einsum
from relay_lite.ops.elementwise import Exp, Isfinite, Log, Sqrt, Where

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "einsum",
    "logsumexp",
    "max",
    "mean",
    "mean_std",
    "mean_variance",
    "min",
    "prod",
    "std",
    "sum",
    "variance",
]


class _Reducer(Protocol):
    def __call__(
        self, data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False
    ) -> Call: ...


def _reducer(declaration: type[reduction.Reduction]) -> _Reducer:
    def build(data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Call:
        return declaration(axis, keepdims, exclude)(data)

    return builder(build, declaration.op.name)


sum = _reducer(reduction.Sum)
prod = _reducer(reduction.Prod)
mean = _reducer(reduction.Mean)
max = _reducer(reduction.Max)
min = _reducer(reduction.Min)
all = _reducer(reduction.AllTrue)
any = _reducer(reduction.AnyTrue)


@builder
def argmax(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Call:
    """The int32 position of the greatest element, or of a NaN."""
    return reduction.Argmax(axis, keepdims, exclude, select_last_index)(data)


@builder
def argmin(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Call:
    """The int32 position of the least element, or of a NaN."""
    return reduction.Argmin(axis, keepdims, exclude, select_last_index)(data)


@builder
def variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Call:
    """Divides by N, or by N - 1 if `unbiased`. `with_mean` is the mean, with its axes kept."""
    center = mean(data, axis, True, exclude) if with_mean is None else with_mean
    return reduction.Variance(axis, keepdims, exclude, unbiased)(data, center)


@builder
def std(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Call:
    """The square root of the variance."""
    return Sqrt()(variance(data, axis, keepdims, exclude, unbiased))


def _without_axes(kept: Expr, axis: Any, exclude: bool) -> Call:
    """Drops the axes that a reduction kept. Only a reduction can name those that are not listed."""
    listed = reduction.Sum(axis).axis
    return max(kept, axis, False, True) if exclude else movement.Squeeze(listed or None)(kept)


@builder
def mean_variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    center = mean(data, axis, True, exclude)
    spread = variance(data, axis, keepdims, exclude, unbiased, center)
    center = center if keepdims else _without_axes(center, axis, exclude)
    return TupleWrapper(Tuple([center, spread]), 2)


@builder
def mean_std(
    data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    center, spread = mean_variance(data, axis, keepdims, exclude).astuple().children()
    return TupleWrapper(Tuple([center, Sqrt()(spread)]), 2)


@builder
def logsumexp(data: Expr, axis: Any = None, keepdims: bool = False) -> Call:
    """`log(sum(exp(data)))`, in a way that does not overflow."""
    peak = reduction.Max(axis, keepdims=True, allow_empty=True)(data)
    shift = Where()(Isfinite()(peak), peak, ZerosLike()(peak))  # An infinity would cancel itself.
    result = Log()(sum(Exp()(data - shift), axis, keepdims=True)) + shift
    return result if keepdims else _without_axes(result, axis, exclude=False)


@builder
def einsum(data: Tensors, equation: str) -> Call:
    """numpy's `einsum`, of a sequence of tensors."""
    return Einsum(equation)(as_tuple(data))
