"""The random operators: their generator, their distributions and their independence."""

import math
import pickle

import numpy as np
import pytest
from onnx import TensorProto

import relay_lite as relay
from relay_lite.frontend.common.random import philox
from relay_lite.frontend.onnx import backend
from tests.frontend.onnx.models import Graph, model_of, parsed
from tests.graph_exec.export.test_export import Exported, needs
from tests.helpers import python
from tests.runtime.test_forking import holds_in_a_child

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
    outputs = [op("RandomUniformLike", "x", seed=3.0), op("RandomNormalLike", "x", seed=4.0)]
    models = [prepared(op, outputs, mode, x=("float32", shape)) for mode in (True, False)]
    for rows in (50, 0, 1):
        wanted, got = (model.run({"x": np.zeros((rows, 3), "float32")}) for model in models)
        assert got[0].shape == (rows, 3)
        np.testing.assert_array_equal(got[0], wanted[0], strict=True)
        np.testing.assert_allclose(got[1], wanted[1], atol=1e-5, strict=True)


UNSEEDED = "(float[8] x) => (y) { y = RandomUniformLike(x) }"
MIXED = """(float[8] x) => (y, z) {
  y = RandomUniformLike<seed = 5.0>(x)
  z = RandomUniformLike(x) }"""
X = np.zeros(8, "float32")


def on_graph_module(mod, params):
    module = relay.GraphModule(relay.build(mod, params=params)["default"](relay.cpu()))
    return lambda x: module.run(x=x) or module.get_output(0)


@pytest.mark.parametrize(
    "load",
    [
        relay.compile,
        pytest.param(on_graph_module, marks=pytest.mark.compat),
        lambda mod, params: relay.compile(mod, params, exec_mode="compiled"),
        lambda mod, params: relay.compile(mod, params, exec_mode="bytecode"),
        lambda mod, params: relay.create_executor(mod=mod, params=params).evaluate(),
        pytest.param(
            lambda mod, params: pickle.loads(pickle.dumps(relay.compile(mod, params))),
            marks=pytest.mark.compat,
        ),
    ],
    ids=["graph", "module", "compiled", "bytecode", "interpreter", "saved"],
)
def test_with_no_seed_each_call_of_a_module_draws_anew(load):
    run = load(*relay.frontend.from_onnx(parsed(UNSEEDED)))
    assert len({run(X).numpy().tobytes() for _ in range(5)}) == 5


def test_with_no_seed_each_session_and_each_forked_child_draws_anew(tmp_path):
    first, second = (relay.InferenceSession(parsed(UNSEEDED)) for _ in range(2))

    def drawn(session):
        return session.run(None, {"x": X})[0].tobytes()

    for name in "ab":
        assert holds_in_a_child(lambda name=name: (tmp_path / name).write_bytes(drawn(first)))
    assert len({drawn(first), drawn(second), *(x.read_bytes() for x in tmp_path.iterdir())}) == 4


@pytest.mark.compat
def test_with_no_seed_each_process_that_loads_an_executable_draws_anew(tmp_path):
    relay.compile(*relay.frontend.from_onnx(parsed(UNSEEDED))).save(path := tmp_path / "m.rlx")
    script = f"import relay_lite; print(relay_lite.load({str(path)!r})([0] * 8).numpy())"
    assert python(script) != python(script)


@needs("cc")
def test_with_no_seed_each_call_from_c_draws_anew(tmp_path):
    run = Exported(relay.compile(*relay.frontend.from_onnx(parsed(UNSEEDED))), tmp_path)
    draws = np.zeros((3, 8), "float32")
    assert [run(X, row) for row in draws] == ["success"] * 3
    assert len(np.unique(draws, axis=0)) == 3


def test_with_no_seed_each_turn_of_a_loop_draws_anew():
    model = parsed("""(int64 n) => (y) {
      y = Loop<body = turn (int64 i, bool c) => (bool d, float[4] r) {
        d = Identity(c) r = RandomUniform<shape = [4]>() }>(n, "") }""")
    run = relay.compile(*relay.frontend.from_onnx(model))
    assert len(np.unique([*run(3).numpy(), *run(3).numpy()], axis=0)) == 6


def test_a_seed_gives_each_session_the_same_series_of_draws():
    def series():
        run = backend.prepare(parsed(MIXED), interpret=True).run
        return np.array([run([X]) for _ in range(3)]).swapaxes(0, 1)

    (seeded, unseeded), (seeded_again, unseeded_again) = series(), series()
    assert np.array_equal(seeded, seeded_again) and len(np.unique(seeded, axis=0)) == 3
    assert len(np.unique([*unseeded, *unseeded_again], axis=0)) == 6
    mod, params = relay.frontend.from_onnx(parsed(MIXED))
    assert list(params) == ["run_number"]
    assert np.array_equal(relay.compile(mod)(X, run_number=2)[0], seeded[2])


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
