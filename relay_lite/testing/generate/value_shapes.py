"""How to draw a call of each operator whose shape depends on its operands' values."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_lite.ir.expr import Call
from relay_lite.ir.types import TensorType
from relay_lite.ops import creation, elementwise, movement
from relay_lite.ops.arrangement import DynamicTile
from relay_lite.ops.creation import Arange, DynamicFull, DynamicOnes, DynamicZeros
from relay_lite.ops.declaration import Operator
from relay_lite.ops.indexing import Argwhere, DynamicOneHot, Take
from relay_lite.ops.movement import (
    DynamicBroadcastTo,
    DynamicExpandDims,
    DynamicReshape,
    DynamicSqueeze,
)
from relay_lite.ops.nn.padding import DynamicPad
from relay_lite.ops.slicing import Concatenate, DynamicStridedSlice
from relay_lite.ops.sorting import DynamicTopK
from relay_lite.runtime.dtypes import FLOATS, INTEGERS, NUMBERS, integer_range
from relay_lite.testing.generate import composites
from relay_lite.testing.generate.dynamic_graph import DynamicRandomGraph
from relay_lite.testing.generate.graph import RECIPES, DrawnTensor
from relay_lite.testing.generate.motifs import operands_of
from relay_lite.testing.generate.ordering import draw_topk

__all__ = ["DYNAMIC", "composites"]  # Importing that registers recipes which those here draw on.

_INVALID_RARITY = 25


# Vectors of sizes.


def _vector(g: DynamicRandomGraph, values: Sequence[int]) -> DrawnTensor:
    """An operand that holds these: a parameter, a constant, or arithmetic on shapes."""
    measurable = [node for node in g.nodes if not g.declared(node).is_static]
    if values and measurable and max(map(abs, values)) < 2**20 and g.flag():
        known = len(g.nodes)
        result = _from_shapes(g, values, measurable)
        del g.nodes[known:]  # Or the next operators would work on the pieces.
        return result

    def fits(dtype: str) -> bool:
        least, greatest = integer_range(dtype)
        return all(least <= value <= greatest for value in values)

    array = np.array(values, g.pick(filter(fits, ["int64", "int64", "int32", *INTEGERS])))
    return g.constant(array) if g.one_in(4) else g.static_parameter(array)


def _from_shapes(
    g: DynamicRandomGraph, values: Sequence[int], measurable: Sequence[DrawnTensor]
) -> DrawnTensor:
    dtype = g.pick(["int64", "int64", "int32"])
    if (alike := [node for node in measurable if node.shape == tuple(values)]) and g.flag():
        return g.add(creation.ShapeOf(dtype), g.pick(alike))

    def element(value: int) -> DrawnTensor:
        places = [(node, axis) for node in measurable for axis in range(node.rank)]
        node, axis = g.pick([(x, a) for x, a in places if x.shape[a] == value] or places)
        has = node.shape[axis]
        if has != value and g.one_in(3):
            return g.constant([value], dtype)
        part = g.add(Take(), g.add(creation.ShapeOf(dtype), node), g.constant([axis], dtype))
        if has and has != value and value % has == 0:
            return g.add(elementwise.Multiply(), part, g.constant(value // has, dtype))
        if value > 0 and has > value and has % value == 0:
            divide = g.pick([elementwise.Divide, elementwise.FloorDivide])
            return g.add(divide(), part, g.constant(has // value, dtype))
        if has != value:
            return g.add(elementwise.Add(), part, g.constant(value - has, dtype))
        return part

    return g.add(Concatenate(), [element(value) for value in values])


# Twins of static operators, whose recipes choose the operands and the lists.


def _drawn(g: DynamicRandomGraph, name: str) -> tuple[Any, list[DrawnTensor], DrawnTensor]:
    """The attributes, operands and result of a static call, which is left out of the graph."""
    RECIPES[name](g)
    result = g.nodes.pop()
    call = result.expr
    assert isinstance(call, Call)
    return call.attrs.with_sizes(g.sizes), operands_of(g, call), result


def _add_twin(
    g: DynamicRandomGraph,
    op: Operator,
    data: Sequence[DrawnTensor],
    result: DrawnTensor,
    *lists: Sequence[int],
) -> None:
    given = [list(values) for values in lists]
    if given[-1] and g.one_in(_INVALID_RARITY):
        at = g.number(0, len(given[-1]) - 1)
        given[-1][at] = g.pick([0, 0, -1, -2, given[-1][at] + 1])
    node = g.add_as(result.type, op, *data, *(_vector(g, values) for values in given))
    if g.one_in(6):
        g.pinned(node, by_name=g.flag())


def _reshape(g: DynamicRandomGraph) -> None:
    op, [x], result = _drawn(g, "reshape")
    codes, allowzero = list(op.newshape), op.allowzero
    if min(codes, default=0) < -1:
        codes = list(result.shape)
    if not allowzero:
        codes = [0 if x.shape[a : a + 1] == (n,) and g.flag() else n for a, n in enumerate(codes)]
    _add_twin(g, DynamicReshape(allowzero), [x], result, codes)


def _strided_slice(g: DynamicRandomGraph) -> None:
    op, [x], result = _drawn(g, "strided_slice")

    def farther(bound: int) -> int:
        is_outside = op.slice_mode == "end" and abs(bound) > max(x.shape) + 1
        return g.pick([bound, 2**63 - 1 if bound > 0 else -(2**63)]) if is_outside else bound

    begin, end = ([farther(bound) for bound in bounds] for bounds in (op.begin, op.end))
    strides = op.strides or [1] * len(begin) * g.flag()
    _add_twin(g, DynamicStridedSlice(op.slice_mode, op.axes), [x], result, begin, end, strides)


def _to_shape(name: str, twin: Callable[[str], Operator], g: DynamicRandomGraph) -> None:
    op, data, result = _drawn(g, name)
    _add_twin(g, twin(op.dtype), data, result, result.shape)


def _tile(g: DynamicRandomGraph) -> None:
    op, data, result = _drawn(g, "tile")
    _add_twin(g, DynamicTile(), data, result, op.reps)


def _squeeze(g: DynamicRandomGraph) -> None:
    x = g.operand(ranks=range(4))
    for _ in range(g.number(0, 2)):
        x = g.add(movement.ExpandDims(g.number(0, x.rank)), x)
    ones = [axis - x.rank * g.flag() for axis, n in enumerate(x.shape) if n == 1]
    op = movement.Squeeze(tuple(g.shuffled(ones)[: g.number(1, 3)]))
    _add_twin(g, DynamicSqueeze(), [x], DrawnTensor(x.expr, op.infer(x.type)), op.axis or ())


def _integers(g: DynamicRandomGraph, values: Any) -> DrawnTensor:
    """An operand of any rank that holds these, or seldom one that is a little off."""
    array = np.array(values, g.pick(["int32", "int64"]))
    if array.size and g.one_in(_INVALID_RARITY):
        array.flat[g.number(0, array.size - 1)] += g.pick([-9, -2, 1, 9])
    return g.constant(array) if g.one_in(4) else g.static_parameter(array)


def _expand_dims(g: DynamicRandomGraph) -> None:
    op, [x], result = _drawn(g, "expand_dims")
    g.add_as(result.type, DynamicExpandDims(op.num_newaxis), x, _integers(g, op.axis))


def _one_hot(g: DynamicRandomGraph) -> None:
    op, data, result = _drawn(g, "one_hot")
    g.add_as(result.type, DynamicOneHot(op.axis, op.dtype), *data, _integers(g, op.depth))


def _topk(g: DynamicRandomGraph) -> None:
    op, x = draw_topk(g)
    twin = DynamicTopK(op.axis, op.ret_type, op.is_ascend, op.dtype)
    g.add_as(op.infer(x.type), twin, x, _integers(g, g.pick([op.k, [op.k]])))


def _pad(g: DynamicRandomGraph) -> None:
    op, [x, value], result = _drawn(g, "nn.pad")
    widths = _integers(g, np.reshape(op.pad_width, (x.rank, 2)))
    g.add_as(result.type, DynamicPad(op.pad_mode), x, widths, value)


# Counting and searching.


def _arange(g: DynamicRandomGraph) -> None:
    dtype, count = g.dtype(NUMBERS), g.extent(min(g.budget, 1000))
    bounds: list[Any]
    if dtype in FLOATS:
        start, step = g.pick([0, -3.5, 0.1, 7]), g.pick([1, 0.1, 0.25, -2, -0.3])
        bounds = [start, start + step * (count - g.pick([0, 0.5])), step]
    else:
        least, greatest = integer_range(dtype)
        step = g.pick([1, 1, 3, greatest // 3]) * (-1 if least and g.one_in(3) else 1)
        start = g.pick([0, 0, 5, least, greatest - 9])
        stop = start + step * count - g.pick([0, step // 2])
        bounds = [start, min(max(stop, least), greatest), step]
    if g.one_in(12):
        bounds[:2] = bounds[1::-1]
    op, values = Arange(dtype), [np.array(bound, dtype) for bound in bounds]
    actual = TensorType(op.reference(*values).shape, dtype)
    given = g.number(0, 2)  # With three constants it would be static.
    if g.one_in(_INVALID_RARITY):
        given = g.number(1, 2) if dtype in FLOATS else 2
        values[given] = np.array(0 if given == 2 else g.pick([math.inf, math.nan]), dtype)
    operands = [
        g.parameter(value) if at == given or g.one_in(3) else g.constant(value)
        for at, value in enumerate(values)
    ]
    g.add_as(actual, op, *operands)


def _positions(g: DynamicRandomGraph) -> None:
    """arange(0, x.size, 1), as a model computes positions."""
    x, dtype = g.operand(), g.pick(["int64", "int32", "float32"])
    bounds = g.constant(0, dtype), g.add(creation.NdarraySize(dtype), x), g.constant(1, dtype)
    g.add_as(TensorType([x.size], dtype), Arange(dtype), *bounds)


def _argwhere(g: DynamicRandomGraph) -> None:
    x = g.operand()
    if x.dtype != "bool" and g.flag():
        x = g.add(elementwise.Greater(), x, g.constant(g.pick([0, 1]), x.dtype))
    if (value := g.value_of(x)) is None:
        x = g.parameter(value := g.data(x.shape, x.dtype, g.is_rough))
    g.add_as(TensorType([np.count_nonzero(value), x.rank], "int32"), Argwhere(), x)


DYNAMIC: dict[str, Callable[[DynamicRandomGraph], None]] = {
    "argwhere": _argwhere,
    "run-time arange": lambda g: (_positions if g.one_in(4) else _arange)(g),
    "dyn.reshape": _reshape,
    "dyn.strided_slice": _strided_slice,
    "dyn.broadcast_to": functools.partial(_to_shape, "broadcast_to", DynamicBroadcastTo),
    "dyn.full": functools.partial(_to_shape, "full", DynamicFull),
    "dyn.zeros": functools.partial(_to_shape, "zeros", DynamicZeros),
    "dyn.ones": functools.partial(_to_shape, "ones", DynamicOnes),
    "dyn.tile": _tile,
    "dyn.squeeze": _squeeze,
    "dyn.expand_dims": _expand_dims,
    "dyn.one_hot": _one_hot,
    "dyn.topk": _topk,
    "dyn.nn.pad": _pad,
}
"""The recipes whose shapes depend on values, and which no static graph can hold."""
