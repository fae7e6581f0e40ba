"""The buffers that a caller gives as `out`, and the memory of a run's results."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.ir.types import TensorType, Type, leaves
from relay_lite.runtime.container import ADT
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import DeviceArray, NDArray, from_dlpack

Objects: TypeAlias = dict[object, Any]
"""The Python objects of one run, by their slots."""


def pop_out(names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Takes the keyword `out` from `kwargs`, unless it is for a parameter of that name."""
    return kwargs.pop("out") if "out" in kwargs and "out" not in names[len(args) :] else None


def destinations(out: Any, types: Sequence[Type]) -> list[NDArray]:
    """The buffers in `out` as tensors in the same memory, checked against the results' types."""
    if len(buffers := _buffers(out)) != len(types):
        raise ArgumentError(f"out has {len(buffers)} buffer(s), for {len(types)} result(s)")
    tensors = list(map(from_dlpack, buffers))
    for number, (tensor, wanted) in enumerate(zip(tensors, types, strict=True)):
        what = f"out[{number}]" if len(types) > 1 else "out"
        if (given := TensorType(tensor.shape, tensor.dtype)) != wanted:
            raise ArgumentError(f"{what} is {given}, but the result is {wanted}")
        if tensor.device.is_host and (flaw := _flaw(tensor._array)):
            raise ArgumentError(f"{what} {flaw}")
        for earlier in range(number):
            if overlap(memory_of(tensor), memory_of(tensors[earlier]), np.shares_memory):
                raise ArgumentError(f"{what} shares memory with out[{earlier}]")
    return tensors


def _flaw(buffer: Array) -> str | None:
    if not buffer.flags.writeable:
        return "is read-only"
    steps = (step for step, size in zip(buffer.strides, buffer.shape, strict=True) if size > 1)
    return "is broadcast, so its elements share memory" if buffer.size and 0 in steps else None


def memory_of(tensor: NDArray) -> Any:
    """What a device's queue knows a tensor by. On the host that is its array."""
    return tensor._memory if isinstance(tensor, DeviceArray) else tensor._array


def overlap(a: Any, b: Any, test: Callable[..., bool] = np.may_share_memory) -> bool:
    return test(a, b) if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) else a is b


def copy_into(out: Any, result: Any) -> Any:
    """Copies a result whose shapes were not known beforehand into the caller's buffers."""
    tensors = list(leaves(result))
    if not all(isinstance(tensor, NDArray) for tensor in tensors):
        raise ArgumentError("out can be given only for a result that is all tensors")
    types = [TensorType(tensor.shape, tensor.dtype) for tensor in tensors]
    for buffer, tensor in zip(destinations(out, types), tensors, strict=True):
        buffer.copyfrom(tensor)
    return out


def _buffers(out: Any) -> list[Any]:
    found, pending = [], [out]
    while pending:
        if isinstance(part := pending.pop(), tuple | list | ADT):
            pending += reversed(list(part))
        else:
            found.append(part)
    return found
