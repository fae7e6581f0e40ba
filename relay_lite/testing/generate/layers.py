"""How to draw a call of each of a network's layers: norms, losses, products and windows."""

import math
from typing import Any

import numpy as np

from relay_lite.ops import elementwise
from relay_lite.runtime.dtypes import FLOATS, NUMBERS
from relay_lite.testing.generate.graph import DrawnTensor, RandomGraph
from relay_lite.testing.generate.images import layouts
from relay_lite.testing.generate.recipes import SOME_AXES, recipe

_MULTIPLY_ADDS = 150  # For each element of the graph's budget. It keeps the interpreter quick.
_OTHER_DTYPES = {"int8": "int32", "uint8": "int16", "int16": "float32", "float16": "float32"}


@recipe("nn.dropout")
def _dropout(op: Any, g: RandomGraph) -> None:
    g.add(op(g.pick([0.5, 0.1])), g.operand())


@recipe("nn.softmax", "nn.log_softmax")
def _softmax(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES)
    g.add(op(g.axis(x) if g.flag() else -1), x)


@recipe("nn.prelu")
def _prelu(op: Any, g: RandomGraph) -> None:
    x = g.operand(NUMBERS, SOME_AXES)
    axis = g.axis(x)
    g.add(op(axis), x, g.operand([x.dtype], shape=(x.shape[axis],)))


@recipe("nn.layer_norm", "nn.batch_norm", "nn.instance_norm", "nn.group_norm")
def _norm(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES)
    is_batch = op.op.num_inputs == 5
    axis = g.axis(x) if g.flag() else min(1, x.rank - 1) if op().axis == 1 else -1
    shape, rarity = (x.shape[axis],), g.pick([1, 4])
    vectors = [g.fresh(shape, x.dtype, rarity) for _ in range(2 + is_batch)]
    if is_batch:
        variance = np.abs(g.data(shape, x.dtype, False)) / g.pick([1, 1000])
        vectors.append(g.constant(variance) if g.one_in(rarity) else g.parameter(variance))
    norm = op(axis, g.pick([1e-5, 0.1, 1e-12]), not g.one_in(3), not g.one_in(3))
    if "num_groups" in norm:
        norm = norm.changed(num_groups=g.pick(n for n in range(1, 33) if shape[0] % n == 0))
    g.add(norm, x, *vectors)


@recipe("nn.layer_norm_stepwise")
def _stepwise_layer_norm(op: Any, g: RandomGraph) -> None:
    x = g.operand(op.dtypes, SOME_AXES)
    g.add(op(g.axis(x) if g.flag() else -1, g.pick([1e-5, 0.1, 1e-12])), x)


@recipe("nn.l2_normalize")
def _l2_normalize(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS)
    axes = [axis - x.rank * g.flag() for axis in g.some(range(x.rank))]
    g.add(op(g.pick([1e-12, 1e-3, 4]), axes or None), x)


@recipe("nn.lrn")
def _local_response_norm(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES)
    numbers = g.pick([2, 1, 0]), g.pick([1e-4, 0.5]), g.pick([0.75, 0.5, 1.3, 2])
    g.add(op(g.pick([5, 3, 1, 2, 4, 9]), g.axis(x), *numbers), x)


@recipe("nn.cross_entropy", "nn.cross_entropy_with_logits")
def _cross_entropy(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, [2])
    if op.takes_logarithms and not g.one_in(4):
        x = g.add(elementwise.Abs(), x)
    g.add(op(), x, g.operand([x.dtype], shape=x.shape))


@recipe("nn.nll_loss")
def _negative_log_likelihood(op: Any, g: RandomGraph) -> None:
    x = g.operand(FLOATS, SOME_AXES, least=1)
    shape = list(x.shape)
    classes, ignored = shape.pop(min(x.rank - 1, 1)), g.pick([-100, 0, 2])
    dtype, rng = g.pick(["int32", "int64", "int8"]), np.random.default_rng(g.number(0, 255))
    targets = np.where(rng.random(shape) < 0.2, ignored, rng.integers(0, min(classes, 128), shape))
    given = (g.constant if g.one_in(4) else g.parameter)(targets.astype(dtype))
    weights = g.operand([x.dtype], shape=(classes,))
    g.add(op(g.pick(["mean", "sum", "none"]), ignored), x, given, weights)


def _factor(g: RandomGraph, x: DrawnTensor, shape: tuple[int, ...]) -> tuple[DrawnTensor, str]:
    """The second operand of a product with `x`, and the `out_dtype`."""
    out_dtype = g.pick([_OTHER_DTYPES.get(x.dtype, x.dtype), g.pick(NUMBERS)]) * g.one_in(4)
    dtype = g.pick(NUMBERS) if out_dtype and g.one_in(3) else x.dtype
    return g.operand([dtype], shape=shape, constant_rarity=2), out_dtype


def _columns(g: RandomGraph, x: DrawnTensor, depth: int, least: int = 0) -> int:
    budget = min(2 * g.budget * max(depth, 1), _MULTIPLY_ADDS * g.budget) // x.bulk
    budget = min(budget, 2 * g.budget // max(depth, 1))
    if least <= depth <= budget and g.one_in(4):
        return depth
    return g.shape(1, budget, least)[0] if g.flag() else g.extent(budget, least)


@recipe("nn.dense", "nn.matmul", "nn.batch_matmul")
def _matrix_product(op: Any, g: RandomGraph) -> None:
    name = op.op.name
    ranks = {"nn.dense": [2, 1, 3, 4], "nn.matmul": [2, 3], "nn.batch_matmul": [3]}[name]
    a = g.operand(NUMBERS, ranks)
    options: dict[str, Any] = {}
    if name != "nn.dense":
        options = {"transpose_a": g.one_in(3), "transpose_b": g.flag()}
    depth = a.shape[-2 if options.get("transpose_a") else -1]
    columns = _columns(g, a, depth)
    shape: tuple[int, ...] = (columns, depth) if options.get("transpose_b", 1) else (depth, columns)
    if name == "nn.batch_matmul":
        shape = (g.pick([a.shape[0], 1, 2 if a.shape[0] == 1 else a.shape[0]]), *shape)
    elif g.flag():
        options["units"] = columns
    b, out_dtype = _factor(g, a, shape)
    g.add(op(out_dtype=out_dtype, **options), a, b)


def _window(
    op: Any, g: RandomGraph, is_pool: bool
) -> tuple[DrawnTensor, str, list[int], dict[str, Any]]:
    """An operand, its layout, the window's sizes, and the attributes that all windows have."""
    rank = op.spatial_rank
    spatial = "DHW"[-rank:]
    x, layout = g.operand(NUMBERS, [rank + 2], least=1), g.pick(layouts(g, spatial))
    padding = [g.number(0, 2) for _ in range(g.pick([1, rank, 2 * rank]))] if g.flag() else [0]
    pads = padding * (2 * rank // len(padding))
    sizes: list[int] = []
    dilation = []
    for axis, letter in enumerate(spatial):
        budget = x.shape[layout.index(letter)] + pads[axis] + pads[axis + rank]
        is_whole = g.one_in(12) and budget * math.prod(sizes) <= (300 if is_pool else 60)
        sizes.append(budget if is_whole else g.number(1, min(budget, 3 if rank == 3 else 5)))
        dilation.append(g.pick([1, 1, 2]) if 2 * sizes[-1] - 1 <= budget else 1)
    return (
        x,
        layout,
        sizes,
        {
            "strides": [g.pick([1, 1, 2, 3]) for _ in range(g.pick([1, rank]))],
            "dilation": dilation,
            "padding": padding,
            "out_layout": g.pick(layouts(g, spatial)) * g.one_in(4),
        },
    )


@recipe("nn.conv1d", "nn.conv2d", "nn.conv3d")
def _convolution(op: Any, g: RandomGraph) -> None:
    x, layout, sizes, options = _window(op, g, is_pool=False)
    spatial, channels = "DHW"[-len(sizes) :], x.shape[layout.index("C")]
    groups = g.pick([1, 1, channels, *(n for n in (2, 3, 4) if channels % n == 0)])
    filters = _columns(g, x, channels, least=1) // groups // (1 + math.prod(sizes) // 8)
    filters = g.number(1, 3) if groups > 4 else max(filters, 1)
    extents = dict(zip(spatial, sizes, strict=True), O=groups * filters, I=channels // groups)
    if groups == channels > 1 and g.flag():
        extents |= {"O": channels, "I": filters}
    kernel_layout = g.pick([f"OI{spatial}", f"OI{spatial}", f"{spatial}IO", f"{spatial}OI"])
    weight, out_dtype = _factor(g, x, tuple(extents[letter] for letter in kernel_layout))
    options |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
    if g.flag():
        options |= {"channels": groups * filters, "kernel_size": sizes}
    g.add(op(out_dtype=out_dtype, **options), x, weight)


@recipe("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def _transposed_convolution(op: Any, g: RandomGraph) -> None:
    rank = op.spatial_rank
    spatial = "DHW"[-rank:]
    x, layout = g.operand(NUMBERS, [rank + 2], least=1), g.pick(layouts(g, spatial))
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
    filters = max(min(_columns(g, x, channels, least=1), 4 * channels) // groups // growth, 1)
    extents = dict(zip(spatial, sizes, strict=True), I=channels, O=filters)
    kernel_layout = g.pick([f"IO{spatial}", f"IO{spatial}", f"OI{spatial}", f"{spatial}OI"])
    weight, out_dtype = _factor(g, x, tuple(extents[letter] for letter in kernel_layout))
    options = {
        "data_layout": layout,
        "kernel_layout": kernel_layout,
        "out_layout": g.pick(layouts(g, spatial)) * g.one_in(4),
        "output_padding": extras,
        "out_dtype": out_dtype,
    } | ({"channels": groups * filters, "kernel_size": sizes} if g.flag() else {})
    g.add(op(strides, befores + afters, dilations, groups, **options), x, weight)


@recipe(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def _pool(op: Any, g: RandomGraph) -> None:
    x, layout, sizes, options = _window(op, g, is_pool=True)
    if "avg" in op.op.name:
        options["count_include_pad"] = g.flag()
    g.add(op(sizes, layout=layout, ceil_mode=g.flag(), **options), x)


@recipe("nn.global_max_pool2d", "nn.global_avg_pool2d")
def _global_pool(op: Any, g: RandomGraph) -> None:
    layout, out_layout = (g.pick(layouts(g, "HW")) for _ in range(2))
    g.add(op(layout, out_layout * g.one_in(3)), g.operand(NUMBERS, [4], least=1))


@recipe(*(f"nn.adaptive_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def _adaptive_pool(op: Any, g: RandomGraph) -> None:
    rank = op.spatial_rank
    layout, out_layout = (g.pick(layouts(g, "DHW"[-rank:])) for _ in range(2))
    x = g.operand(NUMBERS, [rank + 2], least=1)
    size = [g.number(1, 7 - rank) for _ in range(g.pick([rank, rank, rank, 1, 0]))]
    size = [1] if g.one_in(6) else size
    g.add(op(size, layout, out_layout * g.one_in(3)), x)
