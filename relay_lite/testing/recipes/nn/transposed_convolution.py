"""Recipes for transposed convolutions."""

from typing import Any

from relay_lite.runtime.dtypes import NUMBERS
from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.recipes.nn.convolution import convolution_recipe
from relay_lite.testing.recipes.nn.matmuls import draw_columns, draw_weight


@convolution_recipe("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def _transposed_convolution(op: Any, g: RandomGraph) -> None:
    rank = op.spatial_rank
    spatial = "DHW"[-rank:]
    x, layout = g.operand(NUMBERS, [rank + 2], least=1), g.layout(spatial)
    channels, growth = x.shape[layout.index("C")], 1
    axes = []
    for extent in (x.shape[layout.index(letter)] for letter in spatial):
        size, stride, dilation = 1, 1, 1
        if growth * x.bulk <= g.budget:
            size, stride = g.number(1, 3 if rank == 3 else 6), g.pick([2, 1, 2, 3])
            dilation = g.pick([1, 1, 1, 2, 3])
        extra = g.number(0, stride) * g.one_in(3)
        whole = (extent - 1) * stride + (size - 1) * dilation + 1 + extra
        before = g.number(0, min(whole - 1, 4))
        after = g.number(0, min(whole - 1 - before, 4))
        growth *= -(-whole // extent)
        axes.append((size, stride, dilation, before, after, extra))
    sizes, strides, dilations, befores, afters, extras = zip(*axes, strict=True)
    groups = g.pick([1, 1, channels, *(n for n in (2, 3, 4) if channels % n == 0)])
    filters = max(min(draw_columns(g, x, channels, least=1), 4 * channels) // groups // growth, 1)
    extents = dict(zip(spatial, sizes, strict=True), I=channels, O=filters)
    kernel_layout = g.pick([f"IO{spatial}", f"IO{spatial}", f"OI{spatial}", f"{spatial}OI"])
    weight, out_dtype = draw_weight(g, x, tuple(extents[letter] for letter in kernel_layout))
    options = {
        "data_layout": layout,
        "kernel_layout": kernel_layout,
        "out_layout": g.layout(spatial) * g.one_in(4),
        "output_padding": extras,
        "out_dtype": out_dtype,
    } | ({"channels": groups * filters, "kernel_size": sizes} if g.flag() else {})
    g.add(op(strides, befores + afters, dilations, groups, **options), x, weight)
