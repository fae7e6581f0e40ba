"""ONNX's reductions, and the operators that find the greatest or the least element."""

import math
from collections.abc import Callable, Sequence

from relay_lite import ops
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.precision import squares, widened
from relay_lite.frontend.onnx.node import OnnxNode, converts, in_float32
from relay_lite.ir import dims
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ops.rules import normalize_axis
from relay_lite.runtime.dtypes import FLOATS


def extreme(x: Expr, axes: Sequence[int], keepdims: bool, greatest: bool) -> Expr:
    """The greatest or the least element. For no elements, it is a value that any would beat."""
    return (
        (ops.Max if greatest else ops.Min)(tuple(axes), keepdims, allow_empty=True)(x)
        if axes
        else x
    )


def _axes(node: OnnxNode) -> tuple[Sequence[int], bool]:
    """The axes to reduce, which may be none at all, and whether to keep them."""
    axes, keepdims = node.numbers(1, "axes"), bool(node.attribute("keepdims", 1))
    if node.attribute("noop_with_empty_axes", 0) or axes:
        return sorted({normalize_axis(axis, node.rank()) for axis in axes}), keepdims
    return range(node.rank()), keepdims


def _reduced(node: OnnxNode, x: Expr, reduce: Callable[..., Expr] = ops.sum) -> Expr:
    axes, keepdims = _axes(node)
    return reduce(x, axes, keepdims) if axes else x


def _as_float(node: OnnxNode) -> Expr:
    return node.typed(widened(node[0]) if node.dtype() in FLOATS else node[0].astype("float64"))


@converts("ReduceMax", "ReduceMin")
def _extreme(node: OnnxNode) -> Expr:
    return extreme(node[0], *_axes(node), greatest=node.op_type == "ReduceMax")


converts("ReduceSum")(lambda node: _reduced(node, node[0]))
converts("ReduceMean")(lambda node: _reduced(node, node[0], ops.mean))
converts("ReduceProd")(lambda node: _reduced(node, node[0], ops.prod))
converts("ReduceL1")(lambda node: _reduced(node, ops.abs(node[0])))
converts("ReduceL2")(lambda node: node.narrowed(ops.sqrt(_reduced(node, squares(node[0])))))
converts("ReduceLogSum")(lambda node: node.narrowed(ops.log(_reduced(node, _as_float(node)))))
converts("ReduceSumSquare")(in_float32(lambda node: _reduced(node, node[0] * node[0])))


@converts("ReduceLogSumExp")
def _log_sum_exp(node: OnnxNode) -> Expr:
    x, (axes, keepdims) = _as_float(node), _axes(node)
    return node.narrowed(ops.logsumexp(x, axes, keepdims)) if axes else node[0]


@converts("ArgMax", "ArgMin")
def _position(node: OnnxNode) -> Expr:
    find = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    axis, keepdims = node.attribute("axis", 0), node.attribute("keepdims", 1)
    last = node.attribute("select_last_index", 0)
    return find(node[0], axis, keepdims, select_last_index=last).astype("int64")


@converts("Hardmax")
def _hardmax(node: OnnxNode) -> Expr:
    """Before opset 13, the axes from `axis` on count as one."""
    x, shape, merges = node[0], node.shape(), node.opset < 13
    axis = node.axis(1 if merges else -1)
    if merges := merges and axis < len(shape) - 1:
        x = node.typed(extents.reshaped(x, (*shape[:axis], extents.product(shape[axis:]))))
    length, *later = extents.extents_of(x)[axis:]
    if isinstance(length, Expr) or dims.bounds(length)[0] < 1:  # An empty axis has no argmax.
        widths = [(0, int(each == axis)) for each in range(tensor_type(x).rank)]
        x = ops.nn.pad(x, widths, node.scalar(-math.inf))
    best = ops.argmax(x, axis, keepdims=True)
    places = ops.expand_dims(extents.positions(length), 1, len(later))
    result = ops.equal(places, best.astype("int64")).astype(node.dtype())
    return extents.reshaped(result, shape) if merges else result
