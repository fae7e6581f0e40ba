"""Elementwise operators and reductions, on values, opsets and shapes that the node tests lack."""

import numpy as np
import pytest
from onnx import TensorProto

from relay_lite.frontend.onnx import backend
from tests.frontend.onnx.models import Graph, assert_matches_runtime, model_of
from tests.helpers import random

SIZES = [0.0, 1e-8, 0.5, 1, 1.5, 2.5, 3, 50, 200, 1e30, np.inf]
EDGES = np.array([*SIZES, *np.negative(SIZES), np.nan], "float32")
REDUCTIONS = "L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Prod", "Sum", "SumSquare"


def model(op, outputs, opset, **inputs):
    return model_of(op.nodes, inputs, op.weights, outputs, opset)


def results(op, outputs, opset=28, **feed):
    """On the interpreter, and then compiled."""
    built = model(op, outputs, opset, **{name: (x.dtype, x.shape) for name, x in feed.items()})
    return [backend.prepare(built, interpret=mode).run(feed) for mode in (True, False)]


@pytest.mark.parametrize("opset", [10, pytest.param(22, marks=pytest.mark.long)])
def test_activations_of_large_and_special_values(opset):
    op = Graph()
    names = "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu", "Sign", "IsInf", "Clip"
    outputs = [op(name, "x") for name in names[: None if opset < 11 else -1]]
    outputs += [op("Shrink", "x", bias=0.25, lambd=1.0), op("PRelu", "x", np.float32([0.5]))]
    outputs += [op("IsInf", "x", detect_positive=0, detect_negative=side) for side in (0, 1)]
    if opset > 18:
        outputs += [op("Celu", "x", alpha=2.0), op("Mish", "x"), op("Round", "x")]
    assert_matches_runtime(model(op, outputs, opset, x=("float32", ["n"])), {"x": EDGES})


def test_the_floored_remainder_of_floats_is_exact_and_has_the_sign_of_the_divisor():
    op = Graph()
    with np.errstate(invalid="ignore"):
        wanted = np.mod(EDGES[:, None], EDGES)
    for (got,) in results(op, [op("Mod", "a", "b")], a=EDGES[:, None], b=EDGES):
        np.testing.assert_array_equal(got, wanted)
        assert np.array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


def test_a_power_of_integers_is_exact():
    op = Graph()
    a, b = np.array([(3, 39), (-1, 101), (0, 64), (0, 0), (2, -1), (-1, -3), (1, -2), (-2, 63)]).T
    for (got,) in results(op, [op("Pow", "a", "b")], a=a, b=b.astype("int8")):
        assert got.tolist() == [3**39, -1, 0, 1, 0, -1, 1, -(2**63)]


def test_a_bit_cast_keeps_every_float16_nan():
    op, bits = Graph(), np.arange(2**16, dtype="uint16")
    halves = op("BitCast", "x", to=TensorProto.FLOAT16)
    for got in results(op, [halves, op("BitCast", halves, to=TensorProto.INT16)], x=bits):
        assert [x.tobytes() for x in got] == [bits.tobytes()] * 2


def test_log_sum_exp_neither_overflows_nor_cancels_an_infinity():
    op, inf = Graph(), np.inf
    x = np.float32([[1000, 1000], [-1000, -1000], [inf, 1], [-inf, -inf], [-inf, 2], [np.nan, 1]])
    for (got,) in results(op, [op("ReduceLogSumExp", "x", [1], keepdims=0)], x=x):
        np.testing.assert_allclose(got, [1000.6931, -999.3069, inf, -inf, 2, np.nan], rtol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("shape", [["n", 3, "m"], [None, 3, None]], ids=["named", "unnamed"])
@pytest.mark.parametrize("axes", [[-1], [0, 1], []], ids=str)
def test_reductions_over_axes_that_may_be_empty(shape, axes):
    op = Graph()
    given = {"axes": axes, "keepdims": len(axes) - 1} if axes else {}
    outputs = [op(f"Reduce{name}", "x", **given) for name in REDUCTIONS]
    built = model(op, outputs, 11, x=("float32", shape))
    feeds = [{"x": abs(random(n, 3, m))} for n, m in [(2, 19), (1, 1)]]
    assert_matches_runtime(built, *feeds)
    empty = [0, 0, -np.inf, -np.inf, -np.inf, np.inf, 1, 0, 0]
    x = np.zeros((2, 3, 0) if axes == [-1] else (0, 3, 2), "float32")
    for interpret in (True, False):
        got = backend.prepare(built, interpret=interpret).run({"x": x})
        assert [np.unique(y).item() for y in got] == empty


@pytest.mark.long
@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize("shape", [["n", "m", 4], [None] * 3], ids=["named", "unnamed"])
def test_hardmax_by_each_opset(opset, shape):
    op = Graph()
    outputs = [op("Hardmax", "x"), op("Hardmax", "x", axis=0), op("Hardmax", "x", axis=1)]
    feeds = [{"x": random(n, m, 4).round()} for n, m in [(2, 5), (1, 1), (2, 0)]]
    assert_matches_runtime(model(op, outputs, opset, x=("float32", shape)), *feeds)


@pytest.mark.long
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_on_a_dynamic_batch(reduction):
    op = Graph()
    outputs = [
        op(name, "x", "label", *weights, reduction=reduction, ignore_index=1)
        for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
        for weights in ([], [np.float32([1, 2, 3])])
    ]
    built = model(op, outputs, 13, x=("float32", ["n", 3, 2]), label=("int64", ["n", 2]))
    feeds = [{"x": random(n, 3, 2), "label": np.arange(2 * n).reshape(n, 2) % 3} for n in (4, 1)]
    assert_matches_runtime(built, *feeds)
