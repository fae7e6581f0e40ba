"""The values that programs take and return, and the devices that hold them."""

from relay_lite import _lazy
from relay_lite.runtime.container import ADT, ConstructorValue, RefValue, convert, tuple_object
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
    "convert",
    "cpu",
    "cuda",
    "device",
    "get_num_threads",
    "opencl",
    "set_num_threads",
    "tuple_object",
]
__all__ += _lazy.borrowed(__name__)
__getattr__ = _lazy.loader(__name__)
