"""The real models, as ONNX files with seeded inputs.

MiniLM is published as ONNX. PyTorch exports the others, once, into the user's cache folder.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download

_EXPORTS = platformdirs.user_cache_path("relay_lite-benchmarks")


class Model(NamedTuple):
    path: str
    inputs: dict[str, Any]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: value.shape for name, value in self.inputs.items()}


def _tokens(batch: int, length: int) -> Any:
    return np.random.default_rng(0).integers(1000, 30000, (batch, length))


def _image() -> dict[str, Any]:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def _exported(name: str, inputs: dict[str, Any], network: Callable[[Any], Any]) -> Model:
    """`network(transformers)` gives the module. The file has its logits as the only output."""
    path = _EXPORTS / f"{name}.onnx"
    if not path.exists():
        import torch
        import transformers

        class Logits(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.network = network(transformers)

            def forward(self, x: Any) -> Any:
                return self.network(x).logits

        torch.manual_seed(0)
        example = tuple(map(torch.from_numpy, inputs.values()))
        program = torch.onnx.export(Logits().eval(), example, input_names=[*inputs], verbose=False)
        _EXPORTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_EXPORTS) as unfinished:
            program.save(whole := Path(unfinished, path.name), external_data=False)
            whole.rename(path)
    return Model(str(path), inputs)


def minilm(tokens: int = 128, batch: int = 1) -> Model:
    ids = _tokens(batch, tokens)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return Model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs)


def distilgpt2() -> Model:
    return _exported(
        "distilgpt2",
        {"input_ids": _tokens(1, 64)},
        lambda t: t.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False),
    )


def vit() -> Model:
    name = "google/vit-base-patch16-224"
    return _exported("vit", _image(), lambda t: t.ViTForImageClassification.from_pretrained(name))


def resnet50() -> Model:
    name = "microsoft/resnet-50"
    return _exported(
        "resnet50", _image(), lambda t: t.ResNetForImageClassification.from_pretrained(name)
    )


def mobilenet_v2() -> Model:
    """Its weights are seeded, and its batch norms are fitted to them, so that activations neither
    vanish nor saturate."""

    def network(transformers: Any) -> Any:
        import torch

        config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
        module = transformers.MobileNetV2ForImageClassification(config).train()
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            module(torch.randn(4, 3, 224, 224))
        return module

    return _exported("mobilenet_v2", _image(), network)


MODELS: dict[str, Callable[[], Model]] = {
    "MiniLM-L6, 16 tokens": functools.partial(minilm, 16),
    "MiniLM-L6, 128 tokens": minilm,
    "MiniLM-L6, 8 x 128 tokens": functools.partial(minilm, 128, 8),
    "DistilGPT2, 64 tokens": distilgpt2,
    "ViT-B/16": vit,
    "ResNet-50": resnet50,
    "MobileNetV2": mobilenet_v2,
}
