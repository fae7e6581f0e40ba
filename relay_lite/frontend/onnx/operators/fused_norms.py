"""The norms that ONNX Runtime's optimiser merges with the sums before them."""

import functools

from relay_lite import ops
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.precision import number, widened
from relay_lite.frontend.onnx.node import OnnxNode, Results, converts
from relay_lite.frontend.onnx.operators.norms import centered, inverse_rms
from relay_lite.ir.expr import Expr, tensor_type

_EPSILON = 1e-12


def _sum(node: OnnxNode, *terms: Expr | None) -> Expr:
    return node.typed(functools.reduce(ops.add, [widened(x) for x in terms if x is not None]))


def _layer_norm(node: OnnxNode, x: Expr, gain: Expr, shift: Expr | None, epsilon: float) -> Expr:
    shift = None if shift is None else widened(shift)
    (result,) = node.call("LayerNormalization", x, widened(gain), shift, epsilon=epsilon)
    return result.astype(tensor_type(gain).dtype)


@converts("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(node: OnnxNode) -> Results:
    total = _sum(node, node[0], node[1], node.optional(4))
    epsilon, (mean, distances) = node.attribute("epsilon", _EPSILON), centered(node, total, [-1])
    result = _layer_norm(node, total, node[2], node.optional(3), epsilon)
    factor = inverse_rms(distances, [-1], epsilon)
    return [result, mean, factor, total.astype(node.dtype())]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_norm(node: OnnxNode) -> Results:
    total = _sum(node, node[0], node[1], node.optional(3))
    factor = inverse_rms(total, [-1], node.attribute("epsilon", _EPSILON))
    result = total * factor * widened(node[2])
    return [result.astype(node.dtype()), ops.zeros_like(factor), factor, total.astype(node.dtype())]


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(node: OnnxNode) -> Results:
    node.ignore("mask_index_type")  # It serves only shape inference.
    batch, length = node.shape()
    if (places := node.optional(8)) is None:
        places = extents.positions(length)
    lookups = [(2, node[0]), (3, places), (4, node.optional(1))]
    rows = (ops.take(node[table], ids, 0, mode="fast") for table, ids in lookups if ids is not None)
    total = _sum(node, *map(node.typed, rows))
    result = _layer_norm(node, total, node[5], node[6], node.attribute("epsilon", _EPSILON))
    lengths = extents.broadcast(number(0, "int32"), [batch])
    if (mask := node.optional(7)) is not None:
        lengths = ops.sum(ops.equal(mask.astype("int64"), extents.as_scalar(1)).astype("int32"), 1)
    return [result, lengths, total.astype(node.dtype(2))]


@converts("com.microsoft.QEmbedLayerNormalization")
def _quantized_embed_layer_norm(node: OnnxNode) -> Results:
    def table(at: int) -> Expr | None:
        if not node.has(at):
            return None
        return node.call("DequantizeLinear", node[at], node[at + 6], node[at + 11])[0]

    operands = node[0], node.optional(1), *map(table, range(2, 7)), node.optional(7)
    name = "com.microsoft.EmbedLayerNormalization"
    return node.call(name, *operands, outputs=2, **node.other_attributes())
