"""The layers of a transformer that ONNX Runtime's quantisers write as one node."""

import numpy as np

from relay_lite import ops as op
from relay_lite.errors import TypeCheckError
from relay_lite.frontend.common import extents
from relay_lite.frontend.onnx.node import OnnxNode, Results, converts
from relay_lite.frontend.onnx.operators.fused_attention import cut
from relay_lite.frontend.onnx.operators.quantization import folded_separately
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ops.movement import reshape_to


@converts("com.microsoft.QAttention")
def _attention(node: OnnxNode) -> Results:
    node.refuse({}, do_rotary=0, past_present_share_buffer=0)
    operands = (node.optional(position) for position in (0, 1, 3, 4, 6, 7, 2))
    (projected,) = node.call("com.microsoft.MatMulIntegerToFloat", *operands)
    qkv = cut(projected, [node.static_shape(1, "weights")[-1] // 3] * 3)
    past = [] if node.optional(8) is None else [extents.element(node[8], n) for n in (0, 1)]
    result, *cache = node.call(
        "com.microsoft.MultiHeadAttention",
        *(*qkv, None, node.optional(5), None, *past),
        outputs=3,
        **node.other_attributes(),
    )
    return [result, op.concatenate([op.expand_dims(x, 0) for x in cache], 0)]


@converts("com.microsoft.QEmbedLayerNormalization")
def _embed_layer_norm(node: OnnxNode) -> Results:
    def table(at: int) -> Expr | None:
        if node.optional(at) is None:
            return None
        return node.call("DequantizeLinear", node[at], node[at + 6], node[at + 11])[0]

    operands = node[0], node.optional(1), *map(table, range(2, 7)), node.optional(7)
    name = "com.microsoft.EmbedLayerNormalization"
    return node.call(name, *operands, outputs=2, **node.other_attributes())


def _unpacked(packed: Expr, rows: int, bits: int, count: int) -> Expr:
    """The first `count` codes of each row. A byte's low bits come first."""
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), np.uint8(2**bits - 1)
    codes = op.right_shift(op.reshape(packed, [rows, -1, 1]), Constant(shifts))
    codes = op.reshape(op.bitwise_and(codes, Constant(mask)), [rows, -1])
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
        zero = reshape_to(given.astype(node.dtype()), (rows, blocks, 1))
    codes = reshape_to(_unpacked(node[1], rows, bits, blocks * block), (rows, blocks, block))
    real = (codes.astype(node.dtype()) - zero) * reshape_to(node[2], (rows, blocks, 1))
    weight = extents.sliced(reshape_to(real, (rows, blocks * block)), [1], [0], [depth], [1])
    result = op.nn.dense(node[0], folded_separately(weight))
    return result if node.optional(5) is None else result + node[5]
