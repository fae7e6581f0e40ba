"""ONNX's matmul for mixtures of experts. Its function body copies a weight for every token."""

from collections.abc import Sequence

from relay_lite import ops as op
from relay_lite.frontend.common import extents, loops
from relay_lite.frontend.common.extents import as_scalar
from relay_lite.frontend.onnx.node import OnnxNode, converts
from relay_lite.ir.dims import AnyDim
from relay_lite.ir.expr import Expr


@converts("GroupedMatMul")
def _grouped_matmul(node: OnnxNode) -> Expr:
    """Sorts the choices by group, and takes one matmul for each group that is chosen."""
    is_turned = bool(node.attribute("transB", 0))
    tokens, choices = node.shape()[0], node.shape(2)[1]
    count, width = extents.times(tokens, choices), node.shape(1)[1 if is_turned else 2]
    groups = node.typed(extents.reshaped(node[2], [count]))
    order = node.typed(op.argsort(groups, dtype="int64"))
    total = node.typed(as_scalar(count))

    def step(turn: Expr, state: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        (start,) = state
        group = op.take(groups, op.take(order, start, 0), 0)
        length = op.sum(op.equal(groups, group).astype("int64"))
        members = op.take(order, extents.positions(length) + start, 0)
        rows = op.take(node[0], members // as_scalar(choices), 0)
        weight = op.take(node[1], group, 0, mode="fast")
        result: Expr = op.nn.matmul(rows, weight, transpose_b=is_turned)
        bias = node.optional(3)
        if bias is not None:
            result += op.take(bias, group, 0, mode="fast")
        return [start + length], [result]

    if count == 0:
        return extents.broadcast(node.scalar(0), [tokens, choices, width])
    done = loops.loop(node.builder, [as_scalar(0)], lambda _, state: state[0] < total, step)
    joined = loops.concatenated(
        node.builder, done.yielded[0], done.turns, 0, AnyDim(), backwards=True
    )
    return extents.reshaped(op.take(joined, op.argsort(order), 0), [tokens, choices, width])
