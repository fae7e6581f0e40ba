"""How each operator passes its result's adjoint back to its operands."""

# Importing a family registers its rules.
from relay_lite.transform.autodiff.rules import (
    convolution,
    elementwise,
    indexing,
    movement,
    pooling,
    products,
    reduction,
    resampling,
)
from relay_lite.transform.autodiff.rules.registry import differentiate, has_rule

__all__ = [
    "convolution",
    "differentiate",
    "elementwise",
    "has_rule",
    "indexing",
    "movement",
    "pooling",
    "products",
    "reduction",
    "resampling",
]
