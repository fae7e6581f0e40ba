"""Builders for running totals, sorting and scattering."""

from relay_lite.ir.expr import Call, Expr
from relay_lite.op._checked import builder
from relay_lite.ops import ordering, scatter

__all__ = ["argsort", "cumprod", "cumsum", "scatter_elements"]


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
def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: str = "update"
) -> Call:
    """`data`, with each update written where its index says along `axis`. The last one at a place
    wins, unless `reduction` is `"add"`, `"mul"`, `"min"` or `"max"`. An index may count from the
    end, and one that is out of range is an `IndexError`."""
    return scatter.ScatterElements(axis, reduction)(data, indices, updates)
