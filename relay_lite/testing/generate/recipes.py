"""How to draw a call of each operator that works by element, moves elements or reduces them."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from relay_lite import ops
from relay_lite.ops import elementwise
from relay_lite.ops.nn.padding import PAD_MODES
from relay_lite.runtime.dtypes import ALL, FLOATS, INTEGERS, ITEMSIZE, NUMBERS, integer_range
from relay_lite.testing.generate.graph import MAX_RANK, RECIPES, DrawnTensor, RandomGraph

_Draw: TypeAlias = Callable[[Any, RandomGraph], object]
SOME_AXES = range(1, MAX_RANK + 1)
POINTWISE = [
    name for name, op in ops.REGISTRY.items() if issubclass(op.declaration, elementwise.Pointwise)
]


def recipe(*names: str) -> Callable[[_Draw], _Draw]:
    """Registers `draw(declaration, graph)` for each of these operators."""

    def register(draw: _Draw) -> _Draw:
        for name in names:
            RECIPES[name] = functools.partial(draw, ops.get(name).declaration)
        return draw

    return register


# Elementwise.


@recipe(*POINTWISE)
def _pointwise(op: Any, g: RandomGraph) -> None:
    operands = [g.operand(op.dtypes)]
    if op.op.num_inputs == 2:
        operands.append(g.beside(operands[0]))
    g.add(op(), *(reversed(operands) if g.one_in(3) else operands))


@recipe("cast")
def _cast(op: Any, g: RandomGraph) -> None:
    g.add(op(g.pick(ALL + FLOATS)), g.operand())


@recipe("cast_like")
def _cast_like(op: Any, g: RandomGraph) -> None:
    x, like = g.operand(), g.fresh((), g.pick(ALL))
    g.add(op(like.dtype in FLOATS and g.flag()), x, like)


@recipe("reinterpret")
def _reinterpret(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    g.add(op(g.pick(dtype for dtype in ALL if ITEMSIZE[dtype] == ITEMSIZE[x.dtype])), x)


@recipe("clip")
def _clip(op: Any, g: RandomGraph) -> None:
    limits = [0, 6, -1.5, 0.1, -300, 200, 1e30, -math.inf, math.inf]
    low, high = sorted([g.pick(limits), g.pick(limits)], reverse=g.one_in(5))
    g.add(op(low, high), g.operand(NUMBERS))


@recipe("nn.leaky_relu")
def _leaky_relu(op: Any, g: RandomGraph) -> None:
    g.add(op(g.pick([0.25, 0.01, -1, 3, 0])), g.operand(FLOATS))


@recipe("where")
def _where(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    y = g.beside(x)
    shape = g.pick([x.shape, y.shape, (), x.shape[-1:]])
    g.add(op(), g.operand(g.pick([["bool"], ALL]), shape=shape), *g.shuffled([x, y]))


@recipe("nn.bias_add")
def _bias_add(op: Any, g: RandomGraph) -> None:
    x = g.operand(NUMBERS, SOME_AXES)
    axis = g.axis(x)
    g.add(op(axis), x, g.operand([x.dtype], shape=(x.shape[axis],)))


# Movement.


@recipe("reshape")
def _reshape(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    if x.size and x.rank and g.one_in(3):
        codes: list[list[int]] = [[0, -1], [-2], [-4, -1, divisor(g, x.shape[0]), -2]]
        codes += [[-3, -2], [0, -3, -2]][: x.rank - 1]
        g.add(op(g.pick(codes[: 2 if x.rank == MAX_RANK else None])), x)
        return
    shape, rest = [], x.size
    for _ in range(g.number(0, MAX_RANK - 1)):
        shape.append(divisor(g, rest))
        rest //= shape[-1]
    shape = g.shuffled([*shape, -1 if rest and g.flag() else rest])
    g.add(op(shape, allowzero=not rest or g.flag()), x)


def divisor(g: RandomGraph, extent: int) -> int:
    return g.pick(n for n in range(1, 130 if extent else 4) if extent % n == 0)


@recipe("squeeze")
def _squeeze(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    ones = [axis - x.rank * g.flag() for axis, n in enumerate(x.shape) if n == 1]
    g.add(op(g.some(ones) if g.flag() else None), x)


@recipe("expand_dims")
def _expand_dims(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=range(MAX_RANK))
    g.add(op(g.number(-x.rank - 1, x.rank), g.pick([1, 0, min(2, MAX_RANK - x.rank)])), x)


@recipe("nn.batch_flatten")
def _batch_flatten(op: Any, g: RandomGraph) -> None:
    g.add(op(), g.operand(ranks=SOME_AXES))


@recipe("transpose")
def _transpose(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    kept = min(x.rank, 1) if g.one_in(3) else 0  # A product can store through one that keeps rows.
    axes = [*g.shuffled(range(x.rank - kept)), *[x.rank - 1] * kept]
    g.add(op(None if g.one_in(6) else [a - x.rank * g.one_in(5) for a in axes]), x)


@recipe("broadcast_to")
def _broadcast_to(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    shape = [1] * g.number(0, min(2, MAX_RANK - x.rank)) + list(x.shape)
    for axis in g.shuffled(range(len(shape))):
        if shape[axis] == 1:
            shape[axis] = g.extent(2 * g.budget // math.prod(n or 1 for n in shape))
    g.add(op(shape, g.pick(["", x.dtype])), x)


@recipe("concatenate")
def _concatenate(op: Any, g: RandomGraph) -> None:
    parts = [first := g.operand(ranks=SOME_AXES)]
    axis, shape = g.axis(first), list(first.shape)
    across = math.prod(n or 1 for n in shape) // (shape[axis] or 1)
    is_wide = first.size * 40 <= g.budget and g.one_in(8)
    for _ in range(g.number(32, 40) if is_wide else g.pick([1, 2, 1, 3, 4, 0])):
        shape[axis] = g.pick(
            [first.shape[axis], 1, 0, g.extent(1 if is_wide else g.budget // across)]
        )
        parts.append(g.operand([first.dtype], shape=tuple(shape)))
    g.add(op(axis), g.shuffled(parts) if len(parts) < 6 else parts)


@recipe("strided_slice")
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


@recipe("split")
def _split(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=SOME_AXES)
    axis = g.axis(x)
    cuts = sorted(g.number(0, x.shape[axis]) for _ in range(g.number(0, 3)))
    g.add(op(cuts if g.flag() else divisor(g, x.shape[axis]), axis), x)


@recipe("take")
def _take(op: Any, g: RandomGraph) -> None:
    x = g.operand(ranks=range(1, 5), least=1)
    axis, mode = None if g.one_in(4) else g.axis(x), g.pick(["clip", "wrap", "fast"])
    batch = g.number(0, axis % x.rank) if axis is not None and g.flag() else 0
    extent = x.size if axis is None else x.shape[axis]
    shape = x.shape[:batch] + g.shape(g.number(0, 2), g.budget * extent // x.size)
    if mode != "fast" and g.flag():
        indices = g.operand(INTEGERS, shape=shape)
    else:
        indices = _indices(g, shape, extent, strays=mode != "fast" or g.one_in(5))
    g.add(op(batch, axis, mode), x, indices)


def _indices(g: RandomGraph, shape: tuple[int, ...], extent: int, strays: bool) -> DrawnTensor:
    least, greatest = integer_range(dtype := g.pick(["int32", "int64", *INTEGERS]))
    rng = np.random.default_rng(g.number(0, 255))
    values = np.array(rng.integers(0, min(extent - 1, greatest), shape, endpoint=True), dtype)
    for _ in range(g.pick([1, 1, 5]) if strays and values.size else 0):
        stray = g.pick([extent, -1, -extent, -extent - 1, 2 * extent + 1, least, greatest])
        values.flat[rng.integers(values.size)] = min(max(stray, least), greatest)
    return g.constant(values) if g.one_in(4) else g.parameter(values)


@recipe("nn.pad")
def _pad(op: Any, g: RandomGraph) -> None:
    x, mode = g.operand(), g.pick(PAD_MODES)
    declared = op(pad_widths(g, x, mode), mode)
    g.add(declared, x, g.operand(g.pick([[x.dtype], ALL]), shape=(), constant_rarity=2))


def pad_widths(g: RandomGraph, x: DrawnTensor, mode: str) -> list[list[int]]:
    widths: list[list[int]] = []
    for extent in x.shape:
        crop = g.number(1, min(extent - 1, 3)) if extent > 1 and g.one_in(4) else 0
        most = {"constant": 17, "edge": 17 * (extent > 0)}.get(mode, extent - crop)
        most -= mode == "reflect"
        most = max(min(most, 17 if x.rank < 3 and x.size * 17 < g.budget else 3), 0)
        pair = [-crop or g.number(0, most), g.number(0, most)]
        is_padded = sum(map(any, widths)) < 3 and not g.one_in(3)
        widths.append(g.shuffled(pair) if is_padded else [0, 0])
    return widths


# Creation.


@recipe("zeros", "ones")
def _filled(op: Any, g: RandomGraph) -> None:
    g.add(op(g.shape(g.number(0, 3), g.budget), g.dtype()))


@recipe("full")
def _full(op: Any, g: RandomGraph) -> None:
    g.add(op(g.shape(g.number(0, 3), g.budget), g.pick(["", g.dtype()])), g.operand(shape=()))


@recipe("zeros_like", "ones_like", "annotation.stop_fusion")
def _plain(op: Any, g: RandomGraph) -> None:
    g.add(op(), g.operand())


@recipe("shape_of", "ndarray_size")
def _measurement(op: Any, g: RandomGraph) -> None:
    g.add(op(g.pick(["int32", "int64", "uint8", "float32"])), g.operand())


@recipe("arange")
def _arange(op: Any, g: RandomGraph) -> None:
    dtype = g.dtype(NUMBERS)
    step = g.pick([1, 3] + [-2] * (dtype[0] != "u") + [0.1] * (dtype in FLOATS))
    most = 100 if dtype.endswith("8") or g.budget < 5000 else 6000
    ends = sorted([g.number(0, 100), g.number(0, most)], reverse=(step < 0) != g.one_in(12))
    g.add(op(dtype), *(g.constant(number, dtype) for number in (*ends, step)))


@recipe("iota")
def _iota(op: Any, g: RandomGraph) -> None:
    g.add(op(g.shape(g.number(0, 3), g.budget), g.dtype(NUMBERS)))


@recipe("dimensions")
def _dimensions(op: Any, g: RandomGraph) -> None:
    shape = g.pick([(), (1,), (3,), (2, 2), (0,)])
    numbers = [g.extent(g.budget), g.extent(g.budget), 0, -1, 2**40, -(2**63)]
    g.add(op([g.pick(numbers) for _ in range(math.prod(shape))], shape))


@recipe("argwhere_sized")
def _sized_argwhere(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    g.add(op([g.pick([x.size, x.size // 2, x.size + 3, g.extent(g.budget)])]), x)


# Placement.


@recipe("on_device")
def _on_device(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    g.add(op(g.device_for(x.expr), g.one_in(3), not g.one_in(5)), x)


@recipe("device_copy")
def _device_copy(op: Any, g: RandomGraph) -> None:
    g.add(op(g.pick(g.devices), g.pick(g.devices)), g.operand())


# Reductions.


@recipe("sum", "mean", "prod", "max", "min", "all", "any", "argmax", "argmin")
def _reduction(op: Any, g: RandomGraph) -> None:
    last = [g.flag()] * (op.op.name in ("max", "min"))  # Whether it allows an empty axis.
    x = g.operand(op.dtypes, least=int(op(None, False, False, *last).needs_an_element))
    axes = [g.axis(x)] if x.rank and g.flag() else g.shuffled(g.some(range(x.rank)))
    last += [g.flag()] * op.op.name.startswith("arg")
    g.add(op(axes or None, g.flag(), g.one_in(4 if axes else 16), *last), x)
