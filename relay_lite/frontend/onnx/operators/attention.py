"""ONNX's own Attention. Its function body repeats the keys, and does not become one kernel."""

import functools
import math

from relay_lite import ops
from relay_lite.errors import FileFormatError, TypeCheckError
from relay_lite.frontend.common import extents, heads
from relay_lite.frontend.common.extents import Extent, as_scalar, extents_of, positions, reshaped
from relay_lite.frontend.onnx.node import OnnxNode, Results, converts
from relay_lite.ir.expr import Expr, tensor_type


def _mask_as_bias(node: OnnxNode, keys: Extent) -> Expr | None:
    if (mask := node.optional(3)) is None:
        return None
    hidden = node.scalar(-math.inf)
    if node.dtype(3) == "bool":
        mask = ops.where(mask, node.scalar(0), hidden)
    mask, shape = mask.astype(node.dtype()), node.shape(3)
    if not shape:
        return reshaped(mask, [1])
    if node.opset < 24 or shape[-1] == keys:
        return mask
    rest = extents.broadcast(hidden, (*shape[:-1], extents.minus(keys, shape[-1])))
    return ops.concatenate([mask, rest], -1)


def _limits(node: OnnxNode, queries: Extent, keys: Extent) -> list[Expr]:
    """The conditions on their places under which a query sees a key."""
    limits: list[Expr] = []
    offset = as_scalar(node.shape(4)[2] if node.has(4) else 0)
    if (lengths := node.optional(6)) is not None:
        if node.has(4):
            raise FileFormatError("it cannot have both nonpad_kv_seqlen and a past")
        lengths = reshaped(lengths, (*node.shape(6), 1, 1, 1))
        limits, offset = [positions(keys) < lengths], lengths - as_scalar(queries)
    behind = heads.distances(queries, keys, offset)
    left, right = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(left, right) < -1:
        raise FileFormatError("a window's size cannot be below -1")
    if node.attribute("is_causal", 0):
        right = 0
    limits += [behind <= as_scalar(left)] * (left >= 0)
    return limits + [behind >= as_scalar(-right)] * (right >= 0)


def _bias(node: OnnxNode, queries: Extent, keys: Extent) -> Expr | None:
    bias = _mask_as_bias(node, keys)
    if limits := _limits(node, queries, keys):
        own = node.scalar(0) if bias is None else bias
        bias = ops.where(functools.reduce(ops.logical_and, limits), own, node.scalar(-math.inf))
    return bias


def _operands(node: OnnxNode) -> list[Expr]:
    counts = [node.attribute("q_num_heads", 0), *[node.attribute("kv_num_heads", 0)] * 2]
    if {node.rank(n) for n in range(3)} not in ({3}, {4}):
        raise TypeCheckError("its queries, keys and values must all have rank 3, or all rank 4")
    if node.has(4) != node.has(5):
        raise FileFormatError("it must have both a past key and a past value, or neither")
    query, key, value = (
        node[n] if node.rank() == 4 else heads.split_heads(node.builder, node[n], count)
        for n, count in enumerate(counts)
    )
    pairs = (node.optional(4), key), (node.optional(5), value)
    return [query, *(heads.appended(node.builder, past, new) for past, new in pairs)]


@converts("Attention")
def _attention(node: OnnxNode) -> Results:
    query, key, value = _operands(node)
    if (scale := node.attribute("scale")) is None:
        scale = heads.default_scale(query)
    scores = heads.scores_of(node.builder, query, key, scale)
    capped = heads.capped(node.builder, scores, node.attribute("softcap", 0))
    bias = _bias(node, *extents_of(scores)[2:])
    biased, dtype = heads.added(node.builder, capped, bias), tensor_type(scores).dtype
    precision = node.dtype_attribute("softmax_precision", dtype)
    weights: Expr = ops.nn.softmax(biased.astype(precision)).astype(dtype)
    result: Expr = heads.mixed(node.builder, weights, value).astype(node.dtype())
    weights = weights.astype(node.dtype())
    if bias is not None:  # A query that sees no key gets zeros.
        is_blind = ops.all(ops.equal(bias, node.scalar(-math.inf)), -1, keepdims=True)
        weights, result = (
            ops.where(heads.spread(is_blind, x), node.scalar(0), x)
            for x in map(node.typed, (weights, result))
        )
    shown = (scores, capped, biased, weights)[node.attribute("qk_matmul_output_mode", 0)]
    merged = result if node.rank() == 4 else heads.merge_heads(node.builder, result)
    return [merged, key, value, shown.astype(node.dtype())]
