"""How to draw a call of each operator that scans, sorts or scatters."""

from typing import Any

import numpy as np

from relay_lite.ops.scatter import REDUCTIONS
from relay_lite.ops.sorting import TopK
from relay_lite.runtime.dtypes import FLOATS, INTEGERS, NUMBERS, integer_range
from relay_lite.testing.generate.graph import DrawnTensor, RandomGraph
from relay_lite.testing.generate.recipes import SOME_AXES, recipe

NAMES = ("cumsum", "cumprod", "argsort", "argsort_sized", "scatter_elements", "linear_recurrence")


@recipe("cumsum", "cumprod")
def _scan(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    axis = g.axis(x) if x.rank and not g.one_in(4) else None
    dtype = g.pick(NUMBERS) if x.dtype == "bool" or g.one_in(4) else ""
    g.add(op(axis, dtype, g.flag()), x)


@recipe("linear_recurrence")
def _recurrence(op: Any, g: RandomGraph) -> None:
    terms = g.operand(FLOATS, ranks=SOME_AXES)
    g.add(op(g.axis(terms)), g.operand([terms.dtype], shape=terms.shape), terms)


@recipe("argsort", "argsort_sized")
def _argsort(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    declared = op(axis := g.axis(x), g.flag(), g.pick(["int32", "int64", g.pick(NUMBERS)]))
    if hasattr(declared, "count"):
        extent = x.shape[axis]
        declared = declared.changed(count=[g.number(0, g.pick([extent, min(extent, 5)]))])
    g.add(declared, x)


@recipe("sort")
def _sort(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    g.add(op(g.axis(x), g.flag()), x)


def draw_topk(g: RandomGraph) -> tuple[TopK, DrawnTensor]:
    x = g.operand(ranks=SOME_AXES)
    extent = x.shape[axis := g.axis(x)]
    k, asked = g.number(-1, g.pick([extent, min(extent, 5)])), g.pick(["both", "values", "indices"])
    return TopK(k, axis, asked, g.flag(), g.pick(["int32", "int64", g.pick(NUMBERS)])), x


@recipe("topk")
def _topk(op: Any, g: RandomGraph) -> None:
    g.add(*draw_topk(g))


@recipe("scatter_elements")
def _scatter(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES, least=1)
    extent = x.shape[axis := g.axis(x)]
    shape = [g.number(1, n) if g.one_in(4) else n for n in x.shape]
    shape[axis] = g.extent(g.budget * extent // x.size)
    least, greatest = integer_range(dtype := g.pick(["int32", "int64", *INTEGERS]))
    values = np.random.default_rng(g.number(0, 255)).integers(
        max(-extent, least), min(extent, greatest + 1), [1 if g.one_in(3) else n for n in shape]
    )
    indices = (g.constant if g.one_in(4) else g.parameter)(values.astype(dtype))
    g.add(op(axis, g.pick(REDUCTIONS)), x, indices, g.operand([x.dtype], shape=tuple(shape)))
