"""Rules for matrix products."""

from relay_lite.ir.dims import product
from relay_lite.ir.expr import Expr
from relay_lite.ops.contraction import BatchMatmul, Matmul, MatrixProduct
from relay_lite.ops.movement import Transpose, reshape_to
from relay_lite.transform.autodiff.rules.registry import Shares, differentiate
from relay_lite.transform.autodiff.rules.shapes import cast_like, shape_of, type_of


def _both(
    multiply: type[Matmul | BatchMatmul], swaps: tuple[bool, bool], g: Expr, a: Expr, b: Expr
) -> tuple[Expr, Expr]:
    def times(left: Expr, swap_left: bool, right: Expr, swap_right: bool) -> Expr:
        return multiply(transpose_a=swap_left, transpose_b=swap_right)(left, right)

    (swap_a, swap_b), a, b = swaps, cast_like(a, g), cast_like(b, g)
    return (
        times(b, swap_b, g, True) if swap_a else times(g, False, b, not swap_b),
        times(g, True, a, swap_a) if swap_b else times(a, not swap_a, g, False),
    )


@differentiate.register
def _batch_matmul(op: BatchMatmul, y: Expr, g: Expr, a: Expr, b: Expr) -> Shares:
    return _both(BatchMatmul, (op.transpose_a, op.transpose_b), g, a, b)


@differentiate.register
def _matmul(op: MatrixProduct, y: Expr, g: Expr, x: Expr, weight: Expr) -> Shares:
    """All the leading axes become rows of one matrix."""
    rank = type_of(x).rank

    def oriented(e: Expr) -> Expr:
        return Transpose((*range(rank - 2), rank - 1, rank - 2))(e) if op.transpose_a else e

    *leading, depth = shape_of(oriented(x))
    rows = reshape_to(oriented(x), (product(leading), depth))
    g = reshape_to(g, (product(leading), shape_of(g)[-1]))
    of_rows, of_weight = _both(Matmul, (False, op.transpose_b), g, rows, weight)
    return oriented(reshape_to(of_rows, (*leading, depth))), reshape_to(of_weight, shape_of(weight))
