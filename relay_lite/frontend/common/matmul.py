"""numpy's `matmul`, from the operators that take one matrix or one batch of them."""

from relay_lite import ops
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.extents import Extent, extents_of, reshaped
from relay_lite.ir.expr import Expr


def matmul(a: Expr, b: Expr) -> Expr:
    """Multiplies typed tensors. A vector counts as a row or a column, and batches broadcast."""
    left, right = extents_of(a), extents_of(b)
    kept = (*left[-2:-1], *right[1:][-1:])
    if len(right) == 1:
        return reshaped(ops.nn.matmul(a, reshaped(b, (*right, 1))), left[:-1])
    if len(right) == 2:
        return ops.nn.matmul(a, b)
    batch = extents.common_shape(left[:-2], right[:-2])

    def batched(x: Expr, shape: tuple[Extent, ...]) -> Expr:
        matrix = (1, *shape)[-2:]
        if all(extent == 1 for extent in shape[:-2]):
            return reshaped(x, (1, *matrix))
        whole = x if shape[:-2] == batch else extents.broadcast(x, batch + matrix)
        return reshaped(whole, (extents.product(batch), *matrix))

    result = ops.nn.batch_matmul(batched(a, left), batched(b, right), transpose_b=False)
    return reshaped(result, batch + kept)
