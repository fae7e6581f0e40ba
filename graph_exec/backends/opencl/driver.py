"""OpenCL's devices, and their memory."""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from relay_lite.errors import DeviceError, OutOfMemoryError
from relay_lite.runtime import forking
from relay_lite.runtime.devices import OPENCL, Device, Queue, require_own_process
from relay_lite.runtime.dtypes import Array

_MOST_PENDING = 32  # Queued work holds its memory, so a caller that never reads has to wait too.
_OUT_OF_MEMORY = "MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY", "OUT_OF_RESOURCES"
_POCL = "conda-forge's pocl-cpu, and set OCL_ICD_VENDORS to that environment's etc/OpenCL/vendors"


@functools.cache
def api() -> Any:
    try:
        import pyopencl
    except ModuleNotFoundError:
        raise DeviceError("pyopencl is not installed: pip install pyopencl") from None
    except ImportError as problem:
        raise DeviceError(f"pyopencl does not load ({problem}): pip install -U pyopencl") from None
    return pyopencl


@functools.cache
def _devices() -> list[Any]:
    cl, found = api(), []
    with contextlib.suppress(cl.Error):  # That is how it says that there are no platforms.
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += [device for device in platform.get_devices() if device.compiler_available]
    if not found:
        advice = f"install your GPU's OpenCL driver; or for the CPU, {_POCL}"
        raise DeviceError(f"no OpenCL platform has a device: {advice}")
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def is_started() -> bool:
    """OpenCL has no way to ask whether another library has."""
    api()  # It raises if pyopencl is missing.
    return False


def descriptions() -> list[str]:
    return [
        f"{d.name.strip()} ({d.platform.name}), {d.global_mem_size / 2**30:.1f} GiB"
        + ", no float64" * (not d.double_fp_config)
        + ", no float32 subnormals" * (not d.single_fp_config & api().device_fp_config.DENORM)
        for d in _devices()
    ]


class OpenCLQueue(Queue):
    def __init__(self, device: Device) -> None:
        self.device, self.hardware = device, _devices()[device.device_id]
        with self.checked("start"):
            self.context = api().Context([self.hardware])
            self.commands = api().CommandQueue(self.context)
        self._events: collections.deque[Any] = collections.deque()
        self._keeping = forking.Lock()

    @contextlib.contextmanager
    def checked(self, action: str) -> Iterator[None]:
        """A driver may put off allocating until the memory is used, so any call can run out."""
        cl = api()
        require_own_process(OPENCL)
        try:
            yield
        except cl.Error as problem:
            if problem.code in [getattr(cl.status_code, name) for name in _OUT_OF_MEMORY]:
                message = f"{self.device} has too little memory to {action}: {problem}"
                raise OutOfMemoryError(message) from None
            if "unknown target CPU" in str(problem):
                cause = f"the driver of {self.device} is older than this processor"
                raise DeviceError(f"{cause}: install {_POCL}") from problem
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
                options = {"dst_offset": offset, "is_blocking": False}
                self._keep(api().enqueue_copy(self.commands, memory, source.copy(), **options))

    def read(self, memory: Any, offset: int, target: Array) -> None:
        if target.nbytes:
            with self.checked("give a result"):
                api().enqueue_copy(self.commands, target, memory, src_offset=offset)
                self._keep()

    def copy(self, target: Any, source: Any, nbytes: int) -> None:
        if nbytes and target is not source:
            with self.checked("copy a tensor"):
                self._keep(api().enqueue_copy(self.commands, target, source, byte_count=nbytes))

    def submit(self) -> None:
        """Starts the kernels that have been queued."""
        with self.checked("run its kernels"):
            self._keep(api().enqueue_marker(self.commands))

    def sync(self) -> None:
        with self.checked("finish its work"):
            self.commands.finish()
            self._keep()

    def _keep(self, *events: Any) -> None:
        """Holds events until they are done, for a write's event holds its data. Waiting for one
        raises its error, if it had one."""
        self.commands.flush()
        with self._keeping:
            pending = self._events
            pending += events
            while pending and (
                len(pending) > _MOST_PENDING or pending[0].command_execution_status <= 0
            ):
                pending.popleft().wait()


open_queue = OpenCLQueue
