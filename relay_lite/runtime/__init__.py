"""The values that programs take and return, and the devices that hold them."""

import importlib
import os
from typing import Any

from relay_lite.errors import no_attribute
from relay_lite.runtime.container import ADT, ConstructorValue, RefValue, convert, tuple_object
from relay_lite.runtime.devices import Device, cpu, cuda, device, opencl
from relay_lite.runtime.module import Module, enabled
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.params import (
    load_param_dict,
    load_param_dict_from_file,
    save_param_dict,
    save_param_dict_to_file,
)
from relay_lite.runtime.target import Target
from relay_lite.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "ADT",
    "ConstructorValue",
    "Device",
    "Module",
    "NDArray",
    "RefValue",
    "Target",
    "convert",
    "cpu",
    "cuda",
    "device",
    "enabled",
    "get_num_threads",
    "load_module",
    "load_param_dict",
    "load_param_dict_from_file",
    "opencl",
    "save_param_dict",
    "save_param_dict_to_file",
    "set_num_threads",
    "tuple_object",
]


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Any:
    """What `export_library` saved, whatever the file is called: a library, or a `vm.Executable`."""
    return importlib.import_module("relay_lite.loading").load_module(path)


def __getattr__(name: str) -> object:
    """Relay keeps `VirtualMachine` in `runtime.vm`. The compiler loads on first use."""
    if name != "vm":
        raise no_attribute(__name__, name, __all__)
    return importlib.import_module("relay_lite.vm")
