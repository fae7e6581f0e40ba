"""Snapshots of a module's attributes, so that what is compiled later sees them as scripted."""

import copy
import dataclasses
import types
from typing import Any

import numpy as np

from relay_lite.runtime.dtypes import ALL
from relay_lite.runtime.immutable import immutable
from relay_lite.runtime.ndarray import NDArray
from relay_lite.script.modules import Module
from relay_lite.script.values import Attributes


def snapshot(root: Module) -> Attributes:
    """Modules and their settings stay the objects that they are, so a hook can tell them apart."""
    attributes: Attributes = {}
    copies: dict[int, Any] = {}

    def kept(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        copies[id(value)] = value  # For a cycle to end in.
        is_settings = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if isinstance(value, Module | types.SimpleNamespace) or is_settings:
            own = getattr(value, "__dict__", {})
            attributes[id(value)] = value, {name: kept(part) for name, part in own.items()}
        elif isinstance(value, np.ndarray):
            # A constant need not copy an immutable array again.
            copies[id(value)] = (immutable if value.dtype.name in ALL else np.array)(value)
        elif isinstance(value, NDArray):
            copies[id(value)] = copy.deepcopy(value)
        elif isinstance(value, dict):
            copies[id(value)] = {key: kept(part) for key, part in value.items()}
        elif type(value) in (list, tuple):
            copies[id(value)] = type(value)(map(kept, value))
        return copies[id(value)]

    kept(root)
    for path, module in root.named_modules():
        attributes[id(module)][1].update(
            _scripted_path=path, _registered_hooks=list(module._registered_hooks)
        )
    return attributes
