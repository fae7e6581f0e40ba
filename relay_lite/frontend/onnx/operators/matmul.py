"""ONNX's matrix products."""

import numpy as np

from relay_lite import ops as op
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.extents import Extent, reshaped
from relay_lite.frontend.common.grids import number
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ops.numerics import convert
from relay_lite.runtime.dtypes import FLOATS


@converts("MatMul")
def _matmul(node: Node) -> Expr:
    """numpy's rule: a vector gains an axis that the result loses again, and batches broadcast."""
    (a, b), left, right = node.inputs, node.shape(0), node.shape(1)
    kept = (*left[-2:-1], *right[1:][-1:])
    if len(right) == 1:
        return reshaped(op.nn.matmul(a, reshaped(b, (*right, 1))), left[:-1])
    if len(right) == 2:
        return op.nn.matmul(a, b)
    batch = extents.common_shape(left[:-2], right[:-2])

    def batched(x: Expr, shape: tuple[Extent, ...]) -> Expr:
        matrix = (1, *shape)[-2:]
        if all(extent == 1 for extent in shape[:-2]):
            return reshaped(x, (1, *matrix))
        whole = x if shape[:-2] == batch else extents.broadcast(x, batch + matrix)
        return reshaped(whole, (extents.product(batch), *matrix))

    product = op.nn.batch_matmul(batched(a, left), batched(b, right), transpose_b=False)
    return reshaped(product, batch + kept)


@converts("Gemm")
def _gemm(node: Node) -> Expr:
    alpha, beta = node.attribute("alpha", 1), node.attribute("beta", 1)
    is_fractional = node.dtype() not in FLOATS and (alpha % 1 or beta % 1 or min(alpha, beta) < 0)

    is_scaled = alpha != 1 or node.optional(2) is not None
    # In float16, the product could overflow where the result does not.
    dtype = "float32" if node.dtype() == "float16" and is_scaled else node.dtype()

    def scaled(x: Expr, factor: float) -> Expr:
        if is_fractional:
            return x.astype("float64") * number(factor, "float64")
        return x if factor == 1 else x * Constant(convert(np.array(factor), dtype))

    flips = {"transpose_a": node.attribute("transA", 0), "transpose_b": node.attribute("transB", 0)}
    out_dtype = "" if dtype == node.dtype() else dtype
    result = scaled(op.nn.matmul(node[0], node[1], out_dtype=out_dtype, **flips), alpha)
    if (addend := node.optional(2)) is not None and beta:
        result = result + scaled(addend.astype(dtype) if out_dtype else addend, beta)
    return result.astype(node.dtype()) if is_fractional or out_dtype else result


@converts("Einsum")
def _einsum(node: Node) -> Expr:
    return op.einsum(node.inputs, node.attribute("equation"))
