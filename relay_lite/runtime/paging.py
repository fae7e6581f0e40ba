"""Constants that the system may page out.

A compiled program holds its weights packed, while its module still holds them as they came. So a
large model's are mapped from a file that has no name, and that nothing else can change.
"""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterable

import numpy as np

from relay_lite.runtime.borrowing import release
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.immutable import Owner, whole

_KEPT_BYTES = 2**24  # So that small models use no file, and so no file descriptor.
_LEAST_PAGED = 2**16


class _Pages(mmap.mmap, Owner):
    """Dropping its pages loses nothing."""


def pageable(arrays: Iterable[Array]) -> list[Array]:
    """The same arrays, with large ones moved to a mapped file one by one, if the disk allows."""
    found: list[Array] = []
    offsets: dict[int, int] = {}
    total, file = 0, None
    with contextlib.ExitStack() as files:
        for position, array in enumerate(arrays):
            found.append(array)
            total += array.nbytes
            if total > _KEPT_BYTES and array.nbytes >= _LEAST_PAGED:
                with contextlib.suppress(OSError):
                    file = file or files.enter_context(tempfile.TemporaryFile(buffering=0))
                    start = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
                    if file.write(np.ascontiguousarray(array).data) == array.nbytes:
                        offsets[position] = start
                        found[position] = np.broadcast_to(np.empty((), array.dtype), array.shape)
        if file and offsets:
            pages = _Pages(file.fileno(), 0, access=mmap.ACCESS_READ)
            for position, start in offsets.items():
                like = found[position]
                found[position] = np.ndarray(like.shape, like.dtype, pages, start)
    return found


def is_mapped(array: Array) -> bool:
    return isinstance(whole(array).base, _Pages)


def page_out(array: Array) -> None:
    """Gives up the memory of a view of what `pageable` gave, until it is next read."""
    release(array)
    if isinstance(pages := (outer := whole(array)).base, _Pages):
        start = outer.ctypes.data - np.frombuffer(pages, np.uint8).ctypes.data
        pages.madvise(mmap.MADV_DONTNEED, start, outer.nbytes)
