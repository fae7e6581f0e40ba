"""ONNX's running totals, `TopK` and `Unique`."""

from collections.abc import Sequence

from relay_lite import ops as op
from relay_lite.frontend.common import extents, indices, loops
from relay_lite.frontend.common.extents import as_scalar
from relay_lite.frontend.onnx.node import OnnxNode, converts
from relay_lite.ir.dims import MAX_ELEMENTS
from relay_lite.ir.expr import Expr
from relay_lite.ops.rules import normalize_axis
from relay_lite.ops.sorting import SizedArgsort


@converts("CumSum", "CumProd")
def _scan(node: OnnxNode) -> Expr:
    (axis,), is_reversed = node.numbers(1, "axis"), node.attribute("reverse", 0)

    def turned(x: Expr) -> Expr:
        return op.reverse(x, axis) if is_reversed else x

    scan = op.cumsum if node.op_type == "CumSum" else op.cumprod
    return turned(scan(turned(node[0]), axis, exclusive=node.attribute("exclusive", 0)))


@converts("TopK")
def _top_k(node: OnnxNode) -> list[Expr]:
    node.ignore("sorted")  # It allows any order.
    axis = normalize_axis(node.attribute("axis", -1), node.rank())
    rises = not node.attribute("largest", 1)
    (count,) = node.sizes(1, "k")
    best: Expr
    if isinstance(count, Expr):
        order = node.typed(op.argsort(node[0], axis, rises, "int64"))
        # To a reshape, -1 would mean whatever is there.
        best = indices.leading(order, {axis: op.where(count < as_scalar(0), as_scalar(-2), count)})
    else:
        best = SizedArgsort(axis, rises, "int64", (count,))(node[0])
    return [op.gather(node[0], axis, best), best]


@converts("Unique")
def _unique(node: OnnxNode) -> list[Expr]:
    shape, axis = node.shape(), node.attribute("axis")
    if axis is None:
        rows = extents.reshaped(node[0], [extents.product(shape), 1])
    else:
        axis = normalize_axis(axis, len(shape))
        others = [other for other in range(len(shape)) if other != axis]
        width = extents.product([shape[other] for other in others])
        rows = extents.reshaped(op.transpose(node[0], [axis, *others]), [shape[axis], width])
    rows = node.typed(rows)
    count, one = extents.extents_of(rows)[0], as_scalar(1)
    order, places = _order_of_rows(node, rows), extents.positions(count)

    # Equal rows are now neighbours, and the earliest of them comes first.
    this, previous = (op.take(rows, op.take(order, at, 0), 0) for at in (places, places - one))
    is_number = op.logical_or(op.equal(this, this), op.equal(previous, previous))
    differs = op.any(op.logical_and(op.not_equal(this, previous), is_number), 1)
    is_new = op.logical_or(differs, places < one)
    starts = indices.true_positions(is_new)
    edges = op.concatenate([starts, extents.as_vector([count])], 0)
    firsts = op.take(order, starts, 0)
    counts = op.strided_slice(edges, [1], [MAX_ELEMENTS]) - starts
    groups = op.scatter_elements(places, order, op.cumsum(is_new, 0, "int64") - one)
    if not node.attribute("sorted", 1):
        by_age = op.argsort(firsts)
        firsts, counts = op.take(firsts, by_age, 0), op.take(counts, by_age, 0)
        groups = op.take(op.argsort(by_age, dtype="int64"), groups, 0)
    return [op.take(node[0], firsts, axis), firsts, groups, counts]


def _order_of_rows(node: OnnxNode, rows: Expr) -> Expr:
    """A dictionary's, by a stable sort on each column from the last to the first."""
    count, width = extents.extents_of(rows)
    if width in (0, 1):
        column = op.squeeze(rows, [1]) if width else extents.positions(count)
        return op.argsort(column, dtype="int64")

    def refine(step: Expr, state: Sequence[Expr]) -> list[Expr]:
        column = op.take(rows, as_scalar(extents.minus(width, 1)) - step, 1)
        return [op.take(state[0], op.argsort(op.take(column, state[0], 0)), 0)]

    return loops.repeat(node.builder, width, [extents.positions(count)], refine)[0]
