"""Recipes for the operators that sort. They are checked on exact operands only."""

from typing import Any

from relay_lite import ops
from relay_lite.runtime.dtypes import NUMBERS
from relay_lite.testing.generate.dynamic_graph import DynamicRandomGraph
from relay_lite.testing.generate.graph import SOME_AXES, DrawnTensor, RandomGraph
from relay_lite.testing.recipes.dynamic import integers, variant_recipe
from relay_lite.testing.registry import recipe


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


def _draw_topk(g: RandomGraph) -> tuple[ops.TopK, DrawnTensor]:
    x = g.operand(ranks=SOME_AXES)
    extent = x.shape[axis := g.axis(x)]
    k, asked = g.number(-1, g.pick([extent, min(extent, 5)])), g.pick(["both", "values", "indices"])
    return ops.TopK(k, axis, asked, g.flag(), g.pick(["int32", "int64", g.pick(NUMBERS)])), x


@recipe("topk")
def _topk(op: Any, g: RandomGraph) -> None:
    g.add(*_draw_topk(g))


@variant_recipe("dyn.topk")
def _dynamic_topk(op: Any, g: DynamicRandomGraph) -> None:
    static, x = _draw_topk(g)
    variant = op(static.axis, static.ret_type, static.is_ascend, static.dtype)
    g.add_as(static.infer(x.type), variant, x, integers(g, g.pick([static.k, [static.k]])))
