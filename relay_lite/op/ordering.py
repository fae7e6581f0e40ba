"""Builders for running totals and sorting."""

from typing import Any

from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Call, Expr
from relay_lite.op._checked import builder, is_computed, unwrapped
from relay_lite.ops import ordering, twins

__all__ = ["argsort", "cumprod", "cumsum", "sort", "topk"]


@builder
def cumsum(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Call:
    """Running sums along `axis`, or of the flattened data. An `exclusive` one starts from 0."""
    return ordering.Cumsum(axis, dtype or "", bool(exclusive))(data)


@builder
def cumprod(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Call:
    """Running products along `axis`, or of the flattened data. An `exclusive` one starts from 1."""
    return ordering.Cumprod(axis, dtype or "", bool(exclusive))(data)


@builder
def argsort(data: Expr, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Call:
    """The positions that would sort `axis`. Equal elements keep their order; NaN is greatest."""
    return ordering.Argsort(axis, is_ascend, dtype)(data)


@builder
def sort(data: Expr, axis: int = -1, is_ascend: bool = True) -> Call:
    """The elements along `axis`, in the order that `argsort` gives."""
    return ordering.Sort(axis, is_ascend)(data)


@builder
def topk(
    data: Expr,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    """The `k` greatest elements along `axis` in order, or the least, or all if `k` is less than 1.
    It gives their `"values"`, their `"indices"`, or `"both"` as a `TupleWrapper`."""
    options = axis, ret_type, is_ascend, dtype
    if is_computed(k):
        call = twins.DynamicTopK(*options)(data, k)
    else:
        call = ordering.TopK(unwrapped(k), *options)(data)
    return TupleWrapper(call, 2) if ret_type == "both" else call
