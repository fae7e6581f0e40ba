"""ONNX's non-maximum suppression.

The boxes that score enough form one list, by batch, class and falling score. In each turn, every
class keeps its first box that is still open, and closes those that overlap it.
"""

from collections.abc import Sequence

from relay_lite import ops
from relay_lite.frontend.common import extents, indices, loops
from relay_lite.frontend.common.extents import as_scalar
from relay_lite.frontend.common.precision import number
from relay_lite.frontend.onnx.node import OnnxNode, converts
from relay_lite.ir.expr import Expr, tensor_type

_ZERO = number(0, "float32")


@converts("NonMaxSuppression")
def _non_max_suppression(node: OnnxNode) -> Expr:
    most, most_overlap = _setting(node, 2) or as_scalar(0), _setting(node, 3) or _ZERO
    batches, classes, per_class = node.shape(1)
    found = node.typed(_candidates(node))
    batch, kind, box = (ops.take(found, as_scalar(axis), 1) for axis in range(3))
    group = node.typed(batch * as_scalar(classes) + kind)
    # The reshape checks that there is a box for each score.
    boxes = extents.reshaped(node[0], [extents.times(batches, per_class), 4])
    boxes = ops.take(boxes, batch * as_scalar(per_class) + box, 0)
    edges = list(map(node.typed, _edges(boxes, node.attribute("center_point_box", 0))))
    count = extents.extents_of(found)[0]
    places, past_all = node.typed(extents.positions(count)), node.typed(as_scalar(count))
    unclaimed = node.typed(extents.broadcast(past_all, [extents.times(batches, classes)]))

    def goes_on(turn: Expr, state: Sequence[Expr]) -> Expr:
        return ops.logical_and(turn < most, ops.any(state[0]))

    def step(turn: Expr, state: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        is_open, is_kept = state
        claims = ops.where(is_open, places, past_all)
        best = ops.take(ops.scatter_elements(unclaimed, group, claims, 0, "min"), group, 0)
        is_best = ops.equal(places, best)
        overlaps = _overlap(edges, [ops.take(edge, best, 0) for edge in edges]) > most_overlap
        stays = ops.logical_not(ops.logical_or(is_best, overlaps))
        return [ops.logical_and(is_open, stays), ops.logical_or(is_kept, is_best)], []

    start = [places < past_all, places < as_scalar(0)]
    is_kept = loops.loop(node.builder, start, goes_on, step).state[1]
    return ops.take(found, indices.true_positions(is_kept), 0)


def _setting(node: OnnxNode, position: int) -> Expr | None:
    given = node.optional(position)
    if given is None or 0 in tensor_type(given).shape:
        return None
    return node.typed(ops.reshape_to(given, ()))


def _candidates(node: OnnxNode) -> Expr:
    """Rows of (batch, class, box). Sorting is stable, so of two equal scores the earlier leads."""
    least, scores = _setting(node, 4), node[1]
    found = ops.argwhere(ops.ones_like(scores) if least is None else scores > least).astype("int64")
    batch, kind, box = (ops.take(found, as_scalar(axis), 1) for axis in range(3))
    _, classes, per_class = map(as_scalar, node.shape(1))
    group = batch * classes + kind
    by_score = ops.argsort(ops.take(scores, group * per_class + box), is_ascend=False)
    by_group = ops.argsort(ops.take(group, by_score, 0))
    return ops.take(found, ops.take(by_score, by_group, 0), 0)


def _edges(boxes: Expr, is_centered: bool) -> list[Expr]:
    """The lower edge on each of the two axes, and then the upper one."""
    a, b, c, d = (ops.take(boxes, as_scalar(column), 1) for column in range(4))
    if not is_centered:  # Any two opposite corners.
        return [ops.minimum(a, c), ops.minimum(b, d), ops.maximum(a, c), ops.maximum(b, d)]
    half = number(0.5, "float32")
    return [a - c * half, b - d * half, a + c * half, b + d * half]


def _overlap(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """The area of the intersection over that of the union, or NaN if both boxes are empty."""

    def area(edges: Sequence[Expr]) -> Expr:
        left, top, right, bottom = edges
        return ops.nn.relu(right - left) * ops.nn.relu(bottom - top)

    lower, upper = map(ops.maximum, first[:2], second[:2]), map(ops.minimum, first[2:], second[2:])
    shared = area([*lower, *upper])
    return shared / (area(first) + area(second) - shared)
