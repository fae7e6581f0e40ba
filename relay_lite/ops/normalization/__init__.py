"""The layers that keep their operand's shape, all as at inference time."""

from relay_lite.ops.normalization.activations import Dropout, LogSoftmax, PRelu, Softmax
from relay_lite.ops.normalization.norms import (
    BatchNorm,
    GroupNorm,
    InstanceNorm,
    L2Normalize,
    LayerNorm,
    LocalResponseNorm,
    SampleNorm,
)

__all__ = [
    "BatchNorm",
    "Dropout",
    "GroupNorm",
    "InstanceNorm",
    "L2Normalize",
    "LayerNorm",
    "LocalResponseNorm",
    "LogSoftmax",
    "PRelu",
    "SampleNorm",
    "Softmax",
]
