"""Checksums of large blocks of bytes, computed on all threads."""

from collections.abc import Callable, Iterable
from typing import Any

import xxhash

from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.paging import page_out
from relay_lite.runtime.threads import get_num_threads, in_threads

CHUNK_BYTES = 2**21
_CHUNKS_FOR_A_THREAD = 2


def for_each_chunk(work: Callable[[int], Any], nbytes: int) -> list[Any]:
    """`work` takes the offset of a chunk."""
    starts = range(0, nbytes, CHUNK_BYTES)
    return in_threads(work, starts, min(get_num_threads(), len(starts) // _CHUNKS_FOR_A_THREAD))


def of_chunk(data: Array | bytes) -> str:
    """XXH3 of 128 bits. It detects damage as fast as memory can be read, but not tampering."""
    return xxhash.xxh3_128_hexdigest(data if isinstance(data, bytes) else data.data)


def combined(checksums: Iterable[str]) -> str:
    return of_chunk("".join(checksums).encode())


def checksum(data: Array) -> str:
    """Of a flat array of bytes. If that is mapped, reading it leaves no page in memory."""

    def read(start: int) -> str:
        found = of_chunk(chunk := data[start : start + CHUNK_BYTES])
        page_out(chunk)
        return found

    return combined(for_each_chunk(read, data.size))
