"""No step of an operator overflows, vanishes or cancels where its result would not."""

import numpy as np
import pytest

from relay_lite.frontend.onnx import backend
from tests.frontend.onnx.test_fused import built

STANDARD = {"domain": "", "opset": 23}
SIGNS = np.float32([[1, -1, 1, -1]])


def half(value, *shape):
    return np.full(shape or np.shape(value), value, "float16")


def result(op_type, x, *rest, interpret=True, **attributes):
    """Only the first operand is an input."""
    model, feed, *_ = built(op_type, (x.shape, lambda _: x), *rest, **attributes)
    return backend.prepare(model, interpret=interpret).run(feed)[0]


HEADS, ROWS = half(300, 1, 1, 2, 128), half(23, 1, 2, 128)
ATTENTIONS = {
    "GroupQueryAttention": (
        (ROWS, ROWS, ROWS, None, None, np.int32([1]), np.int32(2)),
        {"num_heads": 1, "kv_num_heads": 1},
    ),
    "MultiHeadAttention": ((ROWS, ROWS, ROWS, None, np.int32([[1, 1]])), {"num_heads": 1}),
    "Attention": (
        (ROWS, half(np.tile(np.eye(128), 3)), half(0, 384)),
        {"num_heads": 1, "unidirectional": 1},
    ),
    "FlexAttention": ((HEADS, HEADS, HEADS), {"domain": "ai.onnx.preview", "opset": 26}),
}


@pytest.mark.parametrize("interpret", [True, False])
@pytest.mark.parametrize("op_type", ATTENTIONS)
def test_scores_beyond_float16_give_a_finite_attention(op_type, interpret):
    operands, attributes = ATTENTIONS[op_type]
    found = result(op_type, *operands, interpret=interpret, **attributes)
    np.testing.assert_array_equal(found, operands[0], strict=True)


BIG = half(6e4, 1, 2)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "wanted"),
    [
        ("Sum", (BIG, BIG, -BIG), STANDARD, 6e4),
        ("Gemm", (BIG, half(1, 2, 1)), STANDARD | {"alpha": 0.5}, 6e4),
        ("Gemm", (BIG, half(1, 2, 1), half([-6e4])), STANDARD, 6e4),
        ("Conv", (BIG[None], half(1, 1, 1, 2), half([-6e4])), STANDARD, 6e4),
        ("ConvTranspose", (BIG[..., None], half(1, 2, 1, 1), half([-6e4])), STANDARD, 6e4),
        ("FusedMatMul", (BIG, half(1, 2, 1)), {"alpha": 0.5}, 6e4),
        ("BiasGelu", (-BIG, -BIG[0]), {}, 0),
        (
            "LayerNormalization",
            (half([[0, 0, 0, 0, 5]]), half(4e4, 5), half([2e4] * 4 + [-4e4])),
            STANDARD,
            [0] * 4 + [4e4],
        ),
        (
            "NegativeLogLikelihoodLoss",
            (half(6e4, 2, 2), np.int64([0, 1]), half(1, 2)),
            STANDARD,
            -6e4,
        ),
        (
            "RNN",
            (BIG[None], half(1, 1, 1, 2), half(0, 1, 1, 1), half(-6e4, 1, 2)),
            STANDARD | {"hidden_size": 1},
            0,
        ),
    ],
)
def test_float16_overflows_only_if_the_result_does(op_type, operands, attributes, wanted):
    found = result(op_type, *operands, **attributes)
    assert found.dtype == "float16"
    np.testing.assert_allclose(found.ravel(), wanted, rtol=1e-3, atol=0.1)


@pytest.mark.parametrize(("size", "interpret"), [(1e30, False), (1e-30, True)])
@pytest.mark.parametrize(
    ("op_type", "rest", "attributes"),
    [
        ("ReduceL2", (), STANDARD),
        ("GlobalLpPool", (), STANDARD),
        ("LpPool", (), STANDARD | {"kernel_shape": [4]}),
        ("RMSNormalization", (np.ones(4, "float32"),), STANDARD | {"epsilon": 0.0}),
        ("SkipSimplifiedLayerNormalization", (0 * SIGNS[None], abs(SIGNS[0])), {"epsilon": 0.0}),
    ],
)
def test_squares_may_leave_the_range_of_float32(op_type, rest, attributes, size, interpret):
    found = result(
        op_type, SIGNS[None] * np.float32(size), *rest, interpret=interpret, **attributes
    )
    np.testing.assert_allclose(found[0], SIGNS if rest else 2 * size, rtol=1e-6)


@pytest.mark.parametrize("interpret", [True, False])
def test_a_constant_row_normalises_to_0(interpret):
    row, ones = np.full((1, 384), 1234.567, "float32"), np.ones(384, "float32")
    how = STANDARD | {"interpret": interpret}
    assert not result("LayerNormalization", row, ones, epsilon=1e-12, **how).any()
    assert not result("MeanVarianceNormalization", row, axes=[1], **how).any()
    statistics = ones[:1], 0 * ones[:1], ones[:1], ones[:1]
    training = {"training_mode": 1, "epsilon": 1e-12, "outputs": 3}
    assert not result("BatchNormalization", row.T, *statistics, **training, **how).any()
