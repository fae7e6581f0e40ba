"""OpenCL's devices, and their memory."""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from relay_lite.errors import DeviceError, OutOfMemoryError
from relay_lite.runtime.devices import Device, Queue
from relay_lite.runtime.dtypes import Array

_ADVICE = "install your GPU's OpenCL driver, or for the CPU: pip install 'pyopencl[pocl]'"


@functools.cache
def api() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise DeviceError("pyopencl is not installed: pip install 'relay_lite[opencl]'") from None
    return pyopencl


@functools.cache
def _devices() -> list[Any]:
    cl, found = api(), []
    with contextlib.suppress(cl.Error):  # That is how it says that there are no platforms.
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += [device for device in platform.get_devices() if device.compiler_available]
    if not found:
        raise DeviceError(f"no OpenCL platform has a device: {_ADVICE}")
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def descriptions() -> list[str]:
    return [
        f"{d.name.strip()} ({d.platform.name}), {d.global_mem_size / 2**30:.1f} GiB"
        + ", no float64" * (not d.double_fp_config)
        for d in _devices()
    ]


class OpenCLQueue(Queue):
    def __init__(self, device: Device) -> None:
        self.device, self.hardware = device, _devices()[device.device_id]
        with self.checked("start"):
            self.context = api().Context([self.hardware])
            self.commands = api().CommandQueue(self.context)
        self._writes: collections.deque[Any] = collections.deque()

    @contextlib.contextmanager
    def checked(self, action: str) -> Iterator[None]:
        """A driver may put off allocating until the memory is used, so any call can run out."""
        cl = api()
        try:
            yield
        except cl.Error as problem:
            codes = cl.status_code
            full = (
                codes.MEM_OBJECT_ALLOCATION_FAILURE,
                codes.OUT_OF_HOST_MEMORY,
                codes.OUT_OF_RESOURCES,
            )
            if problem.code in full:
                raise OutOfMemoryError(
                    f"{self.device} has too little memory to {action}: {problem}"
                ) from None
            raise DeviceError(f"{self.device} failed to {action}: {problem}") from None

    def allocate(self, nbytes: int, purpose: str) -> Any:
        if nbytes > (most := self.hardware.max_mem_alloc_size):
            problem = f"cannot allocate {nbytes:,} bytes for {purpose} on {self.device}"
            raise OutOfMemoryError(f"{problem}, whose largest buffer has {most:,}")
        with self.checked(f"allocate {nbytes:,} bytes for {purpose}"):
            return api().Buffer(self.context, api().mem_flags.READ_WRITE, max(nbytes, 1))

    def write(self, memory: Any, offset: int, source: Array) -> None:
        if source.nbytes:
            with self.checked("take a copy"):
                # The event holds the copy, and would wait for the device if it were dropped early.
                event = api().enqueue_copy(
                    self.commands, memory, source.copy(), dst_offset=offset, is_blocking=False
                )
                self._writes.append(event)
                self.commands.flush()
                self._forget_finished_writes()

    def _forget_finished_writes(self) -> None:
        with contextlib.suppress(IndexError):
            while (event := self._writes.popleft()).command_execution_status <= 0:
                pass
            self._writes.appendleft(event)

    def read(self, memory: Any, offset: int, target: Array) -> None:
        if target.nbytes:
            with self.checked("give a result"):
                api().enqueue_copy(self.commands, target, memory, src_offset=offset)
                self._forget_finished_writes()

    def sync(self) -> None:
        with self.checked("finish its work"):
            self.commands.finish()
            self._forget_finished_writes()


open_queue = OpenCLQueue
