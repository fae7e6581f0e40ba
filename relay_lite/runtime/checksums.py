"""Checksums of large blocks of bytes, computed on all threads."""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import xxhash

from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.immutable import whole
from relay_lite.runtime.paging import page_out
from relay_lite.runtime.threads import get_num_threads, in_threads
from relay_lite.runtime.views import as_view

CHUNK_BYTES = 2**21
_BYTES_FOR_A_THREAD = 2 * CHUNK_BYTES
_READ_BYTES = 2**17  # They are still in the core's cache when they are hashed.
_KNOWN: dict[int, str] = {}
"""By the `id` of each living tensor that has been read."""


def for_each_chunk(work: Callable[[int], Any], nbytes: int) -> list[Any]:
    """`work` takes the offset of a chunk."""
    return in_threads(work, range(0, nbytes, CHUNK_BYTES), threads_for(nbytes))


def threads_for(nbytes: int) -> int:
    return min(get_num_threads(), nbytes // _BYTES_FOR_A_THREAD)


def of_chunk(data: Array | bytes) -> str:
    """XXH3 of 128 bits. It detects damage as fast as memory can be read, but not tampering."""
    return xxhash.xxh3_128_hexdigest(data if isinstance(data, bytes) else data.data)


def combined(checksums: Iterable[str]) -> str:
    return of_chunk("".join(checksums).encode())


def checksum(data: Array) -> str:
    """Of a flat array of bytes. If that is mapped, reading it leaves no page in memory."""
    return combined(*of_chunks([data]))


def of_file(path: str | os.PathLike[str]) -> str:
    """It is read and not mapped, since it may shrink meanwhile."""
    with open(path, "rb", buffering=0) as file:

        def read(start: int) -> str:
            digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(_READ_BYTES))
            for offset in range(start, min(start + CHUNK_BYTES, size), _READ_BYTES):
                digest.update(buffer[: os.preadv(file.fileno(), [buffer], offset)])
            return digest.hexdigest()

        return combined(for_each_chunk(read, size := os.fstat(file.fileno()).st_size))


def of_chunks(spans: Sequence[Array]) -> list[list[str]]:
    def read(chunk: Array) -> str:
        found = of_chunk(chunk)
        page_out(chunk)
        return found

    chunks = [[x[n : n + CHUNK_BYTES] for n in range(0, x.size, CHUNK_BYTES)] for x in spans]
    threads = threads_for(sum(span.size for span in spans))
    found = iter(in_threads(read, [chunk for own in chunks for chunk in own], threads))
    return [[next(found) for _ in own] for own in chunks]


def of_tensors(constants: Sequence[Array]) -> list[str]:
    """The checksum of the span that each immutable array is a view of. It is computed once."""
    tensors = list(map(whole, constants))
    new = {id(tensor): tensor for tensor in tensors if id(tensor) not in _KNOWN}
    for key, found in zip(new, of_chunks([as_view(x)[0] for x in new.values()]), strict=True):
        _KNOWN[key] = combined(found)
        weakref.finalize(new[key], _KNOWN.pop, key, None).atexit = False
    return [_KNOWN[id(tensor)] for tensor in tensors]
