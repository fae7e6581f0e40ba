"""Recipes for pools."""

import math
from typing import Any

from relay_lite.ops import nn
from relay_lite.ops.declaration import Operator
from relay_lite.runtime.dtypes import NUMBERS, Array
from relay_lite.testing.generate.graph import DrawnTensor, RandomGraph
from relay_lite.testing.oracle.interval import Interval
from relay_lite.testing.recipes.reduction import averaged, selected, terms_of
from relay_lite.testing.registry import recipe


def draw_window(
    op: Any, g: RandomGraph, is_pool: bool
) -> tuple[DrawnTensor, str, list[int], dict[str, Any]]:
    """An operand, its layout, the window's sizes, and the attributes that all windows have."""
    rank = op.spatial_rank
    spatial = "DHW"[-rank:]
    x, layout = g.operand(NUMBERS, [rank + 2], least=1), g.layout(spatial)
    padding = [g.number(0, 2) for _ in range(g.pick([1, rank, 2 * rank]))] if g.flag() else [0]
    pads = padding * (2 * rank // len(padding))
    sizes: list[int] = []
    dilation = []
    for axis, letter in enumerate(spatial):
        budget = x.shape[layout.index(letter)] + pads[axis] + pads[axis + rank]
        is_whole = g.one_in(12) and budget * math.prod(sizes) <= (300 if is_pool else 60)
        sizes.append(budget if is_whole else g.number(1, min(budget, 3 if rank == 3 else 5)))
        dilation.append(g.pick([1, 1, 2]) if 2 * sizes[-1] - 1 <= budget else 1)
    strides = [g.pick([1, 1, 2, 3]) for _ in range(g.pick([1, rank]))]
    options = {"strides": strides, "dilation": dilation, "padding": padding}
    return x, layout, sizes, {**options, "out_layout": g.layout(spatial) * g.one_in(4)}


def _window_average(op: nn.AvgPool, value: Array, x: Interval) -> Any:
    return averaged(op, value, x, math.prod(axis.size for axis in op.window()))


@recipe("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d", bound=selected)
@recipe("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d", bound=_window_average)
def _pool(op: Any, g: RandomGraph) -> None:
    x, layout, sizes, options = draw_window(op, g, is_pool=True)
    if "avg" in op.op.name:
        options["count_include_pad"] = g.flag()
    g.add(op(sizes, layout=layout, ceil_mode=g.flag(), **options), x)


def _global_average(op: Operator, value: Array, x: Interval) -> Any:
    return averaged(op, value, x, terms_of(value, x))


@recipe("nn.global_max_pool2d", bound=selected)
@recipe("nn.global_avg_pool2d", bound=_global_average)
def _global_pool(op: Any, g: RandomGraph) -> None:
    layout, out_layout = (g.layout("HW") for _ in range(2))
    g.add(op(layout, out_layout * g.one_in(3)), g.operand(NUMBERS, [4], least=1))


def _adaptive_average(op: nn.AdaptivePool, value: Array, x: Interval) -> Any:
    before = [x.value.shape[op.layout.index(letter)] for letter in op.spatial]
    after = [value.shape[op.result_layout.index(letter)] for letter in op.spatial]
    sides = (old // max(new, 1) + 2 for old, new in zip(before, after, strict=True))
    return averaged(op, value, x, math.prod(sides))


@recipe("nn.adaptive_max_pool1d", bound=selected)
@recipe("nn.adaptive_max_pool2d", "nn.adaptive_max_pool3d", bound=selected)
@recipe("nn.adaptive_avg_pool1d", bound=_adaptive_average)
@recipe("nn.adaptive_avg_pool2d", "nn.adaptive_avg_pool3d", bound=_adaptive_average)
def _adaptive_pool(op: Any, g: RandomGraph) -> None:
    rank = op.spatial_rank
    layout, out_layout = (g.layout("DHW"[-rank:]) for _ in range(2))
    x = g.operand(NUMBERS, [rank + 2], least=1)
    size = [g.number(1, 7 - rank) for _ in range(g.pick([rank, rank, rank, 1, 0]))]
    size = [1] if g.one_in(6) else size
    g.add(op(size, layout, out_layout * g.one_in(3)), x)
