"""Operators that change an image's resolution."""

from relay_lite.ops.resampling import blocks, dynamic, resize

__all__ = ["blocks", "dynamic", "resize"]
