"""Memory that shows when it is misused: poisoned, and between pages that fault when touched."""

import ctypes
import mmap

import numpy as np

from relay_lite.runtime.dtypes import Array

POISONS = (0xFF, 0x55)
"""As floats, the first is NaN and the second is large."""
_GUARD = 16 * mmap.PAGESIZE
_NO_ACCESS = 0

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _protect(pages: Array, access: int) -> None:
    if pages.size and _LIBC.mprotect(pages.ctypes.data, pages.size, access):
        raise OSError(ctypes.get_errno(), "cannot protect a guard page")


def guarded(
    nbytes: int,
    poison: int,
    at_end: bool = True,
    contents: Array | None = None,
    read_only: bool = True,
) -> Array:
    """Bytes that end at a guard page, or start at one. They may have `contents`."""
    span = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, span + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    usable = whole[_GUARD : _GUARD + span]
    usable.fill(poison)
    start = _GUARD + (span - nbytes if at_end else 0)
    # An empty slice would point at the start of the whole, which is a guard too.
    block = whole[start : start + nbytes]
    if contents is not None:
        block.view(contents.dtype).reshape(contents.shape)[...] = contents
    if contents is not None and read_only:
        _protect(usable, mmap.PROT_READ)
    _protect(whole[:_GUARD], _NO_ACCESS)
    _protect(whole[_GUARD + span :], _NO_ACCESS)
    return block
