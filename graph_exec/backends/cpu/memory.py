"""Host memory for arenas, weights and results."""

import contextlib
import ctypes
import mmap

import numpy as np

from relay_lite.graph_exec.plan.arena import ALIGNMENT
from relay_lite.runtime.devices import Device, Queue
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.memory import new_bytes

ALIGNED_FROM = 4096
"""Smaller results gain less from alignment than it costs to arrange."""
MEMORY = ctypes.cast(8, ctypes.POINTER(ctypes.c_int64))
"""Any word of the process: that at an address is `MEMORY[(address >> 3) - 1]`."""
DATA_WORD = object().__sizeof__() // 8 - 1
"""numpy's ABI has an array's address just after the object's header."""
_MADVISE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)


def address_of(array: Array) -> int:
    """`array.ctypes.data`, twenty times as fast."""
    return int(MEMORY[(id(array) >> 3) + DATA_WORD])


def allocate(nbytes: int, purpose: str) -> Array:
    """Uninitialised bytes that start on a cache line. numpy asks for huge pages for large ones."""
    block = new_bytes(nbytes, purpose, spare=ALIGNMENT)
    start = -address_of(block) % ALIGNMENT
    return block[start : start + nbytes]


def give_back(part: Array) -> None:
    """Frees the whole pages within a part of an allocated block, which nothing will read again."""
    skipped = -address_of(part) % mmap.PAGESIZE
    if (nbytes := (part.size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
        _MADVISE(address_of(part) + skipped, nbytes, mmap.MADV_DONTNEED)


def page_out_library(name: str) -> None:
    """Drops a shared library's code from this process's memory, until it is next run."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as mappings:
        for span, permissions, *_, path in map(str.split, mappings):
            if permissions == "r-xp" and path.endswith(f"/{name}"):
                start, end = (int(address, 16) for address in span.split("-"))
                _MADVISE(start, end - start, mmap.MADV_DONTNEED)


def bytes_of(memory: Array, offset: int, nbytes: int) -> Array:
    """A part of a contiguous array of any shape and dtype."""
    return memory.reshape(-1).view(np.uint8)[offset : offset + nbytes]


class HostQueue(Queue):
    """A CPU context's memory is arrays, and its work is done at once."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def allocate(self, nbytes: int, purpose: str) -> Array:
        return allocate(nbytes, purpose)

    def write(self, memory: Array, offset: int, source: Array) -> None:
        bytes_of(memory, offset, source.nbytes)[:] = bytes_of(source, 0, source.nbytes)

    def read(self, memory: Array, offset: int, target: Array) -> None:
        self.write(target, 0, bytes_of(memory, offset, target.nbytes))

    def copy(self, target: Array, source: Array, nbytes: int) -> None:
        self.write(target, 0, bytes_of(source, 0, nbytes))

    def sync(self) -> None:
        pass
