"""The outside of a saved executable: a header, stretches of bytes, and a manifest of them."""

import concurrent.futures
import contextlib
import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from relay_lite.errors import FileFormatError
from relay_lite.graph_exec.backends.cpu.memory import allocate
from relay_lite.graph_exec.plan.arena import ALIGNMENT
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.files import EXECUTABLE_MAGIC, lookalike, reading
from relay_lite.runtime.paging import page_out

VERSION = 1
_HEADER = struct.Struct("<8sIIQQ")
"""The magic, the version, and the manifest's CRC-32, offset and length."""
_CHUNK_BYTES = 2**25
_MOST_THREADS = 4


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._length = file, 0
        self._checksums: list[int] = []
        self._places: dict[int, tuple[object, list[int]]] = {}
        file.write(bytes(_HEADER.size))

    def stretch(self, data: bytes | Array) -> list[int]:
        """Its offset and its length. One object is written once."""
        if id(data) not in self._places:
            flat = data if isinstance(data, bytes) else np.ascontiguousarray(data).reshape(-1)
            view = np.frombuffer(flat, np.uint8)
            self._write(np.zeros(-(_HEADER.size + self._length) % ALIGNMENT, np.uint8))
            self._places[id(data)] = data, [_HEADER.size + self._length, view.size]
            self._write(view)
            if isinstance(data, np.ndarray):
                page_out(data)
        return self._places[id(data)][1]

    def tensor(self, array: Array) -> dict[str, Any]:
        return {"dtype": array.dtype.name, "shape": array.shape, "bytes": self.stretch(array)}

    def _write(self, view: Array) -> None:
        while view.size:
            if not (filled := self._length % _CHUNK_BYTES):
                self._checksums.append(0)
            piece, view = np.split(view, [_CHUNK_BYTES - filled])
            self._checksums[-1] = zlib.crc32(piece.data, self._checksums[-1])
            self._length += self._file.write(piece.data)

    def finish(self, manifest: Mapping[str, Any]) -> None:
        whole = {**manifest, "chunk_bytes": _CHUNK_BYTES, "checksums": self._checksums}
        self._file.write(text := json.dumps(whole, separators=(",", ":")).encode())
        place = _HEADER.size + self._length, len(text)
        self._file.seek(0)
        self._file.write(_HEADER.pack(EXECUTABLE_MAGIC, VERSION, zlib.crc32(text), *place))


class Reader:
    """Its manifest has been checked. Its stretches are to be trusted only after `checking`."""

    def __init__(self, data: Array, name: str) -> None:
        self._data, self._name = data, name
        start = data[:100].tobytes()
        if not start.startswith(EXECUTABLE_MAGIC):
            reason = f"it is {what}" if (what := lookalike(start)) else "it does not start as one"
            raise FileFormatError(f"{name} is not a saved executable: {reason}")
        if len(start) < _HEADER.size:
            raise FileFormatError(f"{name} is cut short, within its header")
        _, version, checksum, self._end, length = _HEADER.unpack_from(start)
        if version != VERSION:
            problem = f"{name} has format version {version}, and this release reads {VERSION}"
            raise FileFormatError(f"{problem}; it is from a later one, or is damaged")
        if (size := self._end + length) != data.size:
            problem = "is cut short" if size > data.size else "is damaged"
            raise FileFormatError(f"{name} {problem}: it has {data.size:,} bytes, not {size:,}")
        if zlib.crc32(text := data[self._end :].tobytes()) != checksum:
            raise FileFormatError(f"{name} is damaged: its manifest fails its checksum")
        self.manifest: dict[str, Any] = json.loads(text)

    @staticmethod
    def of_file(path: str | os.PathLike[str]) -> "Reader":
        with reading(path) as file:
            size = os.fstat(file.fileno()).st_size
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        return Reader(np.ndarray(size, np.uint8, pages), str(path))

    @staticmethod
    def of_bytes(data: bytes | bytearray) -> "Reader":
        (block := allocate(len(data), "an executable"))[:] = np.frombuffer(data, np.uint8)
        assert block.base is not None
        block.flags.writeable = block.base.flags.writeable = False
        return Reader(block, "the data")

    def stretch(self, place: list[int]) -> Array:
        return self._data[place[0] : place[0] + place[1]]

    def tensor(self, record: Mapping[str, Any]) -> Array:
        elements: Array = self.stretch(record["bytes"]).view(record["dtype"])
        return elements.reshape(record["shape"])

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Other threads check a large file while the block runs."""
        body, step = self._data[_HEADER.size : self._end], self.manifest["chunk_bytes"]
        chunks = [body[start : start + step].data for start in range(0, body.size, step)]
        with concurrent.futures.ThreadPoolExecutor(_MOST_THREADS) as pool:
            found = (pool.map if len(chunks) > 1 else map)(zlib.crc32, chunks)
            yield
            for number, pair in enumerate(zip(found, self.manifest["checksums"], strict=True)):
                if pair[0] != pair[1]:
                    place = f"the bytes from {_HEADER.size + number * step:,}"
                    raise FileFormatError(f"{self._name} is damaged: {place} fail their checksum")
