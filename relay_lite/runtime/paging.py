"""Constants that the system may page out.

A compiled program holds its weights packed, while its module still holds them as they came. So a
large model's are mapped from a file that is ours alone: one in the cache, or one with no name.
"""

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from relay_lite.runtime.borrowing import BorrowedPages
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.immutable import Alias, Owner, whole
from relay_lite.runtime.views import Span, View, as_view

_KEPT_BYTES = 2**24  # So that small models use no file, and so no file descriptor.
_LEAST_PAGED = 2**16


class Pages(mmap.mmap, Owner):
    """Dropping its pages loses nothing."""

    label: tuple[str, str] | None = None
    """The name and the checksum of a file in the cache."""
    checksums: Sequence[str] = ()
    """Those of that file's chunks, when it was last known to be whole."""

    @property
    def array(self) -> Array:
        return np.ndarray(len(self), np.uint8, self)


def read_only_pages(descriptor: int) -> Pages:
    return _large(Pages(descriptor, 0, access=mmap.ACCESS_READ))


def new_pages(descriptor: int, nbytes: int) -> Pages:
    """Maps an empty file to be filled. A full disk raises here, where later it would be a crash."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, nbytes)
    else:
        with open(descriptor, "wb", closefd=False) as file:
            file.writelines(bytes(min(2**20, nbytes - n)) for n in range(0, nbytes, 2**20))
    return _large(Pages(descriptor, nbytes))


def _large(pages: Pages) -> Pages:
    """Huge pages take fewer faults to fill, and kernels read them faster."""
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def pageable(arrays: Iterable[Array]) -> list[Array]:
    """The same arrays, with large ones moved to a mapped file one by one, if the disk allows.
    Views of one tensor stay so."""
    import tempfile

    found: list[Any] = []
    moved: dict[int, tuple[int, int, View]] = {}
    # An array that has been moved is let go, and another may then get its `id`.
    starts: dict[int, tuple[weakref.ref[Array], int | None]] = {}
    total, file = 0, None
    with contextlib.ExitStack() as files:
        for position, array in enumerate(arrays):
            found.append(array)
            if (outer := whole(array)).nbytes < _LEAST_PAGED or is_mapped(array):
                continue
            span, view = as_view(array)
            if id(outer) not in starts or starts[id(outer)][0]() is not outer:
                starts[id(outer)], total = (weakref.ref(outer), None), total + span.size
                with contextlib.suppress(OSError):
                    if total > _KEPT_BYTES:
                        file = file or files.enter_context(tempfile.TemporaryFile(buffering=0))
                        end = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
                        if file.write(span.data) == span.size:
                            starts[id(outer)] = weakref.ref(outer), end
            if (start := starts[id(outer)][1]) is not None:
                moved[position], found[position] = (start, span.size, view), None
        if file and moved:
            pages = read_only_pages(file.fileno())
            for position, (start, size, view) in moved.items():
                found[position] = view.of(np.ndarray(size, np.uint8, pages, start))
    return found


def _owner(array: Array) -> object:
    while isinstance(base := whole(array).base, Alias | Span):
        array = base.array
    return base


def pages_of(array: Array) -> Pages | None:
    return base if isinstance(base := _owner(array), Pages) else None


def offset_of(array: Array) -> int:
    """Where a mapped array starts in its file."""
    pages: Any = _owner(array)
    return int(byte_bounds(array)[0] - byte_bounds(np.frombuffer(pages, np.uint8))[0])


def is_mapped(array: Array) -> bool:
    return pages_of(array) is not None


def page_out(array: Array) -> None:
    """Gives up the memory of a mapped or borrowed array, until it is next read."""
    if array.size and isinstance(pages := _owner(array), Pages | BorrowedPages):
        (low, high), start = byte_bounds(array), offset_of(array)
        before = start % mmap.PAGESIZE
        pages.madvise(mmap.MADV_DONTNEED, start - before, high - low + before)
