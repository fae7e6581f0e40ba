"""Operator lowerings and their schedules. They build loop IR, and know no emitter."""

# Importing a family registers its lowerings.
from relay_lite.graph_exec.kernels import (
    contraction,
    creation,
    elementwise,
    movement,
    reduction,
    windows,
)
from relay_lite.graph_exec.kernels.lower import KernelSource

__all__ = [
    "KernelSource",
    "contraction",
    "creation",
    "elementwise",
    "movement",
    "reduction",
    "windows",
]
