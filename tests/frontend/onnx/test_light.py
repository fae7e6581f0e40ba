"""The networks that the onnx package ships without their weights."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import relay_lite as relay
from relay_lite.testing.compare import relative_error

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NETWORKS = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet"),
    *("squeezenet", "vgg19", "zfnet512"),
)


def with_random_weights(model, rng):
    """They are made by ConstantOfShape. Their scale keeps the input alive to the last layer."""
    graph = model.graph
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    factors = {node.input[1] for node in graph.node if node.op_type == "Mul"}
    for node in graph.node:
        if node.op_type == "BatchNormalization":
            factors |= {node.input[1], node.input[4]}
        elif node.op_type == "Unsqueeze" and node.output[0] in factors:
            factors.add(node.input[0])
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = numpy_helper.to_array(shapes[node.input[0]]).tolist()
        weight = 2 * rng.random(shape, np.float32) - 1
        if node.output[0] in factors:
            weight = 1 + weight / 4
        else:
            inputs = math.prod([size for size in shape if size > 1][1:])
            weight *= math.sqrt(6 / inputs) if inputs > 1 else 0.01
        graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4  # From which weights need not be listed as inputs.


def without_softmax(graph):
    if (last := graph.node[-1]).op_type == "Softmax":
        graph.output[0].name = last.input[0]
        del graph.node[-1]


@pytest.mark.long
@pytest.mark.parametrize("name", NETWORKS)
def test_the_logits_match_onnx_runtime(name):
    model, rng = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(0)
    with_random_weights(model, rng)
    without_softmax(model.graph)
    assert all(node.op_type != "Softmax" for node in model.graph.node)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(source := model.SerializeToString(), options)
    exe, (image,) = relay.compile(*relay.frontend.from_onnx(source)), session.get_inputs()
    found = []
    for contrast in (1, 3):
        feed = {image.name: contrast * rng.standard_normal(image.shape, np.float32)}
        found += session.run(None, feed)
        assert relative_error(exe(**feed), found[-1]) < 1e-4
    assert relative_error(*found) > 1e-2, "the input must matter"
