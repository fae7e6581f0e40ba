"""Builders for reductions: over the axes listed, all by default, or with `exclude` the others."""

from typing import Any, Protocol

from relay_lite.ir.expr import Call, Expr
from relay_lite.op._checked import builder
from relay_lite.ops import reduction

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]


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
