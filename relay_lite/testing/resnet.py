"""The residual networks of He, Zhang, Ren and Sun (2015), with seeded random weights."""

import math
from collections.abc import Sequence

import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.ir.builders import var
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.op import nn
from relay_lite.runtime import ndarray
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.infer import infer_types

__all__ = ["get_workload"]

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
) -> tuple[IRModule, dict[str, NDArray]]:
    """A module from NCHW images, `data`, to class probabilities, and its other parameters."""
    if num_layers not in _BLOCKS:
        raise ArgumentError(f"num_layers is one of {list(_BLOCKS)}, not {num_layers}")
    x: Expr = var("data", shape=(batch_size, *image_shape))
    x = nn.relu(_convolve(x, "stem", 64, 7, stride=2))
    x = nn.max_pool2d(x, pool_size=3, strides=2, padding=1)
    for stage, count in enumerate(_BLOCKS[num_layers]):
        for block in range(count):
            stride = 2 if stage and not block else 1
            name = f"stage{stage}_block{block}"
            x = _block(x, name, 64 << stage, stride, num_layers >= 50, is_first=not block)
    features = nn.batch_flatten(nn.global_avg_pool2d(x))
    logits = nn.bias_add(nn.dense(features, var("fc_weight"), num_classes), var("fc_bias"))
    mod = infer_types(IRModule.from_expr(nn.softmax(logits)))

    rng = np.random.default_rng(0)
    weights = (param for param in mod["main"].params if param.name_hint != "data")
    return mod, {
        w.name_hint: _seeded(w.name_hint, tensor_type(w).concrete_shape, rng) for w in weights
    }


def _convolve(x: Expr, name: str, channels: int, size: int, stride: int = 1) -> Expr:
    weight = var(f"{name}_weight")
    x = nn.conv2d(x, weight, stride, padding=size // 2, channels=channels, kernel_size=size)
    gamma, beta, mean, variance = (var(f"{name}_{p}") for p in ("gamma", "beta", "mean", "var"))
    return nn.batch_norm(x, gamma, beta, mean, variance)[0]


def _block(x: Expr, name: str, width: int, stride: int, bottleneck: bool, is_first: bool) -> Expr:
    if bottleneck:
        layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    else:
        layers = [(width, 3, stride), (width, 3, 1)]
    y = x
    for number, layer in enumerate(layers):
        y = _convolve(nn.relu(y) if number else y, f"{name}_conv{number}", *layer)
    if is_first and (bottleneck or stride > 1):
        x = _convolve(x, f"{name}_shortcut", layers[-1][0], 1, stride)
    return nn.relu(x + y)


def _seeded(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray:
    """Scaled so that activations neither vanish nor explode on the way through."""
    if name.endswith("_weight"):
        values = rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
    elif name.endswith(("_gamma", "_var")):
        values = rng.uniform(0.75, 1.25, shape)
    else:
        values = rng.normal(0, 0.1, shape)
    return ndarray.array(values.astype(np.float32))
