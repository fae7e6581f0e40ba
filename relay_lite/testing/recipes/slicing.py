"""Recipes for the operators that cut and join tensors."""

import math
from typing import Any

from relay_lite.testing.generate.dynamic_graph import DynamicRandomGraph
from relay_lite.testing.generate.graph import SOME_AXES, RandomGraph
from relay_lite.testing.recipes.dynamic import add_variant, draw_static, variant_recipe
from relay_lite.testing.recipes.movement import moved
from relay_lite.testing.registry import recipe


@recipe("concatenate", bound=moved, weight=3)
def _concatenate(op: Any, g: RandomGraph) -> None:
    parts = [first := g.operand(ranks=SOME_AXES)]
    axis, shape = g.axis(first), list(first.shape)
    across = math.prod(n or 1 for n in shape) // (shape[axis] or 1)
    is_wide = first.size * 40 <= g.budget and g.one_in(8)
    for _ in range(g.number(32, 40) if is_wide else g.pick([1, 2, 1, 3, 4, 0])):
        other = g.extent(1 if is_wide else g.budget // across)
        shape[axis] = g.pick([first.shape[axis], 1, 0, other])
        parts.append(g.operand([first.dtype], shape=tuple(shape)))
    g.add(op(axis), g.shuffled(parts) if len(parts) < 6 else parts)


@recipe("strided_slice", bound=moved, weight=3)
def _strided_slice(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    listed = g.flag()
    axes = (g.shuffled(range(x.rank)) if listed else range(x.rank))[: g.number(1, x.rank)]
    mode, begin, end, steps = g.pick(["end", "end", "end", "size"]), [], [], []
    for extent in (x.shape[axis] for axis in axes):
        steps.append(g.pick([1, 1, 1, 2, 3, -1, -2]))
        first = g.pick([0, g.number(0, max(extent - 1, 0) // 2), -extent - 3])
        last = g.pick([extent, g.number(extent // 2 + 1, extent), extent + 9, 2**31 - 1])
        edges = [n - extent if 0 <= n < extent and g.one_in(4) else n for n in (first, last)]
        if mode == "size":
            edges[1] = g.pick([-1, g.number(1, extent + 1)])
        elif steps[-1] < 0 and not g.one_in(16):
            edges.reverse()
        begin.append(edges[0])
        end.append(edges[1])
    if not listed and g.one_in(4):  # The lists may stop short, each by itself.
        end, steps = end[: g.number(0, len(end))], steps[: g.number(0, len(steps))]
    named = [axis - x.rank * g.one_in(3) for axis in axes] if listed else None
    g.add(op(begin, end, steps or None, mode, named), x)


@variant_recipe("dyn.strided_slice")
def _dynamic_strided_slice(op: Any, g: DynamicRandomGraph) -> None:
    static, [x], result = draw_static(g, "strided_slice")

    def farther(edge: int) -> int:
        is_outside = static.slice_mode == "end" and abs(edge) > max(x.shape) + 1
        return g.pick([edge, 2**63 - 1 if edge > 0 else -(2**63)]) if is_outside else edge

    begin, end = (list(map(farther, edges)) for edges in (static.begin, static.end))
    strides = static.strides or [1] * len(begin) * g.flag()
    add_variant(g, op(static.slice_mode, static.axes), [x], result, begin, end, strides)


@recipe("split", bound=moved)
def _split(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    axis = g.axis(x)
    cuts = sorted(g.number(0, x.shape[axis]) for _ in range(g.number(0, 3)))
    g.add(op(cuts if g.flag() else g.divisor(x.shape[axis]), axis), x)
