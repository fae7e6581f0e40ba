"""Compiled code on disk, so that no process compiles what an earlier one has.

An entry is a file named by the digest of all that decides it, the compiler's own source included.
It starts with a checksum and appears by a rename, so a reader sees a whole entry or compiles again.
Each folder holds an equal share of the limit, and drops what has gone unused for longest.
Entries hold native code, so neither one nor its folder is used if someone else could write it.
"""

import contextlib
import functools
import hashlib
import json
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import llvmlite
import numpy as np
import platformdirs

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.release import release_digest
from relay_lite.graph_exec.plain_data import decoded, encoded
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.files import replacing

_Compiled = TypeVar("_Compiled")

_FOLDERS = 256
_DEFAULT_MEGABYTES = "512"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OTHERS = stat.S_IWGRP | stat.S_IWOTH


def cached(key: str, build: Callable[[], _Compiled]) -> _Compiled:
    """`build()`, or what it gave for this key before. A folder that cannot be used costs time."""
    if not ((limit := _limit()) and (release := release_digest())):
        return build()
    key = f"{release} {sys.version} {llvmlite.__version__} {np.__version__} {key}"
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    if not (folder := _private_folder(name[:2])):
        return build()
    path = folder / name[2:]
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno()), _OTHERS):
            if file.read(_CHECKSUM_BYTES) == _checksum(name, payload := file.read()):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return cast(_Compiled, _unpacked(payload))
    payload = _packed(compiled := build())
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)  # Or the new entry would keep a bad one's permissions.
        with replacing(path, 0o644, is_durable=False) as entry:
            entry.writelines([_checksum(name, payload), payload])
        _trim(folder, limit // _FOLDERS)
    return compiled


def _private_folder(name: str) -> Path | None:
    """Makes a folder of entries. Trimming deletes files, so it lies within one of our own."""
    setting = os.environ.get("RELAY_LITE_CACHE_DIR")
    try:
        chosen = Path(setting or platformdirs.user_cache_dir("relay_lite")).expanduser()
    except RuntimeError:  # The user has no home.
        return None
    # Many systems give each user a group, and a umask that lets it write. That is harmless in the
    # user's own cache folder, and inside one that the group cannot write.
    barred = {
        chosen: _OTHERS if setting else stat.S_IWOTH,
        (root := chosen / "compiled-code"): _OTHERS,
        root / name: stat.S_IWOTH,
    }
    try:
        for folder, writers in barred.items():
            if not folder.exists():
                folder.mkdir(0o700 if folder == root else 0o755, parents=True, exist_ok=True)
            if not _is_private(folder.stat(), writers):
                _report_once(folder)
                return None
    except OSError:
        return None
    return root / name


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


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _packed(compiled: object) -> bytes:
    """A line of JSON, and then the bytes that it refers to."""
    stored = bytearray()

    def store(data: bytes | Array) -> list[int]:
        start = len(stored)
        stored.extend(data if isinstance(data, bytes) else data.tobytes())
        return [start, len(stored)]

    table = json.dumps(encoded(compiled, store), separators=(",", ":"))
    return table.encode() + b"\n" + stored


def _unpacked(payload: bytes) -> object:
    table, _, stored = payload.partition(b"\n")
    return decoded(json.loads(table), lambda place: np.frombuffer(stored[slice(*place)], np.uint8))


def _trim(folder: Path, capacity: int) -> None:
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if status.st_size <= capacity:
            capacity -= status.st_size
        else:
            Path(path).unlink(missing_ok=True)
