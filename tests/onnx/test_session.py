"""`InferenceSession` beside ONNX Runtime's, and ONNX's standard back end interface."""

import concurrent.futures

import numpy as np
import onnx
import onnxruntime
import pytest

import relay_lite as relay
from relay_lite import build_module
from relay_lite.frontend.onnx import backend
from tests.helpers import random
from tests.onnx.models import parsed

SCALED = """
    (float[batch, ?, 2] x, float[2] scale) => (float[batch, ?, 2] y, seq(float[?, ?, 1]) parts)
    <float[2] scale = {2, 3}> { y = Mul(x, scale) parts = SplitToSequence<axis = 2>(y) }"""
SUMMED = "(float[n, m] x, int64[1] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }"


@pytest.fixture
def compiles(monkeypatch):
    """The modules that have been compiled."""
    seen, real = [], build_module.compile
    monkeypatch.delenv("RELAY_LITE_CACHE_MB")
    monkeypatch.setattr(build_module, "compile", lambda m, **on: seen.append(m) or real(m, **on))
    return seen


def test_a_script_for_onnx_runtime_runs_unchanged(tmp_path, compiles):
    model = parsed(SCALED)
    model.producer_name, model.model_version, model.doc_string = "me", 3, "Scales."
    onnx.helper.set_model_props(model, {"labels": "a, b"})
    onnx.save(model, path := tmp_path / "model.onnx")

    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        meta = session.get_modelmeta()
        yield meta.producer_name, meta.version, meta.description, meta.custom_metadata_map
        yield meta.graph_name, session.get_providers()
        for value in *session.get_inputs(), *session.get_overridable_initializers():
            yield value.name, value.type, value.shape
        yield [(value.name, value.type, value.shape[:1]) for value in session.get_outputs()]
        for shape in (1, 1, 2), (3, 4, 2):
            parts, y = session.run(["parts", "y"], {"x": random(*shape)})
            yield type(parts), type(y), y.flags.writeable, y.tolist(), np.array(parts).tolist()
        yield session.run(None, {"x": random(1, 1, 2), "scale": random(2)})[0].tolist()

    assert list(script(relay)) == list(script(onnxruntime))
    assert len(compiles) == 2  # Once for all sizes, and once without the default.


def test_it_compiles_once_for_each_value_of_an_attribute(compiles):
    session = relay.InferenceSession(parsed(SUMMED).SerializeToString())

    def is_right(number):
        x, axis = random(number + 1, 3), number % 2
        return np.allclose(session.run(None, {"x": x, "axes": [axis]})[0], x.sum(axis), atol=1e-5)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(12)))
    assert len(compiles) == 2


def test_ranks_and_names_need_not_be_declared_truly():
    model = parsed(
        "(float[n] x, float[n] z, float[] u) => (y, w) { y = Concat<axis = 0>(x, z) w = Neg(u) }"
    )
    run = backend.prepare(model, interpret=True).run
    for shape in (2,), (3, 1):
        y, w = run([random(2), random(shape[0]), random(*shape)])
        assert (y.shape, w.shape) == ((2 + shape[0],), shape)


def test_outputs_have_their_inferred_types_where_none_is_declared():
    session = relay.InferenceSession(parsed("(int8[n, 2] x) => (y) { y = Transpose(x) }"))
    assert [(y.type, y.shape) for y in session.get_outputs()] == [("tensor(int8)", [2, "n"])]


def test_the_thread_count_is_the_sessions_own(monkeypatch):
    seen = []
    monkeypatch.setattr(build_module, "compile", lambda *_, **__: lambda x: report(x))

    def report(x):
        seen.append(relay.get_num_threads())
        return relay.nd.array(x)

    relay.set_num_threads(2)
    for count in 5, 0:
        model = parsed("(float x) => (y) { y = Neg(x) }")
        relay.InferenceSession(model, relay.SessionOptions(count)).run(None, {"x": 1.0})
    assert (seen, relay.get_num_threads()) == ([5, 2], 2)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, "the feed lacks 'x'"),
        (None, {"x": random(1, 1, 2), "X": 1}, "no input 'X'; did you mean x"),
        (["part"], {}, "no output 'part'; did you mean parts"),
        ("y", {}, "a list of output names"),
        (None, {"x": random(1, 3)}, r"'x'.*\(1, 3\)"),
    ],
)
def test_a_bad_call_names_the_cause(names, feed, message):
    with pytest.raises(relay.RelayError, match=message):
        relay.InferenceSession(parsed(SCALED)).run(names, feed)


def test_a_provider_is_passed_over_aloud_and_only_for_one_that_was_listed():
    with pytest.warns(UserWarning, match="for want of CoreMLExecutionProvider"):
        listed = [("CoreMLExecutionProvider", {}), "CPUExecutionProvider"]
        session = relay.InferenceSession(parsed(SUMMED), providers=listed)
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(relay.RelayError, match="there is no CoreMLExecutionProvider here"):
        relay.InferenceSession(parsed(SUMMED), providers=["CoreMLExecutionProvider"])


def test_the_standard_back_end_interface():
    x, model = random(2, 3), parsed(SUMMED)
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(parsed("(string[1] x) => (y) { y = StringSplit(x) }"))
    assert np.allclose(backend.run_model(model, [x, np.array([0])])["y"], x.sum(0))
    node = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=0)
    (whole,) = backend.run_node(node, [x], opset_version=11, interpret=True)
    assert np.isclose(whole.sum(), 1)
