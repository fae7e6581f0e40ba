"""ONNX exports for the transformer layers that PyTorch's TorchScript exporter cannot write.

Each function takes the exporter's graph and an `aten` operator's arguments, and adds ONNX nodes.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import onnx
import torch

_KEY_PADDING = 1  # The kind of mask that has a row for each sequence.


@contextlib.contextmanager
def transformer_operators(opset: int) -> Iterator[None]:
    writers: dict[str, Any] = {
        "aten::unflatten": _unflatten,
        "aten::_native_multi_head_attention": _attention,
        "aten::_transformer_encoder_layer_fwd": _encoder_layer,
    }
    with contextlib.ExitStack() as stack:
        for name, writer in writers.items():
            torch.onnx.register_custom_op_symbolic(name, writer, opset)
            stack.callback(torch.onnx.unregister_custom_op_symbolic, name, opset)
        yield


def _number(value: Any) -> Any:
    return value.node().t("value").item()


def _ints(g: Any, *values: int) -> Any:
    return g.op("Constant", value_t=torch.tensor(values))


def _scalar(g: Any, value: float, like: Any) -> Any:
    return g.op("CastLike", g.op("Constant", value_t=torch.tensor(value, dtype=torch.double)), like)


def _unflatten(g: Any, x: Any, dim: Any, sizes: Any) -> Any:
    """The exporter's own version loses the rank, which the transposes after it need."""
    rank, is_computed = x.type().dim(), sizes.node().kind() == "prim::ListConstruct"
    count = sizes.node().inputsSize() if is_computed else sizes.type().sizes()[0]
    axis, shape = _number(dim) % rank, g.op("Shape", x)
    # The exporter's shape inference can crash on the `start` and `end` of a `Shape`.
    before = g.op("Slice", shape, _ints(g, 0), _ints(g, axis))
    after = g.op("Slice", shape, _ints(g, axis + 1), _ints(g, rank))
    result = g.op("Reshape", x, g.op("Concat", before, sizes, after, axis_i=0))
    return result.setType(x.type().with_sizes([None] * (rank + count - 1)))


def _linear(g: Any, x: Any, weight: Any, bias: Any) -> Any:
    return g.op("Add", g.op("MatMul", x, g.op("Transpose", weight, perm_i=[1, 0])), bias)


def _attention(g: Any, *args: Any) -> tuple[Any, Any]:
    """The result and the attention weights, for batch-first operands."""
    *sources, width, heads, in_weight, in_bias, out_weight, out_bias = args[:9]
    mask, _, is_averaged, mask_kind = args[9:]
    size = _number(width) // _number(heads)
    weights, biases = (g.op("Split", t, num_outputs_i=3, outputs=3) for t in (in_weight, in_bias))
    query, key, value = (
        g.op("Reshape", _linear(g, *parts), _ints(g, 0, 0, -1, size))
        for parts in zip(sources, weights, biases, strict=True)
    )
    query, value = (g.op("Transpose", x, perm_i=[0, 2, 1, 3]) for x in (query, value))
    scores = g.op("MatMul", query, g.op("Transpose", key, perm_i=[0, 2, 3, 1]))
    scores = g.op("Mul", scores, _scalar(g, size**-0.5, scores))
    if not mask.node().mustBeNone():
        if _number(mask_kind) == _KEY_PADDING:
            mask = g.op("Unsqueeze", mask, _ints(g, 1, 2))
        hidden = g.op("Cast", mask, to_i=onnx.TensorProto.BOOL)
        scores = g.op("Where", hidden, _scalar(g, -math.inf, scores), scores)
    shares = g.op("Softmax", scores, axis_i=-1)
    mixed = g.op("Transpose", g.op("MatMul", shares, value), perm_i=[0, 2, 1, 3])
    if is_averaged is not None and _number(is_averaged):
        shares = g.op("ReduceMean", shares, _ints(g, 1), keepdims_i=0)
    return _linear(g, g.op("Reshape", mixed, _ints(g, 0, 0, -1)), out_weight, out_bias), shares


def _encoder_layer(g: Any, x: Any, *args: Any) -> Any:
    attention, (uses_gelu, norm_first, epsilon) = args[:6], map(_number, args[6:9])
    norm1, norm2, linear1, linear2, (mask, mask_kind) = (args[i : i + 2] for i in range(9, 19, 2))

    def attend(x: Any) -> Any:
        return _attention(g, x, x, x, *attention, mask, None, None, mask_kind)[0]

    def feed_forward(x: Any) -> Any:
        return _linear(g, g.op("Gelu" if uses_gelu else "Relu", _linear(g, x, *linear1)), *linear2)

    def normalized(x: Any, norm: tuple[Any, ...]) -> Any:
        return g.op("LayerNormalization", x, *norm, epsilon_f=epsilon)

    for step, norm in (attend, norm1), (feed_forward, norm2):
        if norm_first:
            x = g.op("Add", x, step(normalized(x, norm)))
        else:
            x = normalized(g.op("Add", x, step(x)), norm)
    return x
