"""Operator declarations: attributes, type rule, fusion kind and numpy reference, by family.

The functions that build calls of them are in `relay_lite.op`.
"""

from relay_lite.ops import (
    annotation,
    arrangement,
    contraction,
    convolution,
    creation,
    dynamic,
    effects,
    einsum,
    elementwise,
    indexing,
    losses,
    matching,
    movement,
    normalization,
    ordering,
    padding,
    pooling,
    reduction,
    resampling,
    scatter,
    transposed_convolution,
    twins,
)
from relay_lite.ops.declaration import REGISTRY, get

__all__ = [
    "REGISTRY",
    "annotation",
    "arrangement",
    "contraction",
    "convolution",
    "creation",
    "dynamic",
    "effects",
    "einsum",
    "elementwise",
    "get",
    "indexing",
    "losses",
    "matching",
    "movement",
    "normalization",
    "ordering",
    "padding",
    "pooling",
    "reduction",
    "resampling",
    "scatter",
    "transposed_convolution",
    "twins",
]
