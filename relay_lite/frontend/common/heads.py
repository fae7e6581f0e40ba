"""The parts of attention, built so that its two products and its softmax become one kernel.

Queries, keys and values are (batch, heads, length, size) unless a function says otherwise.
"""

import math

import numpy as np

from relay_lite import ops as op
from relay_lite.errors import TypeCheckError
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.extents import Extent, extents_of, reshaped
from relay_lite.frontend.common.grids import widened
from relay_lite.frontend.onnx.node import Node, needs_fixed_shapes
from relay_lite.ir.expr import Constant, Expr, tensor_type


def number(extent: Extent, role: str) -> int:
    if not isinstance(extent, int):
        raise needs_fixed_shapes(f"its {role} must be static")
    return extent


def lowest(dtype: str) -> Constant:
    return Constant(np.array(np.finfo(dtype).min, dtype))


def split_heads(node: Node, x: Expr, count: int) -> Expr:
    """From (batch, length, heads * size)."""
    batch, length, width = extents_of(x := node.typed(x))
    if count < 1 or (width := number(width, "hidden size")) % count:
        raise TypeCheckError(f"a hidden size of {width} cannot be cut into {count} heads")
    heads = reshaped(x, (batch, length, count, width // count))
    return node.typed(op.transpose(heads, (0, 2, 1, 3)))


def merge_heads(node: Node, x: Expr) -> Expr:
    batch, count, length, size = extents_of(x := node.typed(x))
    return reshaped(op.transpose(x, (0, 2, 1, 3)), (batch, length, extents.times(count, size)))


def appended(node: Node, past: Expr | None, new: Expr) -> Expr:
    return new if past is None else node.typed(op.concatenate([past, new], 2))


def distances(queries: Extent, keys: Extent, offset: Expr) -> Expr:
    """How far each query is after each key, where the first query is at `offset`."""
    return reshaped(extents.positions(queries), (queries, 1)) + offset - extents.positions(keys)


def default_scale(query: Expr) -> float:
    return 1 / math.sqrt(number(extents_of(query)[3], "head size") or 1)


def scores_of(node: Node, query: Expr, key: Expr, scale: float) -> Expr:
    """(batch, heads, queries, keys). Several heads of queries may share one of keys. They are
    float32 at least, since in float16 a score could overflow before its scaling."""
    query, key = (node.typed(widened(x)) for x in (query, key))
    scores = _grouped_product(node, query, key, is_transposed=True)
    return node.typed(scores * Constant(np.array(scale, tensor_type(scores).dtype)))


def spread(x: Expr, scores: Expr) -> Expr:
    """A mask or a bias in the shape of the typed scores. Its dimensions may have other names, and
    a sum with it would then have a new shape, which the kernel could not take."""
    return extents.broadcast(x, extents_of(scores))


def added(node: Node, scores: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return scores
    return node.typed(scores + spread(bias.astype(tensor_type(scores).dtype), scores))


def mixed(node: Node, weights: Expr, value: Expr) -> Expr:
    """In the dtype of the values."""
    wide = node.typed(widened(value))
    result = _grouped_product(node, node.typed(weights), wide, is_transposed=False)
    return result if wide is value else node.typed(result.astype(tensor_type(value).dtype))


def _grouped_product(node: Node, a: Expr, b: Expr, is_transposed: bool) -> Expr:
    """The heads of `a` that share one of `b` count as more rows, so `b` is never repeated."""
    batch, heads, rows, inner = extents_of(a)
    _, groups, *matrix = extents_of(b)
    members = 1
    if heads != groups:
        members, rest = divmod(number(heads, "head count"), number(groups, "head count"))
        if rest:
            raise TypeCheckError(f"{heads} heads cannot share {groups} heads of keys and values")
    count = extents.times(batch, groups)
    left = reshaped(a, (count, extents.times(members, rows), inner))
    product = op.nn.batch_matmul(left, reshaped(b, (count, *matrix)), transpose_b=is_transposed)
    return node.typed(reshaped(product, (batch, heads, rows, matrix[not is_transposed])))


def capped(node: Node, scores: Expr, cap: float) -> Expr:
    limit = Constant(np.array(cap, tensor_type(scores).dtype))
    return node.typed(op.tanh(scores / limit) * limit) if cap > 0 else scores


def rotated(node: Node, x: Expr, cos: Expr, sin: Expr, is_interleaved: bool) -> Expr:
    """Turns pairs from the start of the last axis, by as many angles as `cos` has there."""
    dtype = tensor_type(node.typed(x)).dtype
    x, cos, sin = (node.typed(widened(node.typed(each))) for each in (x, cos, sin))
    *outer, size = extents_of(x)
    pairs, axis = number(extents_of(cos)[-1], "count of angles"), len(outer)
    if 2 * pairs > number(size, "head size"):
        raise TypeCheckError(f"{pairs} angles are too many for a head of {size}")

    def columns(start: int, end: Extent, step: int) -> Expr:
        return extents.sliced(x, [axis], [start], [end], [step])

    if is_interleaved:
        real, imaginary = columns(0, 2 * pairs, 2), columns(1, 2 * pairs, 2)
    else:
        real, imaginary = columns(0, pairs, 1), columns(pairs, 2 * pairs, 1)
    parts: list[Expr] = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if is_interleaved:
        side_by_side = op.concatenate([op.expand_dims(part, -1) for part in parts], -1)
        parts = [reshaped(side_by_side, (*outer, 2 * pairs))]
    if size != 2 * pairs:
        parts.append(columns(2 * pairs, size, 1))
    result = node.typed(op.concatenate(parts, axis))
    return result if tensor_type(result).dtype == dtype else node.typed(result.astype(dtype))
