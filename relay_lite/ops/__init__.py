"""Operator declarations: attributes, type rule, fusion kind and numpy reference, by family.

The functions that build calls of them are in `relay_lite.op`.
"""

from relay_lite.ops import (
    annotation,
    contraction,
    convolution,
    creation,
    dynamic,
    effects,
    elementwise,
    losses,
    matching,
    movement,
    normalization,
    ordering,
    pooling,
    reduction,
    resampling,
    scatter,
    transposed_convolution,
)
from relay_lite.ops.declaration import REGISTRY, get

__all__ = [
    "REGISTRY",
    "annotation",
    "contraction",
    "convolution",
    "creation",
    "dynamic",
    "effects",
    "elementwise",
    "get",
    "losses",
    "matching",
    "movement",
    "normalization",
    "ordering",
    "pooling",
    "reduction",
    "resampling",
    "scatter",
    "transposed_convolution",
]
