"""Importers from other frameworks. Each needs its own extra, and loads it when called."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from relay_lite.errors import UnsupportedError
from relay_lite.ir.dims import AnyDim
from relay_lite.ir.module import IRModule

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["from_onnx"]


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("reading ONNX needs relay_lite's `onnx` extra: pip install onnx")


def from_onnx(
    model: "ModelProto | str | os.PathLike[str]",
    shape: Mapping[str, Sequence[int | str | AnyDim]] | None = None,
) -> tuple[IRModule, dict[str, Any]]:
    """A model, or the path of one, as a module and its parameters.

    The dimensions that the model leaves open stay dynamic, under its names for them. `shape`
    replaces an input's with sizes, other names, or `Any()` for one that is tied to no other. A
    named dimension that one input fixes is fixed for all.

    The weights become constants. The only parameter that can be left is the run's number, from
    which a model with random operators draws.
    """
    _require_onnx()
    from relay_lite.frontend.onnx.files import load_model
    from relay_lite.frontend.onnx.graph import import_model

    return import_model(load_model(model), {} if shape is None else shape)
