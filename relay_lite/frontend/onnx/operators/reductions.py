"""ONNX's reductions, and the operators that find the greatest or the least element."""

import math
from collections.abc import Callable, Sequence

from relay_lite import ops as op
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.grids import squares
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.frontend.onnx.operators.elementwise import narrowed, widened
from relay_lite.ir import dims
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ops.reduction import Max, Min
from relay_lite.ops.rules import normalize_axis
from relay_lite.runtime.dtypes import FLOATS


def extreme(x: Expr, axes: Sequence[int], keepdims: bool, greatest: bool) -> Expr:
    """As ONNX has it, that of no elements is the value that any would beat."""
    return (Max if greatest else Min)(tuple(axes), keepdims, allow_empty=True)(x) if axes else x


def _axes(node: Node) -> tuple[Sequence[int], bool]:
    """The axes to reduce, which may be none at all, and whether to keep them."""
    axes, keepdims = node.numbers(1, "axes"), bool(node.attribute("keepdims", 1))
    if node.attribute("noop_with_empty_axes", 0) or axes:
        return sorted({normalize_axis(axis, node.rank()) for axis in axes}), keepdims
    return range(node.rank()), keepdims


def _reducer(node: Node, reduce: Callable[..., Expr]) -> Callable[[Expr], Expr]:
    axes, keepdims = _axes(node)
    return lambda x: reduce(x, axes, keepdims) if axes else x


def _as_float(node: Node) -> Expr:
    return node.typed(widened(node[0]) if node.dtype() in FLOATS else node[0].astype("float64"))


@converts("ReduceMax", "ReduceMin")
def _extreme(node: Node) -> Expr:
    return extreme(node[0], *_axes(node), greatest=node.op_type == "ReduceMax")


@converts("ReduceSum", "ReduceProd")
def _total(node: Node) -> Expr:
    return _reducer(node, op.sum if node.op_type == "ReduceSum" else op.prod)(node[0])


@converts("ReduceMean")
def _mean(node: Node) -> Expr:
    return _reducer(node, op.mean)(node[0])


@converts("ReduceL1")
def _sum_of_magnitudes(node: Node) -> Expr:
    return _reducer(node, op.sum)(op.abs(node[0]))


@converts("ReduceSumSquare")
def _sum_of_squares(node: Node) -> Expr:
    x = widened(node[0])
    return narrowed(node, _reducer(node, op.sum)(x * x))


@converts("ReduceL2")
def _length(node: Node) -> Expr:
    return narrowed(node, op.sqrt(_reducer(node, op.sum)(squares(node[0]))))


@converts("ReduceLogSum")
def _log_sum(node: Node) -> Expr:
    return narrowed(node, op.log(_reducer(node, op.sum)(_as_float(node))))


@converts("ReduceLogSumExp")
def _log_sum_exp(node: Node) -> Expr:
    x, (axes, keepdims) = _as_float(node), _axes(node)
    return narrowed(node, op.logsumexp(x, axes, keepdims)) if axes else node[0]


@converts("ArgMax", "ArgMin")
def _position(node: Node) -> Expr:
    find = op.argmax if node.op_type == "ArgMax" else op.argmin
    axis, keepdims = node.attribute("axis", 0), node.attribute("keepdims", 1)
    last = node.attribute("select_last_index", 0)
    return find(node[0], axis, keepdims, select_last_index=last).astype("int64")


@converts("Hardmax")
def _hardmax(node: Node) -> Expr:
    """Before opset 13, the axes from `axis` on count as one."""
    x, shape, merges = node[0], node.shape(), node.opset < 13
    axis = normalize_axis(node.attribute("axis", 1 if merges else -1), len(shape))
    if merges := merges and axis < len(shape) - 1:
        x = node.typed(extents.reshaped(x, (*shape[:axis], extents.product(shape[axis:]))))
    length, *later = extents.extents_of(x)[axis:]
    if isinstance(length, Expr) or dims.bounds(length)[0] < 1:  # An empty axis has no argmax.
        widths = [(0, int(each == axis)) for each in range(tensor_type(x).rank)]
        x = op.nn.pad(x, widths, node.scalar(-math.inf))
    best = op.argmax(x, axis, keepdims=True)
    places = op.expand_dims(extents.positions(length), 1, len(later))
    result = op.equal(places, best.astype("int64")).astype(node.dtype())
    return extents.reshaped(result, shape) if merges else result
