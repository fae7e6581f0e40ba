"""The real models. They are downloaded, so these run under `make test-models`."""

import onnxruntime
import pytest

import relay_lite as relay
from relay_lite.testing.compare import relative_error

pytestmark = pytest.mark.models


@pytest.mark.parametrize("name", ["minilm", "distilgpt2", "vit", "resnet50", "mobilenet_v2"])
def test_both_executors_match_onnx_runtime(name):
    from benchmarks import zoo

    model, inputs = getattr(zoo, name)()
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    mod, params = relay.frontend.from_onnx(model, {key: x.shape for key, x in inputs.items()})
    exe = relay.compile(mod, params)
    assert relative_error(exe(**inputs), expected) < 1e-4
    assert relative_error(relay.create_executor(mod=mod).evaluate()(**inputs), expected) < 1e-4
    assert exe.arena_bytes <= 1.1 * exe.peak_live_bytes


@pytest.mark.parametrize("target", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_an_accelerator_matches_onnx_runtime(name, split, target):
    """When it is split, the products and convolutions are there and all else is on the CPU."""
    from benchmarks import zoo
    from examples.split import Mark

    model, inputs = getattr(zoo, name)()
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    mod, params = relay.frontend.from_onnx(model, {key: x.shape for key, x in inputs.items()})
    device = relay.device(target)
    if split:
        heavy = "nn.conv2d", "nn.dense", "nn.matmul", "nn.batch_matmul"
        with relay.PassContext(fallback_device=relay.cpu()):
            exe = relay.compile(Mark(device, *heavy).visit(mod["main"]), params, ["llvm", target])
        assert exe.copy_count > 50
    else:
        exe = relay.compile(mod, params, target)
    assert exe.devices == [relay.cpu()] * split + [device]
    assert relative_error(exe(**inputs), expected) < 1e-4


def test_the_similarity_example_ranks_by_meaning():
    from examples.similarity import SAMPLE, rank

    assert rank(SAMPLE[0], SAMPLE[1:])[0][1].startswith("Profile the code first")
