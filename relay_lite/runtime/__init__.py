"""The values that programs take and return, and the devices that hold them."""

from relay_lite import _lazy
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
    "load_param_dict",
    "load_param_dict_from_file",
    "opencl",
    "save_param_dict",
    "save_param_dict_to_file",
    "set_num_threads",
    "tuple_object",
]
__all__ += _lazy.borrowed(__name__)
__getattr__ = _lazy.loader(__name__)
