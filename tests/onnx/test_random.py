"""The random operators: their generator, their distributions and their independence."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import relay_lite as relay
from relay_lite.frontend.onnx import backend
from relay_lite.frontend.onnx.philox import philox
from tests.onnx.models import Graph, model_of

COUNT = 40_000
NOISE = 4 / math.sqrt(COUNT)  # Four standard errors.


def prepared(op, outputs, interpret=True, **inputs):
    return backend.prepare(model_of(op.nodes, inputs, op.weights, outputs), interpret=interpret)


def assert_uniform(samples):
    """By Kolmogorov and Smirnov's test, at a level of 0.001."""
    gaps = np.sort(samples.ravel()) - (np.arange(samples.size) + 0.5) / samples.size
    assert abs(gaps).max() < 1.95 / math.sqrt(samples.size)


@pytest.mark.parametrize(
    ("counter", "key", "wanted"),
    [
        (0, 0, 0x6CD10DF2_FF1DAE59),
        (2**64 - 1, 2**32 - 1, 0xAB4FD7AD_2C3F628B),
        (0x85A308D3_243F6A88, 0x13198A2E, 0xF62A4C12_DD7CE038),
    ],
)
def test_philox_gives_the_known_answers_of_random123(counter, key, wanted):
    assert relay.evaluate(philox(relay.const(counter, "uint64"), key)).item() == wanted


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE])
def test_uniform_and_normal_draws_have_their_distributions(dtype):
    op, given = Graph(), {"shape": [COUNT // 4, 4], "dtype": dtype}
    outputs = [op("RandomUniform", low=-1.0, high=3.0, **given)]
    outputs += [op("RandomNormal", mean=1.0, scale=2.0, **given)]
    uniform, normal = (x.astype("float64") for x in prepared(op, outputs).run({}))
    assert uniform.min() >= -1 and uniform.max() < 3
    assert_uniform((uniform + 1) / 4)
    unit = (normal - 1) / 2
    assert_uniform((1 + np.vectorize(math.erf)(unit / math.sqrt(2))) / 2)
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(unit**power) - moment) < NOISE * math.sqrt(variance)


def test_nodes_seeds_runs_and_neighbours_are_independent():
    op = Graph()
    seeds = {}, {}, {"seed": 0.0}, {"seed": 1.0}
    model = prepared(op, [op("RandomNormal", shape=[COUNT], **seed) for seed in seeds])
    draws = [*model.run({}), *model.run({})]
    draws += [np.roll(x, 1) for x in draws]
    assert abs(np.corrcoef(draws) - np.eye(len(draws))).max() < NOISE


@pytest.mark.parametrize("shape", [["n", 3], pytest.param([None, 3], marks=pytest.mark.long)])
def test_both_executors_draw_the_same_for_any_shape(shape):
    op = Graph()
    outputs = [op("RandomUniformLike", "x", seed=3.0), op("RandomNormalLike", "x")]
    models = [prepared(op, outputs, mode, x=("float32", shape)) for mode in (True, False)]
    for rows in (50, 0, 1):
        wanted, got = (model.run({"x": np.zeros((rows, 3), "float32")}) for model in models)
        assert got[0].shape == (rows, 3)
        np.testing.assert_array_equal(got[0], wanted[0], strict=True)
        np.testing.assert_allclose(got[1], wanted[1], atol=1e-5, strict=True)


def test_bernoulli_draws_a_one_with_the_given_probability():
    op, chances = Graph(), np.float32([0, 0.2, 1])
    model = prepared(op, [op("Bernoulli", "p", dtype=TensorProto.BOOL)], p=("float32", ["n", 3]))
    never, sometimes, always = model.run({"p": np.tile(chances, (COUNT, 1))})[0].mean(0)
    assert (never, always) == (0, 1) and abs(sometimes - 0.2) < NOISE / 2


@pytest.mark.parametrize("interpret", [True, pytest.param(False, marks=pytest.mark.long)])
@pytest.mark.parametrize("shape", [[2, 5], ["n", "classes"]])
def test_multinomial_draws_each_class_by_its_probability(shape, interpret):
    op, chances = Graph(), np.float32([[0, 0.5, 0, 0.5, 0], [0.1, 0.2, 0.3, 0, 0.4]])
    outputs = [op("Multinomial", "x", sample_size=COUNT)]
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 800
    (drawn,) = prepared(op, outputs, interpret, x=("float32", shape)).run({"x": logits})
    shares = np.array([np.bincount(row, minlength=5) for row in drawn]) / COUNT
    assert drawn.dtype == "int32" and not shares[chances == 0].any()
    assert abs(shares - chances).max() < NOISE / 2


def test_dropout_drops_its_ratio_only_in_training():
    x = np.ones(COUNT, "float32")

    def dropped(training, **inputs):
        outputs = (op := Graph())("Dropout", "x", np.float32(0.75), training, outputs=2)
        return prepared(op, outputs, x=("float32", ["n"]), **inputs).run({"x": x})

    with pytest.raises(NotImplementedError, match="training is not supported"):
        dropped("mode", mode=("bool", []))
    y, mask = dropped(np.array(True))
    assert np.array_equal(y, mask * 4) and abs(mask.mean() - 0.25) < NOISE / 2
    y, mask = dropped(np.array(False))
    assert np.array_equal(y, x) and mask.all()
