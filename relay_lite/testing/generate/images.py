"""How to draw a call of each operator that changes an image's resolution."""

from typing import Any

import numpy as np

from relay_lite.ops.image.resize import (
    CROP,
    METHODS,
    NEAREST,
    ROUNDINGS,
    TRANSFORMATIONS,
    DynamicResize2d,
    Resize2d,
)
from relay_lite.ops.nn.scaling import DynamicUpsampling, Upsampling2d
from relay_lite.runtime.dtypes import ALL, FLOATS, NUMBERS
from relay_lite.testing.generate.dynamic_graph import DynamicRandomGraph
from relay_lite.testing.generate.graph import DrawnTensor, RandomGraph
from relay_lite.testing.generate.recipes import recipe
from relay_lite.testing.generate.value_shapes import DYNAMIC

_INVALID_RARITY = 25


def layouts(g: RandomGraph, spatial: str) -> list[str]:
    usual = [f"NC{spatial}", f"NC{spatial}", f"N{spatial}C"]
    return usual * 3 + ["".join(g.shuffled(usual[0]))]


def _image(g: RandomGraph, rank: int) -> tuple[DrawnTensor, str, list[int], int]:
    """An operand, its layout, its spatial extents, and the most that each of those may grow by."""
    spatial = "DHW"[-rank:]
    x = g.operand(g.pick([FLOATS, FLOATS, NUMBERS, ALL]), [rank + 2], least=1)
    layout = g.pick(layouts(g, spatial))
    growth = max(n for n in (1, 2, 3) if n == 1 or x.size * n**rank <= 4 * g.budget)
    return x, layout, [x.shape[layout.index(letter)] for letter in spatial], growth


def _resize(op: Any, g: RandomGraph) -> tuple[Any, DrawnTensor]:
    x, layout, extents, growth = _image(g, op.spatial_rank)
    size = [g.pick([n * growth, n, 1, *[g.extent(n * growth + 1)] * 3]) for n in extents]
    roi = [g.pick([0, 1, 0.2, 0.75, -0.3, 1.5]) for _ in extents * 2]
    mode = g.pick([*TRANSFORMATIONS, CROP])
    how = layout, g.pick(METHODS), mode, g.pick(ROUNDINGS)
    details = g.pick([-0.5, -0.75]), g.number(0, 1), g.pick([0, -2.5, 300])
    return op(size, roi, *how, *details, g.pick(NUMBERS) * g.one_in(4)), x


@recipe("image.resize1d", "image.resize2d", "image.resize3d")
def _static_resize(op: Any, g: RandomGraph) -> None:
    g.add(*_resize(op, g))


@recipe("image.resize2d_sized")
def _sized_resize(op: Any, g: RandomGraph) -> None:
    sized, x = _resize(op, g)
    roi = np.array(sized.roi, g.pick(FLOATS))
    g.add(
        sized, x, g.static_parameter(roi) if isinstance(g, DynamicRandomGraph) else g.parameter(roi)
    )


def _upsampling(op: Any, g: RandomGraph) -> tuple[Any, DrawnTensor]:
    x, layout, extents, growth = _image(g, op.spatial_rank)
    scales = [g.pick([growth, growth, 1, 0.5, 1.3, growth - 0.25]) for _ in extents]
    if op.spatial_rank == 2:
        method = g.pick([NEAREST, "bilinear", "bicubic"])
        return op(*scales, layout, method, g.flag()), x
    method = g.pick([NEAREST, "trilinear"])
    return op(*scales, layout, method, g.pick(TRANSFORMATIONS[:3])), x


@recipe("nn.upsampling", "nn.upsampling3d")
def _static_upsampling(op: Any, g: RandomGraph) -> None:
    g.add(*_upsampling(op, g))


@recipe("nn.depth_to_space", "nn.space_to_depth")
def _blockwise(op: Any, g: RandomGraph) -> None:
    x, layout, side = g.operand(ranks=[4]), g.pick(layouts(g, "HW")), g.pick([2, 2, 3, 1])
    steps = {"C": side**2} if op.op.name == "nn.depth_to_space" else {"H": side, "W": side}
    shape = tuple(n + -n % steps.get(letter, 1) for n, letter in zip(x.shape, layout, strict=True))
    x = x if shape == x.shape else g.operand([x.dtype], shape=shape)
    g.add(op(side, layout, g.pick(["DCR", "CRD", ""])), x)


def _add_dynamic(
    g: DynamicRandomGraph, twin: Any, static: Any, x: DrawnTensor, *values: Any
) -> None:
    op = twin.from_names({name: static[name] for name in dict(twin())})
    if g.one_in(_INVALID_RARITY):
        values = -1 - values[0], *values[1:]
    given = [(g.constant if g.one_in(3) else g.static_parameter)(np.asarray(v)) for v in values]
    g.add_as(static.infer(x.type), op, x, *given)


def _dynamic_resize(g: DynamicRandomGraph) -> None:
    static, x = _resize(Resize2d, g)
    size = np.array(static.size, g.pick(["int32", "int64"]))
    _add_dynamic(g, DynamicResize2d, static, x, size, np.array(static.roi, g.pick(FLOATS)))


def _dynamic_upsampling(g: DynamicRandomGraph) -> None:
    static, x = _upsampling(Upsampling2d, g)
    scales = [np.full(g.pick([(), (1,)]), scale, g.pick(FLOATS)) for scale in static.scales()]
    static = static.changed(scale_h=scales[0].item(), scale_w=scales[1].item())
    _add_dynamic(g, DynamicUpsampling, static, x, *scales)


DYNAMIC |= {"dyn.image.resize2d": _dynamic_resize, "dyn.nn.upsampling": _dynamic_upsampling}
