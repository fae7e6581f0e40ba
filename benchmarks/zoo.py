"""The real models, from Hugging Face, each with seeded inputs."""

from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

Model = tuple[onnx.ModelProto, dict[str, Any]]


def minilm(tokens: int = 128) -> Model:
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return model, inputs | {"token_type_ids": np.zeros_like(ids)}


def resnet50() -> Model:
    """The weights of `microsoft/resnet-50`, in the graph that PyTorch exports when it leaves the
    batch norms unfolded. Writing that out here spares installing PyTorch."""
    weights = load_file(hf_hub_download("microsoft/resnet-50", "model.safetensors"))
    nodes: list[onnx.NodeProto] = []

    def node(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x: str, name: str, stride: int = 1) -> str:
        weight = f"{name}.convolution.weight"
        x = node("Conv", x, weight, strides=[stride] * 2, pads=[weights[weight].shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", x, *(f"{name}.normalization.{part}" for part in parts))

    x = node("Relu", layer("pixel_values", "resnet.embedder.embedder", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage and not block else 1
            y = node("Relu", layer(x, f"{name}.layer.0"))
            y = layer(node("Relu", layer(y, f"{name}.layer.1", stride)), f"{name}.layer.2")
            x = node("Relu", node("Add", y, x if block else layer(x, f"{name}.shortcut", stride)))
    x = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", x, "classifier.1.weight", "classifier.1.bias", transB=1)

    used = {name for each in nodes for name in each.input}
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("pixel_values", onnx.TensorProto.FLOAT, image.shape)],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, (1, 1000))],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if name in used],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model, {"pixel_values": image}


MODELS = {"MiniLM-L6, 128 tokens": minilm, "ResNet-50": resnet50}
