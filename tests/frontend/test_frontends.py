"""The options of the front ends, and those that are refused."""

import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite import frontend
from relay_lite.frontend import from_onnx, from_pytorch
from tests.helpers import random


def model():
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        g (float[1, 2, 2] x) => (float[1, 2, 2] y) <float[2] w = {1, 2}, int64[3] s = {1, 2, 2}> {
            scaled = Mul(x, w)
            shaped = Reshape(scaled, s)
            y = Softmax(shaped)
        }""")


def test_unfrozen_weights_are_parameters():
    mod, params = from_onnx(model(), None, {"x": "float32"}, freeze_params=False)
    assert [param.name_hint for param in mod["main"].params] == ["x", "w"]
    assert params["w"].numpy().tolist() == [1, 2]
    x = random(1, 2, 2)
    assert_allclose(relay.create_executor(mod=mod).evaluate()(x, [0, 0]).numpy(), 0.5)


def test_an_opset_overrides_the_models():
    proto, x = model(), np.zeros((1, 2, 2), "float32")
    for opset, share in (11, 0.25), (None, 0.5):  # Softmax used to flatten its operand.
        mod, _ = from_onnx(proto, opset=opset)
        assert_allclose(relay.create_executor(mod=mod).evaluate()(x).numpy(), share)


@pytest.mark.compat
@pytest.mark.parametrize("name", sorted({*frontend.__all__} - {"from_onnx", "from_pytorch"}))
def test_other_frameworks_are_refused_by_name(name):
    with pytest.raises(NotImplementedError, match=f"{name} is not supported.*use from_onnx"):
        getattr(frontend, name)(object(), shape={})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_onnx(model(), dtype={"x": "int8"}), "declares input 'x' as float32"),
        (lambda: from_onnx(model(), export_node_renamed_model_path="."), "no node is renamed"),
        (lambda: from_pytorch(None, [], {"aten::add": print}), "custom_convert_map"),
        (lambda: from_pytorch(None, [], export_renamed_c_graph_path="."), "no node is renamed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_cannot_be_met_is_refused(call, message):
    with pytest.raises(relay.RelayError, match=message):
        call()


def test_a_missing_torch_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(relay.RelayError, match="`torch` extra: pip install torch"):
        from_pytorch(None, [])
