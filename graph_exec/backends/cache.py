"""What has been compiled, on disk, so that no process compiles what an earlier one has.

An *entry* is a file of plain data, named by the digest of all that decides it, the compiler's own
source included. Its large arrays lie in *blocks*: files of bare bytes, which are mapped, and which
several entries may refer to. Each file appears by a rename, and is checked whenever it is opened,
so a reader gets just what was written or else compiles again.

Entries hold native code, so neither one nor its folder is used if someone else could write it.
"""

import contextlib
import functools
import itertools
import json
import os
import stat
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import llvmlite
import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends import eviction
from relay_lite.graph_exec.backends.cpu.memory import address_of, allocate
from relay_lite.graph_exec.backends.release import release_digest
from relay_lite.graph_exec.plain_data import decoded, encoded
from relay_lite.graph_exec.plan.arena import aligned
from relay_lite.runtime import checksums, paging
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.files import replacing
from relay_lite.runtime.immutable import standalone
from relay_lite.runtime.threads import in_threads
from relay_lite.runtime.views import as_view

_Compiled = TypeVar("_Compiled")

LEAST_BLOCK_BYTES = 2**22
"""Fewer bytes are not worth a file and a mapping of their own."""
_DEFAULT_MEGABYTES = "8000"
_CHECKSUM_BYTES = 32
_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_MAPPED = weakref.WeakValueDictionary[tuple[str, str, int], paging.Pages]()
"""By name, checksum and inode, so that entries which share a block share its mapping."""


def is_usable() -> bool:
    return _folder() is not None


def cached(key: str, build: Callable[[], _Compiled]) -> _Compiled:
    """`build()`, or what it gave for this key before. A folder that cannot be used costs time."""
    found: _Compiled | None = lookup(key)
    if found is None:
        put(key, found := build())
    return found


def lookup(key: str) -> Any:
    """What was put under this key, or None."""
    with contextlib.suppress(OSError), _reading(name := _name(key)) as file:
        start, data = file.read(_CHECKSUM_BYTES), allocate(_bytes_left(file), "a cache entry")
        if file.readinto(data.data) == data.size and start == _checksum(name, data):
            length = int(data[-8:].view(np.int64)[0])
            table = json.loads(data[-8 - length : -8].tobytes())
            blocks = [data, *itertools.starmap(_checked_block, table["blocks"])]

            @functools.cache
            def fetch(number: int) -> Array:
                block, offset, size = table["places"][number]
                return standalone(blocks[block][offset : offset + size])

            return decoded(table["value"], fetch)
    return None


def put(key: str, value: object) -> None:
    """Keeps plain data under a key, if it can. What lies in a block already is only referred to."""
    if not is_usable():
        return
    spans: dict[tuple[int, int], tuple[int, Array]] = {}

    def store(span: Array) -> int:
        return spans.setdefault((address_of(span), span.size), (len(spans), span))[0]

    table = {"value": encoded(value, store)}
    with contextlib.suppress(OSError):
        inline, found = _placed([span for _, span in spans.values()])
        text = json.dumps(table | found, separators=(",", ":")).encode()
        data = np.frombuffer(b"".join([inline, text, np.int64(len(text)).tobytes()]), np.uint8)
        with _writing(name := _name(key), _CHECKSUM_BYTES + data.size) as file:
            file.writelines([_checksum(name, data), data.data])


def _placed(spans: Sequence[Array]) -> tuple[bytes, dict[str, Any]]:
    """The bytes that the entry itself holds, as its block 0, and the tables that find each span."""
    labels: dict[tuple[str, str], int] = {}

    @functools.cache
    def is_there(name: str) -> bool:
        """A block that this process has mapped may have been evicted since."""
        return (folder := _folder()) is not None and (folder / name).exists()

    def block_number(span: Array) -> int:
        pages = paging.pages_of(span)
        label = pages.label if pages else None
        return labels.setdefault(label, len(labels) + 1) if label and is_there(label[0]) else 0

    places = [(n, paging.offset_of(x), x.size) if (n := block_number(x)) else None for x in spans]
    others = [number for number, place in enumerate(places) if place is None]
    starts, end, fill = _side_by_side([spans[number] for number in others])
    if end < LEAST_BLOCK_BYTES:
        fill(inline := np.zeros(end, np.uint8))
        own = 0
    else:
        block = _written_block(end, fill)
        inline, own = block[:0], block_number(block)
    for number, start in zip(others, starts, strict=True):
        places[number] = own, start, spans[number].size
    return inline.tobytes(), {"blocks": list(labels), "places": places}


def _side_by_side(spans: Sequence[Array]) -> tuple[list[int], int, Callable[[Array], None]]:
    """The start of each span in one block, the block's size, and what fills it."""
    *starts, end = itertools.accumulate((aligned(span.size) for span in spans), initial=0)

    def fill(block: Array) -> None:
        def copy(piece: tuple[Array, int]) -> None:
            source, start = piece
            (target := block[start : start + source.size])[:] = source
            paging.page_out(source)
            paging.page_out(target)

        pieces = [
            (span[n : n + checksums.CHUNK_BYTES], start + n)
            for span, start in zip(spans, starts, strict=True)
            for n in range(0, span.size, checksums.CHUNK_BYTES)
        ]
        in_threads(copy, pieces, checksums.threads_for(end))

    return starts, end, fill


def copied_to_a_block(arrays: Sequence[Array]) -> list[Array] | None:
    """Immutable copies that an entry can refer to, unless `new_block` has none for them."""
    views = list(map(as_view, arrays))
    starts, end, fill = _side_by_side([span for span, _ in views])
    if (block := new_block(end, fill)) is None:
        return None
    pairs = zip(views, starts, strict=True)
    return [view.of(standalone(block[n : n + span.size])) for (span, view), n in pairs]


def new_block(nbytes: int, fill: Callable[[Array], None]) -> Array | None:
    """A block of zeros that `fill` has written to, unless it is small or cannot be kept."""
    with contextlib.suppress(OSError):
        return _written_block(nbytes, fill) if nbytes >= LEAST_BLOCK_BYTES else None
    return None


def _checked_block(name: str, checksum: str) -> Array:
    with _reading(name) as file:
        identity, size = (name, checksum, os.fstat(file.fileno()).st_ino), _bytes_left(file)
        if (pages := _MAPPED.get(identity)) is None and size:
            pages = paging.read_only_pages(file.fileno())
    # Reading one that was cut short since this process mapped it would be a crash.
    if pages is not None and len(pages) == size:
        (chunks,) = checksums.of_chunks([pages.array])
        if checksums.combined(chunks) == checksum:
            pages.label, pages.checksums, _MAPPED[identity] = (name, checksum), chunks, pages
            return pages.array
    raise OSError("the block is damaged")


def damage_finder() -> Callable[[Array], bool]:
    """Tells whether an array lies in a part of a block that has changed since it was checked."""

    @functools.cache
    def has_changed(pages: paging.Pages, number: int) -> bool:
        chunk = pages.array[number * checksums.CHUNK_BYTES :][: checksums.CHUNK_BYTES]
        is_cut_short = pages.size() < len(pages)
        return is_cut_short or checksums.of_chunks([chunk]) != [[pages.checksums[number]]]

    def is_damaged(span: Array) -> bool:
        if (pages := paging.pages_of(span)) is None or pages.label is None:
            return False
        start, step = paging.offset_of(span), checksums.CHUNK_BYTES
        numbers = range(start // step, -(-(start + span.size) // step))
        return any(has_changed(pages, number) for number in numbers)

    return is_damaged


def _written_block(nbytes: int, fill: Callable[[Array], None]) -> Array:
    """Its name is new, so no writer replaces a block that another's entry refers to."""
    with _writing(name := os.urandom(16).hex(), nbytes) as file:
        fill(paging.new_pages(file.fileno(), nbytes).array)
        pages = paging.read_only_pages(file.fileno())
        (pages.checksums,) = checksums.of_chunks([pages.array])
        pages.label = name, checksums.combined(pages.checksums)
        _MAPPED[*pages.label, os.fstat(file.fileno()).st_ino] = pages
    return pages.array


def _name(key: str) -> str:
    key = f"{release_digest()} {sys.version} {llvmlite.__version__} {np.__version__} {key}"
    return checksums.of_chunk(key.encode(errors="surrogatepass"))


def _checksum(name: str, data: Array) -> bytes:
    return checksums.combined([name, checksums.of_chunk(data)]).encode()


def _bytes_left(file: BinaryIO) -> int:
    return max(os.fstat(file.fileno()).st_size - file.tell(), 0)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[Any]:
    if (folder := _folder()) is None:
        raise OSError("there is no cache")
    # It does not wait for a writer if the name is a pipe's.
    with open(folder / name, "rb", opener=lambda p, f: os.open(p, f | os.O_NONBLOCK)) as file:
        if not _is_private(status := os.fstat(file.fileno()), _OTHERS):
            raise OSError("others can write it")
        eviction.note_use(folder / name, status.st_size)
        yield file


@contextlib.contextmanager
def _writing(name: str, nbytes: int) -> Iterator[BinaryIO]:
    """Only the user can read the file, since it may hold a model's weights."""
    if (folder := _folder()) is None or not eviction.make_room(folder, nbytes, _limit()):
        raise OSError("there is no room")
    (folder / name).unlink(missing_ok=True)  # Or the new file would keep a bad one's permissions.
    with replacing(folder / name, 0o600, is_durable=False) as file:
        yield file


def _folder() -> Path | None:
    """Makes the folder of entries. Eviction deletes files, so it lies within the chosen one."""
    if not (_limit() and release_digest()):
        return None
    setting = os.environ.get("RELAY_LITE_CACHE_DIR")
    try:
        chosen = Path(setting or _users_folder()).expanduser()
    except RuntimeError:  # The user has no home.
        return None
    # Many systems give each user a group, and a umask that lets it write. That is harmless in the
    # user's own cache folder.
    barred = {
        chosen: _OTHERS if setting else stat.S_IWOTH,
        (own := chosen / "compiled-code"): _OTHERS,
    }
    try:
        for folder, writers in barred.items():
            if not folder.exists():
                folder.mkdir(0o700 if folder == own else 0o755, parents=True, exist_ok=True)
            if not _is_private(folder.stat(), writers):
                _report_once(folder)
                return None
    except OSError:
        return None
    return own


def _users_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("relay_lite")


def _is_private(status: os.stat_result, writers: int) -> bool:
    """Whoever can write an entry can run code as this user. Root can do that anyway."""
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & writers


@functools.cache
def _report_once(folder: Path) -> None:
    import logging

    logging.getLogger("relay_lite").warning(
        "relay_lite: compiled code is not cached, since %s is another user's or others can write"
        " it; use `chmod go-w`, or set RELAY_LITE_CACHE_DIR to a folder of your own",
        folder,
    )


def _limit() -> int:
    setting = os.environ.get("RELAY_LITE_CACHE_MB", "").strip() or _DEFAULT_MEGABYTES
    if not setting.isdecimal():
        raise ArgumentError(f"RELAY_LITE_CACHE_MB must be a whole number from 0, not {setting!r}")
    return int(setting) * 10**6
