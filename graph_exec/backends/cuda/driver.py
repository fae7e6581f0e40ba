"""CUDA's devices and their memory, through the driver's own API. Every return code is checked."""

import contextlib
import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any

from relay_lite.errors import DeviceError, OutOfMemoryError
from relay_lite.runtime.devices import Device, Queue
from relay_lite.runtime.dtypes import Array

_OLDEST_DRIVER = 11040  # For memory in stream order, and cuGraphInstantiateWithFlags.


@functools.cache
def api() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError(
            "cuda-bindings is not installed: pip install 'relay_lite[cuda]'"
        ) from None
    return driver


def call(name: str, *args: Any, action: str = "") -> Any:
    """What a function of the driver gives besides its return code, if that is success."""
    code, *results = getattr(api(), name)(*args)
    if code == api().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError(
            f"the GPU has too little memory {f'to {action}' if action else f'for {name}'}"
        )
    if code != api().CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{name} failed with {code.name}")
    return results[0] if results else None


@functools.cache
def _devices() -> list[Any]:
    api()
    try:
        call("cuInit", 0)
    except DeviceError as problem:
        raise DeviceError(f"NVIDIA's driver finds no usable GPU: {problem}") from None
    except RuntimeError:  # The bindings could not load libcuda.
        raise DeviceError("NVIDIA's driver is not installed; no CUDA toolkit is needed") from None
    if call("cuDriverGetVersion") < _OLDEST_DRIVER:
        raise DeviceError("NVIDIA's driver is too old; install one for CUDA 11.4 or later")
    if not (count := call("cuDeviceGetCount")):
        raise DeviceError("NVIDIA's driver finds no GPU")
    return [call("cuDeviceGet", number) for number in range(count)]


def descriptions() -> list[str]:
    def describe(device: Any) -> str:
        name = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        attributes = api().CUdevice_attribute
        major = call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        return f"{name} (sm_{major}{minor}), {call('cuDeviceTotalMem', device) / 2**30:.1f} GiB"

    return list(map(describe, _devices()))


class Memory:
    def __init__(self, address: int) -> None:
        self.address = address


class CudaQueue(Queue):
    """It works in the device's primary context, which other libraries in the process share."""

    def __init__(self, device: Device) -> None:
        self.device, self._process = device, os.getpid()
        self._context = call("cuDevicePrimaryCtxRetain", _devices()[device.device_id])
        with self.current():
            self.stream = self.new_stream()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def new_stream(self) -> Any:
        return call("cuStreamCreate", api().CUstream_flags.CU_STREAM_NON_BLOCKING.value)

    def free_with(self, owner: object, *calls: tuple[Any, ...]) -> None:
        """Makes these calls of the driver when `owner` goes."""

        def free() -> None:
            if os.getpid() == self._process:
                with self.current():
                    for name, *args in calls:
                        call(name, *args)

        weakref.finalize(owner, free).atexit = False

    def allocate(self, nbytes: int, purpose: str) -> Memory:
        action = f"allocate {nbytes:,} bytes for {purpose} on {self.device}"
        with self.current():
            pointer = call("cuMemAllocAsync", max(nbytes, 1), self.stream, action=action)
        self.free_with(memory := Memory(int(pointer)), ("cuMemFreeAsync", pointer, self.stream))
        return memory

    def write(self, memory: Memory, offset: int, source: Array) -> None:
        # From pageable memory, this returns only once the driver has staged the bytes. An array
        # could be pinned, so the copy is of one that is not.
        if source.nbytes:
            staged = source.copy()
            with self.current():
                call(
                    "cuMemcpyHtoDAsync",
                    memory.address + offset,
                    staged.ctypes.data,
                    staged.nbytes,
                    self.stream,
                )

    def read(self, memory: Memory, offset: int, target: Array) -> None:
        if target.nbytes:
            with self.current():
                call(
                    "cuMemcpyDtoHAsync",
                    target.ctypes.data,
                    memory.address + offset,
                    target.nbytes,
                    self.stream,
                )
            self.sync()

    def sync(self) -> None:
        with self.current():
            call("cuStreamSynchronize", self.stream)


open_queue = CudaQueue
