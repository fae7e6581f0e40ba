"""Constants that are views of a user's file, for as long as it takes to compile them.

Such an array passes for immutable, so that neither a module nor a pass copies it. But it would
change if the file did, so nothing that outlives the compile may keep one. The file stays mapped
until the last of its views is dropped.
"""

import mmap
from typing import BinaryIO

import numpy as np

from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.immutable import Owner, whole

_LEAST_BORROWED = 2**16


class BorrowedPages(mmap.mmap, Owner):
    """All of a user's file."""


class FileBytes:
    """Gives parts of an open file as arrays of bytes, which need not be aligned."""

    def __init__(self, file: BinaryIO, borrow: bool) -> None:
        """With `borrow`, large parts are views of the file if it can be mapped."""
        self._file, self._borrow = file, borrow
        self._pages: BorrowedPages | None = None

    def part(self, start: int, count: int) -> Array:
        if self._borrow and count >= _LEAST_BORROWED:
            try:
                if self._pages is None:
                    self._pages = BorrowedPages(self._file.fileno(), 0, access=mmap.ACCESS_READ)
                return np.ndarray(count, np.uint8, self._pages, start)
            except OSError:
                self._borrow = False
        self._file.seek(start)
        return np.frombuffer(self._file.read(count), np.uint8)


def is_borrowed(array: Array) -> bool:
    return isinstance(whole(array).base, BorrowedPages)
