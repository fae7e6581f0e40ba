"""The real models. They are downloaded, so these run under `make test-models`."""

import onnxruntime
import pytest

import relay_lite as relay
from relay_lite.testing.compare import relative_error

pytestmark = pytest.mark.models


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_both_executors_match_onnx_runtime(name):
    from benchmarks import zoo

    model, inputs = getattr(zoo, name)()
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    mod, params = relay.frontend.from_onnx(model, {key: x.shape for key, x in inputs.items()})
    exe = relay.compile(mod, params)
    assert relative_error(exe(**inputs), expected) < 1e-4
    assert relative_error(relay.create_executor(mod=mod).evaluate()(**inputs), expected) < 1e-4
    assert exe.arena_bytes <= 1.2 * exe.peak_live_bytes


def test_the_similarity_example_ranks_by_meaning():
    from examples.similarity import SAMPLE, rank

    assert rank(SAMPLE[0], SAMPLE[1:])[0][1].startswith("Profile the code first")
