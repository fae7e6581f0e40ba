"""Recipes for convolutions."""

import math
from functools import partial
from typing import Any

from relay_lite.ops import nn
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.oracle.interval import Interval
from relay_lite.testing.recipes.nn.matmuls import draw_columns, draw_weight, sum_of_products
from relay_lite.testing.recipes.nn.pooling import draw_window
from relay_lite.testing.registry import recipe


def _convolved(op: nn.Convolving, value: Array, x: Interval, weight: Interval) -> Any:
    filters = max(value.shape[op.result_layout.index("C")], 1)
    return sum_of_products(op, value, x, weight, weight.value.size // filters)


convolution_recipe = partial(recipe, bound=_convolved, weight=3, needs_static_shapes=True)


@convolution_recipe("nn.conv1d", "nn.conv2d", "nn.conv3d")
def _convolution(op: Any, g: RandomGraph) -> None:
    x, layout, sizes, options = draw_window(op, g, is_pool=False)
    spatial, channels = "DHW"[-len(sizes) :], x.shape[layout.index("C")]
    groups = g.pick([1, 1, channels, *(n for n in (2, 3, 4) if channels % n == 0)])
    filters = draw_columns(g, x, channels, least=1) // groups // (1 + math.prod(sizes) // 8)
    filters = g.number(1, 3) if groups > 4 else max(filters, 1)
    extents = dict(zip(spatial, sizes, strict=True), O=groups * filters, I=channels // groups)
    if groups == channels > 1 and g.flag():
        extents |= {"O": channels, "I": filters}
    kernel_layout = g.pick([f"OI{spatial}", f"OI{spatial}", f"{spatial}IO", f"{spatial}OI"])
    weight, out_dtype = draw_weight(g, x, tuple(extents[letter] for letter in kernel_layout))
    options |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
    if g.flag():
        options |= {"channels": groups * filters, "kernel_size": sizes}
    g.add(op(out_dtype=out_dtype, **options), x, weight)
