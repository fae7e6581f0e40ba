"""ONNX's operators that write elements at positions."""

from relay_lite import op
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx import extents, indices
from relay_lite.frontend.onnx.extents import as_scalar
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ops.rules import normalize_axis, require_rank


def _reduction(node: Node) -> str:
    name: str = node.attribute("reduction", "none")
    return "update" if name == "none" else name


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: Node) -> Expr:
    axis = node.attribute("axis", 0)
    return op.scatter_elements(node[0], node[1], node[2], axis, _reduction(node))


@converts("ScatterND")
def _scatter_nd(node: Node) -> Expr:
    """The axes that are indexed become one, and the rest a row that moves whole."""
    shape = node.shape()
    count = indices.coordinate_count(node, len(shape))
    require_rank(tensor_type(node[2]), node.rank(1) - 1 + len(shape) - count, "its updates")
    rows, width, writes = map(extents.product, (shape[:count], shape[count:], node.shape(1)[:-1]))
    written = op.scatter_elements(
        extents.reshaped(node[0], [rows, width]),
        extents.reshaped(indices.flat_positions(node, shape[:count]), [writes, 1]),
        extents.reshaped(node[2], [writes, width]),
        reduction=_reduction(node),
    )
    return extents.reshaped(written, shape)


@converts("TensorScatter")
def _tensor_scatter(node: Node) -> Expr:
    shape, rank = node.shape(), node.rank()
    axis = normalize_axis(node.attribute("axis", -2), rank)
    places = indices.spread(extents.positions(node.shape(1)[axis]), axis, rank)
    if (starts := node.optional(2)) is not None:
        places = places + indices.spread(starts, 0, rank)
    if (mode := node.attribute("mode", "linear")) == "circular":
        places = op.floor_mod(places, as_scalar(shape[axis]))
    elif mode != "linear":
        raise UnsupportedError(f"mode {mode!r} is not supported")
    return op.scatter_elements(node[0], places, node[1], axis)
