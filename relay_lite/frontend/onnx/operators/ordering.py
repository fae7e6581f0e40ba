"""ONNX's running totals, `TopK` and `Unique`."""

from collections.abc import Sequence

from relay_lite import ops
from relay_lite.frontend.common import extents, indices, loops
from relay_lite.frontend.common.extents import as_scalar
from relay_lite.frontend.onnx.node import OnnxNode, converts
from relay_lite.ir.dims import MAX_ELEMENTS
from relay_lite.ir.expr import Expr
from relay_lite.ops.rules import normalize_axis


@converts("CumSum", "CumProd")
def _scan(node: OnnxNode) -> Expr:
    (axis,), is_reversed = node.numbers(1, "axis"), node.attribute("reverse", 0)

    def turned(x: Expr) -> Expr:
        return ops.reverse(x, axis) if is_reversed else x

    scan = ops.cumsum if node.op_type == "CumSum" else ops.cumprod
    return turned(scan(turned(node[0]), axis, exclusive=node.attribute("exclusive", 0)))


@converts("TopK")
def _top_k(node: OnnxNode) -> list[Expr]:
    node.ignore("sorted")  # It allows any order.
    axis = node.axis(-1)
    rises = not node.attribute("largest", 1)
    (count,) = node.sizes(1, "k")
    best: Expr
    if isinstance(count, Expr):
        order = node.typed(ops.argsort(node[0], axis, rises, "int64"))
        # To a reshape, -1 would mean whatever is there.
        best = indices.leading(order, {axis: ops.where(count < as_scalar(0), as_scalar(-2), count)})
    else:
        best = ops.SizedArgsort(axis, rises, "int64", (count,))(node[0])
    return [ops.gather(node[0], axis, best), best]


@converts("Unique")
def _unique(node: OnnxNode) -> list[Expr]:
    shape, axis = node.shape(), node.attribute("axis")
    if axis is None:
        rows = extents.reshaped(node[0], [extents.product(shape), 1])
    else:
        axis = normalize_axis(axis, len(shape))
        others = [other for other in range(len(shape)) if other != axis]
        width = extents.product([shape[other] for other in others])
        rows = extents.reshaped(ops.transpose(node[0], [axis, *others]), [shape[axis], width])
    rows = node.typed(rows)
    count, one = extents.extents_of(rows)[0], as_scalar(1)
    order, places = _order_of_rows(node, rows), extents.positions(count)

    # Equal rows are now neighbours, and the earliest of them comes first.
    this, previous = (ops.take(rows, ops.take(order, at, 0), 0) for at in (places, places - one))
    is_number = ops.logical_or(ops.equal(this, this), ops.equal(previous, previous))
    differs = ops.any(ops.logical_and(ops.not_equal(this, previous), is_number), 1)
    is_new = ops.logical_or(differs, places < one)
    starts = indices.true_positions(is_new)
    edges = ops.concatenate([starts, extents.as_vector([count])], 0)
    firsts = ops.take(order, starts, 0)
    counts = ops.strided_slice(edges, [1], [MAX_ELEMENTS]) - starts
    groups = ops.scatter_elements(places, order, ops.cumsum(is_new, 0, "int64") - one)
    if not node.attribute("sorted", 1):
        by_age = ops.argsort(firsts)
        firsts, counts = ops.take(firsts, by_age, 0), ops.take(counts, by_age, 0)
        groups = ops.take(ops.argsort(by_age, dtype="int64"), groups, 0)
    return [ops.take(node[0], firsts, axis), firsts, groups, counts]


def _order_of_rows(node: OnnxNode, rows: Expr) -> Expr:
    """A dictionary's, by a stable sort on each column from the last to the first."""
    count, width = extents.extents_of(rows)
    if width in (0, 1):
        column = ops.squeeze(rows, [1]) if width else extents.positions(count)
        return ops.argsort(column, dtype="int64")

    def refine(step: Expr, state: Sequence[Expr]) -> list[Expr]:
        column = ops.take(rows, as_scalar(extents.minus(width, 1)) - step, 1)
        return [ops.take(state[0], ops.argsort(ops.take(column, state[0], 0)), 0)]

    return loops.repeat(node.builder, width, [extents.positions(count)], refine)[0]
