"""Matmuls and convolutions of quantised tensors. Sums of 8-bit codes are exact."""

import numpy as np

from relay_lite import ops
from relay_lite.errors import TypeCheckError
from relay_lite.frontend.common import extents
from relay_lite.frontend.onnx.node import OnnxNode, converts
from relay_lite.frontend.onnx.operators import quantization
from relay_lite.frontend.onnx.operators.quantization import encoded, parameter, scale_of
from relay_lite.ir.expr import Call, Constant, Expr, tensor_type
from relay_lite.ops.rules import require_dtype
from relay_lite.runtime.ndarray import as_numpy

_WIDEST_STEP = 255
"""Between a code and its zero point."""


def _steps(node: OnnxNode, codes: Expr, zero: Expr | None) -> Expr:
    """The codes less their zero point. Weights stay in 8 bits if they can."""
    require_dtype(tensor_type(codes), ("int8", "uint8"))
    if not isinstance(codes, Constant):
        return node.typed(quantization.centered(codes, zero, "int16"))
    steps = quantization.folded_separately(quantization.centered(codes, zero, "int16"))
    if isinstance(steps, Constant):
        values = as_numpy(steps.data)
        if np.array_equal(narrow := values.astype(np.int8), values):
            return node.typed(Constant(narrow))
    return node.typed(steps)


def _sum_dtype(weight: Expr, summed: tuple[int, ...]) -> str:
    """float32, which has the fastest kernels, if no partial sum can be too long for it."""
    if isinstance(weight, Constant):
        values = as_numpy(weight.data)
        # The other operand's steps span 255 at most, so terms of both signs cannot all be extreme.
        sides = np.maximum(values, 0), np.minimum(values, 0)
        reach = max(abs(side.sum(summed, np.int64)).max(initial=0) for side in sides)
    elif (t := tensor_type(weight)).is_static:
        reach = _WIDEST_STEP * np.prod([t.concrete_shape[axis] for axis in summed])
    else:
        return "int32"
    return "float32" if reach * _WIDEST_STEP <= 2**24 else "int32"


def _matmul(node: OnnxNode, a: Expr, a_zero: Expr | None, b: Expr, b_zero: Expr | None) -> Expr:
    """Whole numbers, in int32 or float32."""
    a, b, rank = _steps(node, a, a_zero), _steps(node, b, b_zero), tensor_type(b).rank
    dtype = _sum_dtype(b, (max(rank - 2, 0),))
    if rank == 2:
        return ops.nn.matmul(a, b, out_dtype=dtype)
    return node.call("MatMul", a.astype(dtype), b.astype(dtype))[0]


def _convolution(
    node: OnnxNode, x: Expr, x_zero: Expr | None, w: Expr, w_zero: Expr | None
) -> Expr:
    """In int32. The weight stays an integer, or Winograd's method might round the sums."""
    x, w, attributes = _steps(node, x, x_zero), _steps(node, w, w_zero), node.other_attributes()
    dtype = _sum_dtype(w, tuple(range(1, tensor_type(w).rank)))
    wide_x, wide_w = node.typed(x.astype("int16")), node.typed(w.astype("int16"))
    match node.call("Conv", wide_x, wide_w, **attributes)[0]:
        case Call(ops.nn.Convolution() as convolve, [padded, weight]) if weight is wide_w:
            return convolve.changed(out_dtype=dtype)(padded, w).astype("int32")
    return node.call("Conv", x.astype("int32"), w.astype("int32"), **attributes)[0]


@converts("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Expr:
    a_zero, b_zero = parameter(node, 2, axis=0, rank=2), parameter(node, 3)
    return _matmul(node, node[0], a_zero, node[1], b_zero).astype("int32")


@converts("ConvInteger")
def _conv_integer(node: OnnxNode) -> Expr:
    w_zero = parameter(node, 3, axis=0, rank=node.rank(1))
    return _convolution(node, node[0], parameter(node, 2), node[1], w_zero)


@converts("QLinearMatMul")
def _linear_matmul(node: OnnxNode) -> Expr:
    total = _matmul(node, node[0], parameter(node, 2, axis=0, rank=2), node[3], parameter(node, 5))
    ratio = scale_of(node, 1, axis=0, rank=2) * scale_of(node, 4) / scale_of(node, 6)
    return encoded(total.astype("float32") * ratio, parameter(node, 7), node.dtype(7))


@converts("QLinearConv")
def _linear_conv(node: OnnxNode) -> Expr:
    rank = node.rank()
    total = _convolution(node, node[0], parameter(node, 2), node[3], parameter(node, 5, 0, rank))
    if (bias := node.optional(8)) is not None:
        total += ops.along_axis(bias, 1, rank)
    ratio = scale_of(node, 1) * scale_of(node, 4, 1, rank) / scale_of(node, 6)
    return encoded(total.astype("float32") * ratio, parameter(node, 7), node.dtype(7))


@converts("com.microsoft.QGemm")
def _gemm(node: OnnxNode) -> Expr:
    a, b = (
        node.typed(ops.transpose(node[position])) if node.attribute(flag, 0) else node[position]
        for position, flag in ((0, "transA"), (3, "transB"))
    )
    total = _matmul(node, a, parameter(node, 2), b, parameter(node, 5))
    if (addend := node.optional(6)) is not None:
        total = total.astype("int32") + addend
    alpha: float = node.attribute("alpha", 1.0)
    ratio = scale_of(node, 1) * alpha * scale_of(node, 4)
    if not node.has(7):
        return total.astype("float32") * ratio
    steps = total.astype("float32") * (ratio / scale_of(node, 7))
    return encoded(steps, parameter(node, 8), node.dtype(8))


@converts("com.microsoft.MatMulIntegerToFloat")
def _matmul_to_float(node: OnnxNode) -> Expr:
    total = _matmul(node, node[0], parameter(node, 4), node[1], parameter(node, 5))
    result = total.astype("float32") * (scale_of(node, 2) * scale_of(node, 3))
    return (result + node[6].astype("float32") if node.has(6) else result).astype(node.dtype(2))


def quantized_matmul(node: OnnxNode, a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None) -> Expr:
    """Multiplies real numbers by codes, after quantising the former to their own range."""
    codes, scale, zero = node.call("DynamicQuantizeLinear", a, outputs=3)
    return _matmul(node, codes, zero, b, b_zero).astype("float32") * (scale * b_scale)


@converts("com.microsoft.DynamicQuantizeMatMul")
def _quantize_and_matmul(node: OnnxNode) -> Expr:
    result = quantized_matmul(node, node[0], node[1], scale_of(node, 2), parameter(node, 3))
    return result + node[4] if node.has(4) else result


def _unpacked(packed: Expr, rows: int, bits: int, count: int) -> Expr:
    """The first `count` codes of each row. A byte's low bits come first."""
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), np.uint8(2**bits - 1)
    codes = ops.right_shift(ops.reshape(packed, [rows, -1, 1]), Constant(shifts))
    codes = ops.reshape(ops.bitwise_and(codes, Constant(mask)), [rows, -1])
    return extents.sliced(codes, [1], [0], [count], [1])


@converts("com.microsoft.MatMulNBits")
def _matmul_in_blocks(node: OnnxNode) -> Expr:
    node.refuse({4: "g_idx"}, weight_prepacked=0)
    node.ignore("accuracy_level")  # It allows less precision, and never asks for it.
    rows, depth, block = (node.attribute(name, 0) for name in ("N", "K", "block_size"))
    bits, blocks = node.choice("bits", 4, 2, 8), -(-depth // block)
    if (size := extents.product(node.shape(1))) != rows * blocks * block * bits // 8:
        raise TypeCheckError(f"{size} bytes are not {rows} x {depth} weights of {bits} bits")
    zero: Expr = node.scalar(2 ** (bits - 1))
    if (given := node.optional(3)) is not None:
        given = _unpacked(given, rows, bits, blocks) if node.dtype(3) == "uint8" else given
        zero = ops.reshape_to(given.astype(node.dtype()), (rows, blocks, 1))
    codes = ops.reshape_to(_unpacked(node[1], rows, bits, blocks * block), (rows, blocks, block))
    real = (codes.astype(node.dtype()) - zero) * ops.reshape_to(node[2], (rows, blocks, 1))
    weight = extents.sliced(ops.reshape_to(real, (rows, blocks * block)), [1], [0], [depth], [1])
    result = ops.nn.dense(node[0], quantization.folded_separately(weight))
    return result + node[5] if node.has(5) else result
