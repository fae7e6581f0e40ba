"""For each operator: how to draw a call of it, and how far a compiled result may be off.

A sum of n terms in any order is off by at most n * eps times the sum of their magnitudes, and a
transcendental function by 4 ULP. An operand's own error is carried through by the operator itself
where that is monotonic, and by its greatest slope elsewhere.
"""

import math

import numpy as np
from hypothesis import strategies as st

import relay_lite as relay
from relay_lite import nn, ops
from relay_lite.ops import elementwise
from relay_lite.runtime.dtypes import ALL, FLOATS, INTEGERS, NUMBERS
from tests.differential.graphs import MAX_ELEMENTS, Node

STRATEGIES = {}


def draws(*names):
    def register(strategy):
        for name in names:
            STRATEGIES[name] = lambda g, name=name: strategy(g, name)
        return strategy

    return register


def builder(name):
    return getattr(nn, name[3:]) if name.startswith("nn.") else getattr(relay, name)


def ulps(node, count=1):
    limits = np.finfo(node.dtype)
    return count * (node.size * float(limits.eps) + float(limits.smallest_subnormal))


def working_eps(dtype):
    return float(np.finfo("float32" if dtype == "float16" else dtype).eps)


def on(call, *arrays):
    """The operator applied to magnitudes or errors."""
    attributes = call.attrs.changed(out_dtype="") if "out_dtype" in call.attrs else call.attrs
    return attributes.reference(*arrays)


def if_inexact(operands, bound):
    return bound if any(x.bound is not None for x in operands) else None


# Elementwise.

SLOPES = {"tanh": 1, "sigmoid": 1, "erf": 1.13, "sin": 1, "cos": 1}
SELECTIONS = ["copy", "negative", "abs", "nn.relu", "maximum", "minimum"]
TRANSCENDENTAL = ["exp", "log", "rsqrt", "power", *SLOPES]
POINTWISE = [
    n for n, op in ops.REGISTRY.items() if issubclass(op.declaration, elementwise.Pointwise)
]


@draws(*POINTWISE)
def pointwise(g, name):
    op = relay.op.get(name)
    g.rough = g.rough or name not in (*SLOPES, *SELECTIONS, "add", "subtract", "multiply")
    xs = [g.operand(op.declaration.dtypes)]
    if op.num_inputs == 2:
        xs.append(g.beside(xs[0]))
        xs = xs[::-1] if g.flag() else xs
    a, b = xs[0], xs[-1]
    if name in TRANSCENDENTAL:
        bound = lambda y: ulps(y, 4) + SLOPES.get(name, 0) * a.error  # noqa: E731
    elif name in SELECTIONS:
        bound = if_inexact(xs, lambda y: np.maximum(a.error, b.error))
    elif name == "multiply":
        bound = if_inexact(
            xs, lambda y: a.error * (b.size + b.error) + b.error * a.size + ulps(y, 2)
        )
    else:
        bound = if_inexact(xs, lambda y: a.error + b.error + ulps(y, 2))
    g.add(builder(name)(*(x.expr for x in xs)), xs, bound)


@draws("cast")
def cast(g, name):
    g.rough = True
    x = g.operand()
    g.add(x.expr.astype(g.pick(ALL)), [x])


@draws("clip")
def clip(g, name):
    x, limits = g.operand(NUMBERS), [-math.inf, -300, -1.5, 0, 0.1, 6, 1e30, math.inf]
    g.add(
        relay.clip(x.expr, g.pick(limits), g.pick(limits)), [x], if_inexact([x], lambda y: x.error)
    )


@draws("nn.leaky_relu")
def leaky_relu(g, name):
    x = g.operand(FLOATS)
    call = nn.leaky_relu(x.expr, g.pick([0.01, 0.5, -1]))
    g.add(call, [x], if_inexact([x], lambda y: x.error + ulps(y, 2)))


@draws("where")
def where(g, name):
    g.rough = True
    x = g.operand()
    y = g.beside(x)
    condition = g.operand(shape=g.pick([x.shape, y.shape, ()]))
    g.add(relay.where(condition.expr, x.expr, y.expr), [condition, x, y])


def along(vector, axis, rank):
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank))


def any_axis(g, x):
    return g.number(-len(x.shape), len(x.shape) - 1)


@draws("nn.bias_add")
def bias_add(g, name):
    x = g.operand(NUMBERS, range(1, 6))
    axis = any_axis(g, x)
    b = g.operand([x.dtype], shape=(x.shape[axis],))
    bound = if_inexact([x, b], lambda y: x.error + along(b.error, axis, len(x.shape)) + ulps(y, 2))
    g.add(nn.bias_add(x.expr, b.expr, axis), [x, b], bound)


# Movement and creation.


def move(g, call, x, *others):
    """An operator that only copies elements of `x`, and so copies their errors likewise."""
    bound = if_inexact([x], lambda y: on(call, x.error, *(other.value for other in others)))
    return g.add(call, [x, *others], bound)


@draws("reshape")
def reshape(g, name):
    x = g.operand()
    shape, rest = [], x.value.size
    for _ in range(g.number(0, 3)):
        shape.append(g.pick(n for n in range(1, 66) if rest % n == 0))
        rest //= shape[-1]
    shape = g.draw(st.permutations([*shape, -1 if rest and g.flag() else rest]))
    move(g, relay.reshape(x.expr, shape, allowzero=True), x)


@draws("squeeze")
def squeeze(g, name):
    x = g.operand()
    ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    move(g, relay.squeeze(x.expr, ones[:1] if g.flag() else None), x)


@draws("expand_dims")
def expand_dims(g, name):
    x = g.operand(ranks=range(4))
    axis = g.number(-len(x.shape) - 1, len(x.shape))
    move(g, relay.expand_dims(x.expr, axis, g.number(0, 2)), x)


@draws("nn.batch_flatten")
def batch_flatten(g, name):
    x = g.operand(ranks=range(1, 6))
    move(g, nn.batch_flatten(x.expr), x)


@draws("transpose")
def transpose(g, name):
    x = g.operand()
    axes = g.draw(st.none() | st.permutations(range(len(x.shape))))
    move(g, relay.transpose(x.expr, axes), x)


@draws("broadcast_to")
def broadcast_to(g, name):
    x = g.operand(ranks=range(5))
    grown = [g.pick([1, 2, 17]) if n == 1 and x.value.size < 100 else n for n in x.shape]
    move(g, relay.broadcast_to(x.expr, [2] * g.number(0, 1) + grown), x)


@draws("concatenate")
def concatenate(g, name):
    parts = [first := g.operand(ranks=range(1, 6))]
    axis = any_axis(g, first)
    for _ in range(g.number(0, 3)):
        shape = list(first.shape)
        shape[axis] = g.pick([shape[axis], 0, 1, 3, 16 if first.value.size < 5000 else 2])
        parts.append(g.operand([first.dtype], shape=tuple(shape)))
    call = relay.concatenate([part.expr for part in parts], axis)
    g.add(call, [parts], if_inexact(parts, lambda y: on(call, [part.error for part in parts])))


@draws("strided_slice")
def strided_slice(g, name):
    x = g.operand(ranks=range(1, 6))
    axes = g.draw(st.permutations(range(len(x.shape))))[: g.number(1, len(x.shape))]
    steps = [g.pick([1, 1, 2, 3, -1, -2]) for _ in axes]
    edges = [
        (g.pick([0, 1, 2, -200, -17]), g.pick([200, -1, 16, 3]))[:: 1 if s > 0 else -1]
        for s in steps
    ]
    begin, end = zip(*edges, strict=True)
    mode = g.pick(["end", "end", "size"])
    move(g, relay.strided_slice(x.expr, begin, end, steps, axes if g.flag() else None, mode), x)


@draws("split")
def split(g, name):
    g.rough = True
    x = g.operand(ranks=range(1, 6))
    axis = any_axis(g, x)
    extent = x.shape[axis]
    cuts = sorted(g.number(0, extent) for _ in range(g.number(0, 2)))
    sections = g.pick(n for n in (1, 2, 3, 8, 16, 48, 65) if extent % n == 0)
    g.add(relay.split(x.expr, cuts if g.flag() else sections, axis).astuple(), [x])


@draws("take")
def take(g, name):
    x = g.operand(ranks=range(1, 4), least=1)
    axis, mode = g.pick([None, any_axis(g, x), any_axis(g, x)]), g.pick(["clip", "wrap", "fast"])
    batch = 0 if axis is None else g.number(0, axis % len(x.shape))
    extent = x.value.size if axis is None else x.shape[axis]
    room = MAX_ELEMENTS * extent // x.value.size
    shape = x.shape[:batch] + g.shape(g.number(0, 2), budget=room)
    if mode == "fast":
        indices = g.fresh(np.array(g.rng.integers(0, min(extent, 128), shape), g.pick(INTEGERS)))
    else:
        indices = g.operand(INTEGERS, shape=shape)
    move(g, relay.take(x.expr, indices.expr, axis, batch, mode), x, indices)


@draws("nn.pad")
def pad(g, name):
    g.rough = True
    x, mode = g.operand(ranks=range(5)), g.pick(["constant", "edge", "reflect"])
    widths = []
    for extent in x.shape:
        crop = g.number(0, 1) if extent > 1 else 0
        most = {"constant": 3, "edge": 3 * (extent > 0), "reflect": extent - crop - 1}[mode]
        pair = [-crop or g.number(0, max(min(most, 3), 0)), g.number(0, max(min(most, 3), 0))]
        widths.append(pair[:: g.pick([1, -1])] if g.flag() else (0, 0))
    fill = g.operand(shape=())
    g.add(nn.pad(x.expr, widths, fill.expr, mode), [x, fill])


@draws("zeros", "ones")
def filled(g, name):
    g.add(builder(name)(g.shape(g.number(0, 3)), g.pick(ALL)), [])


@draws("arange")
def arange(g, name):
    dtype = g.pick(["float32", "float16", "float64", "int8", "int32", "uint16"])
    step = g.pick([1, 3] + [-2] * (dtype != "uint16") + [0.1] * (dtype in FLOATS))
    values = [np.array(number, dtype) for number in (g.number(0, 100), g.number(0, 100), step)]
    bounds = [Node(relay.Constant(value), value) for value in values]
    g.add(relay.arange(*(bound.expr for bound in bounds), dtype=dtype), bounds)


@draws("cast_like")
def cast_like(g, name):
    g.rough = True
    x, other = g.operand(), g.operand()
    g.add(relay.cast_like(x.expr, other.expr), [x, other])


@draws("zeros_like", "ones_like", "shape_of", "ndarray_size")
def like(g, name):
    x = g.operand()
    g.add(builder(name)(x.expr), [x])


@draws("full")
def full(g, name):
    g.rough = True
    x = g.operand(shape=())
    g.add(relay.full(x.expr, g.shape(g.number(0, 3)), g.pick(["", *ALL])), [x])


@draws("nn.dropout")
def dropout(g, name):
    g.rough = True
    x = g.operand()
    g.add(nn.dropout(x.expr).tuple_value, [x])


# Reductions and norms.


def summed(call, x, terms):
    """The bound for an operator that adds up at most `terms` elements of `x`."""
    return lambda y: on(call, x.error + (terms + 2) * working_eps(x.dtype) * x.size) + ulps(y, 2)


@draws("sum", "mean", "prod", "max", "min", "all", "any", "argmax", "argmin")
def reduction(g, name):
    declaration = relay.op.get(name).declaration
    # Whether a long product underflows before it meets an infinity depends on the order.
    g.rough = name.startswith("arg") or (g.rough and name != "prod")
    needs_element = declaration.needs_an_element
    x = g.operand(declaration.dtypes, least=int(needs_element), extremes=needs_element)
    axes = [axis - g.pick([0, len(x.shape)]) for axis in range(len(x.shape)) if g.flag()] or None
    last = {"select_last_index": g.flag()} if name.startswith("arg") else {}
    call = builder(name)(x.expr, axes, g.flag(), bool(axes) and g.flag(), **last)
    terms = math.prod(x.shape[axis] for axis in call.attrs.reduced_axes(len(x.shape)))

    def bound(y):
        if name == "prod":
            grown = on(call, (x.size + x.error) * (1 + working_eps(x.dtype)))
            return grown - on(call, x.size) + ulps(y, terms + 2) + 1e-200
        if needs_element:  # Exact, but for the sign of a zero.
            return relay.op.get("max").declaration(**call.attrs).reference(x.error)
        return summed(call, x, terms)(y)

    g.add(call, [x], bound)


@draws("nn.softmax", "nn.log_softmax")
def softmax(g, name):
    x = g.operand(FLOATS, range(1, 6), extremes=False)
    axis = any_axis(g, x)
    # The error of a logarithm, which is the relative error of a probability.
    slack = 3 * x.error.max(initial=0) + (x.shape[axis] + 80) * working_eps(x.dtype)
    scale = (lambda y: y.size) if name == "nn.softmax" else (lambda y: 1)
    g.add(builder(name)(x.expr, axis), [x], lambda y: slack * scale(y) + ulps(y, 2))


def norm_operands(g, count):
    g.rough = False
    x = g.operand(FLOATS, range(1, 6))
    axis = any_axis(g, x)
    vectors = [g.fresh(g.data((x.shape[axis],), x.dtype, False)) for _ in range(count)]
    options = {"axis": axis, "epsilon": g.pick([1e-5, 0.1]), "center": g.flag(), "scale": g.flag()}
    return x, vectors, options, [along(v.size, axis, len(x.shape)) for v in vectors]


@draws("nn.layer_norm")
def layer_norm(g, name):
    x, vectors, options, (gamma, beta) = norm_operands(g, 2)

    def bound(y):
        if not x.value.size:
            return 0
        axis, wide = options["axis"], x.value.astype(np.float64)
        rounding = (x.shape[axis] + 8) * working_eps(x.dtype)
        deviation = np.sqrt(wide.var(axis, keepdims=True) + options["epsilon"])
        noise = (x.error + rounding * x.size).max(axis, keepdims=True) / deviation
        normalized = np.abs(wide - wide.mean(axis, keepdims=True)) / deviation
        return (4 * noise + rounding) * (normalized + 1) * (gamma + 1) + rounding * beta + ulps(y)

    g.add(nn.layer_norm(x.expr, *(v.expr for v in vectors), **options), [x, *vectors], bound)


@draws("nn.batch_norm")
def batch_norm(g, name):
    x, vectors, options, (gamma, beta, mean) = norm_operands(g, 3)
    vectors.append(g.fresh(g.rng.uniform(0.25, 4, vectors[0].shape).astype(x.dtype)))
    call = nn.batch_norm(x.expr, *(v.expr for v in vectors), **options).astuple()
    factor, rounding = 2 * (gamma + 1), 8 * working_eps(x.dtype)
    bound = x.error * factor + rounding * ((x.size + mean) * factor + beta)
    g.add(call, [x, *vectors], lambda y: bound + ulps(y))


# Products and windows.


def product(g, build, a, b, terms):
    wider = {"int8": "int32", "uint8": "int16", "float16": "float32", "float32": "float64"}
    call = build(a.expr, b.expr, out_dtype=wider.get(a.dtype, "") if g.number(0, 3) == 3 else "")

    def bound(y):
        reach = on(call, a.size + a.error, b.size + b.error)
        return (
            reach * (1 + (terms + 4) * working_eps(y.dtype)) - on(call, a.size, b.size) + ulps(y, 2)
        )

    return g.add(call, [a, b], bound)


@draws("nn.dense", "nn.matmul", "nn.batch_matmul")
def matrix_product(g, name):
    ranks = {"nn.dense": range(1, 4), "nn.matmul": range(2, 4), "nn.batch_matmul": [3]}[name]
    a = g.operand(NUMBERS, ranks, extremes=False)
    flips = {} if name == "nn.dense" else {"transpose_a": g.flag(), "transpose_b": g.flag()}
    depth = a.shape[-2 if flips.get("transpose_a") else -1]
    (columns,) = g.shape(1, budget=4 * MAX_ELEMENTS * max(depth, 1) // max(a.value.size, 600))
    shape = (columns, depth) if flips.get("transpose_b", True) else (depth, columns)
    if name == "nn.batch_matmul":
        shape = (g.pick([1, 2 if a.shape[0] == 1 else a.shape[0]]), *shape)
    b = g.operand([a.dtype], shape=shape, extremes=False)
    product(g, lambda *xs, **options: builder(name)(*xs, **options, **flips), a, b, depth)


def window(g, name, extremes):
    """An operand, its layout and spatial letters, the window's sizes, and the other attributes."""
    rank = int(name[-2])
    spatial = "DHW"[-rank:]
    x = g.operand(NUMBERS, [rank + 2], least=1, extremes=extremes)
    layout = g.pick([f"NC{spatial}", f"NC{spatial}", f"N{spatial}C"])
    padding = [g.pick([0, 1, 2]) for _ in range(2 * rank)] if g.flag() else [0] * 2 * rank
    sizes, dilation = [], []
    for axis, letter in enumerate(spatial):
        room = x.shape[layout.index(letter)] + padding[axis] + padding[axis + rank]
        sizes.append(g.number(1, min(room, 4)))
        dilation.append(g.number(1, 2) if 2 * sizes[-1] - 1 <= room else 1)
    options = {"strides": [g.pick([1, 1, 2, 3]) for _ in spatial], "dilation": dilation}
    options |= {"padding": padding, "out_layout": g.pick(["", "", f"N{spatial}C", f"NC{spatial}"])}
    return x, layout, spatial, sizes, options


@draws("nn.conv1d", "nn.conv2d", "nn.conv3d")
def convolution(g, name):
    x, layout, spatial, sizes, options = window(g, name, extremes=False)
    channels = x.shape[layout.index("C")]
    groups = g.pick([1, 1, channels, *(n for n in (2, 3) if channels % n == 0)])
    room = 2 * MAX_ELEMENTS * channels // x.value.size // groups
    (filters,) = (g.number(1, 2),) if groups > 3 else g.shape(1, least=1, budget=room)
    kernel_layout = g.pick([f"OI{spatial}", f"{spatial}IO", f"{spatial}OI"])
    extents = dict(zip(spatial, sizes, strict=True), O=groups * filters, I=channels // groups)
    if groups == channels > 1 and g.flag():
        extents |= {"O": channels, "I": filters}
    w = g.operand([x.dtype], shape=tuple(map(extents.get, kernel_layout)), extremes=False)
    options |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
    terms = math.prod(sizes) * channels // groups
    product(g, lambda *xs, **more: builder(name)(*xs, **options, **more), x, w, terms)


@draws(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def pool(g, name):
    x, layout, _, sizes, options = window(g, name, extremes="max" in name)
    options |= {"layout": layout, "ceil_mode": g.flag(), "count_include_pad": g.flag()}
    call = builder(name)(x.expr, sizes, **options)
    if "max" in name:
        g.add(call, [x], lambda y: np.maximum(on(call, x.error), 0))
    else:
        g.add(call, [x], lambda y: summed(call, x, math.prod(sizes))(y))


@draws("nn.global_max_pool2d", "nn.global_avg_pool2d")
def global_pool(g, name):
    x = g.operand(NUMBERS, [4], least=1, extremes=False)
    call = builder(name)(x.expr, g.pick(["NCHW", "NHWC"]), g.pick(["", "NCHW", "NHWC"]))
    g.add(call, [x], lambda y: summed(call, x, x.value.size)(y))


def scaled_layer(g):
    """A product with a constant weight, then a constant shift and scale, as a batch norm leaves."""
    g.rough = False
    x, filters = g.operand(["float32"], [4], least=1), g.pick([1, 3, 16, 20])

    def constant(*shape):
        value = g.data(shape, "float32", False)
        return Node(relay.Constant(value), value)

    if g.flag():
        y, channels = (
            product(g, nn.conv2d, x, constant(filters, x.shape[1], 1, 1), x.shape[1]),
            (1, 1),
        )
    else:
        y, channels = product(g, nn.dense, x, constant(filters, x.shape[3]), x.shape[3]), ()
    if y.dtype == "float32":
        b, s = constant(filters, *channels), constant(*g.pick([(filters, *channels), ()]))
        z = g.add(y.expr - b.expr, [y, b], lambda _: y.error + 2 * (ulps(y) + ulps(b)))
        g.add(z.expr * s.expr, [z, s], lambda result: z.error * s.size + ulps(result, 2))
