"""The values that programs take and return, and the devices that hold them."""

import importlib

from relay_lite.errors import no_attribute
from relay_lite.runtime.container import ADT, ConstructorValue, RefValue, tuple_object
from relay_lite.runtime.devices import Device, cpu, cuda, device, opencl
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import Target
from relay_lite.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "ADT",
    "ConstructorValue",
    "Device",
    "NDArray",
    "RefValue",
    "Target",
    "cpu",
    "cuda",
    "device",
    "get_num_threads",
    "opencl",
    "set_num_threads",
    "tuple_object",
]


def __getattr__(name: str) -> object:
    """Relay keeps `VirtualMachine` in `runtime.vm`. The compiler loads on first use."""
    if name != "vm":
        raise no_attribute(__name__, name, __all__)
    return importlib.import_module("relay_lite.vm")
