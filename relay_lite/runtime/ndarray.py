"""Tensors as programs take and return them. This module is `relay.nd`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_lite.errors import ArgumentError, OutOfMemoryError
from relay_lite.runtime import devices
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array, dtype_name

__all__ = ["NDArray", "array", "empty"]

_HOST = devices.cpu()
_SHOWN_ELEMENTS = 100


class NDArray:
    """A dense tensor. `numpy()` copies it; `np.asarray` and DLPack share its memory."""

    __slots__ = ("_array", "device")

    def __init__(self, data: Array, device: Device = _HOST) -> None:
        self._array = data
        self.device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> str:
        return dtype_name(self._array.dtype)

    def numpy(self) -> Array:
        return self._array.copy()

    asnumpy = numpy

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self._array.size != 1:
            raise ArgumentError(f"a tensor of shape {self.shape} is not one number")
        return self._array.item()

    def copyfrom(self, source_array: Any) -> "NDArray":
        """Overwrites this tensor with one of the same shape, converted to this dtype."""
        source = as_numpy(source_array)
        if source.shape != self.shape:
            raise ArgumentError(f"cannot copy shape {source.shape} into shape {self.shape}")
        if not self._array.flags.writeable:
            raise ArgumentError("this tensor is a program's constant, and cannot be changed")
        dtype_name(source.dtype)
        self._array[...] = source
        return self

    def copyto(self, target: "NDArray | Device") -> "NDArray":
        """Copies into another tensor, or into a new one on a device."""
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __setitem__(self, key: slice, value: Any) -> None:
        if key != slice(None):
            raise ArgumentError("an NDArray is assigned whole, as in `a[:] = x`")
        self.copyfrom(np.full(self.shape, value) if np.isscalar(value) else value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __str__(self) -> str:
        return np.array2string(self._array, separator=", ", threshold=_SHOWN_ELEMENTS)

    def __repr__(self) -> str:
        values = str(self).replace("\n", "\n" + " " * len("NDArray("))
        is_whole = 0 < self._array.size <= _SHOWN_ELEMENTS
        return f"NDArray({values}, {'' if is_whole else f'shape={self.shape}, '}dtype={self.dtype})"


def array(arr: Any, device: Device = _HOST) -> NDArray:
    """A copy of `arr`, with the dtype that numpy gives it."""
    source = as_numpy(arr)
    return NDArray(source.astype(dtype_name(source.dtype), order="C"), devices.device(device))


def empty(shape: Sequence[int], dtype: str = "float32", device: Device = _HOST) -> NDArray:
    """A tensor whose contents are not set."""
    name = dtype_name(dtype)
    try:
        data = np.empty(shape, name)
    except MemoryError as problem:
        raise OutOfMemoryError(str(problem)) from None
    except (TypeError, ValueError) as problem:
        raise ArgumentError(f"{shape!r} is not a shape: {problem}") from None
    return NDArray(data, devices.device(device))


def as_numpy(value: Any) -> Array:
    """`np.asarray`, failing with an error of ours."""
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as problem:
        raise ArgumentError(f"this {type(value).__name__} is not a tensor: {problem}") from None
