"""ONNX's operators that write elements at positions."""

from collections.abc import Callable

import numpy as np

from relay_lite import op
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx import extents, indices
from relay_lite.frontend.onnx.extents import as_scalar
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Constant, Expr, tensor_type
from relay_lite.ops.rules import normalize_axis, require_dtype, require_rank
from relay_lite.runtime.dtypes import FLOATS, NUMBERS


def _scattered(node: Node, x: Expr, places: Expr, updates: Expr, axis: int) -> Expr:
    reduction, dtype = node.attribute("reduction", "none"), node.dtype()
    if reduction != "mean":
        name = "update" if reduction == "none" else reduction
        return op.scatter_elements(x, places, updates, axis, name)
    require_dtype(tensor_type(node[0]), NUMBERS)
    wide = "float64" if dtype in FLOATS else "uint64" if dtype == "uint64" else "int64"

    def total(part: Callable[[Expr], Expr]) -> Expr:
        old, new = part(x.astype(wide)), part(updates.astype(wide))
        return op.scatter_elements(old, places, new, axis, "add")

    count = total(op.ones_like)
    if dtype in FLOATS:
        return (total(lambda whole: whole) / count).astype(dtype)
    # Long division, on digits whose sums cannot overflow.
    base = Constant(np.array(2**32, wide))
    high, low = total(lambda whole: whole // base), total(lambda whole: whole % base)
    return (high // count * base + (high % count * base + low) // count).astype(dtype)


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: Node) -> Expr:
    return _scattered(node, node[0], node[1], node[2], node.attribute("axis", 0))


@converts("ScatterND")
def _scatter_nd(node: Node) -> Expr:
    """The axes that are indexed become one, and the rest a row that moves whole."""
    shape = node.shape()
    count = indices.coordinate_count(node, len(shape))
    require_rank(tensor_type(node[2]), node.rank(1) - 1 + len(shape) - count, "its updates")
    rows, width, writes = map(extents.product, (shape[:count], shape[count:], node.shape(1)[:-1]))
    written = _scattered(
        node,
        extents.reshaped(node[0], [rows, width]),
        extents.reshaped(indices.flat_positions(node, shape[:count]), [writes, 1]),
        extents.reshaped(node[2], [writes, width]),
        axis=0,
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
