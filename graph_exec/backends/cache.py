"""Compiled code on disk, so that no process compiles what an earlier one has.

An entry is a file named by the digest of all that decides it, the compiler's own source included.
It starts with a checksum and appears by a rename, so a reader sees a whole entry or compiles again.
Each folder holds an equal share of the limit, and drops what has gone unused for longest.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import llvmlite
import numpy as np
import platformdirs

from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.backends.release import release_digest

_Product = TypeVar("_Product")

_FOLDERS = 256
_DEFAULT_MEGABYTES = "512"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: str, build: Callable[[], _Product]) -> _Product:
    """`build()`, or what it gave for this key before. A folder that cannot be used costs time."""
    if not ((limit := _limit()) and (root := _root()) and (release := release_digest())):
        return build()
    key = f"{release} {sys.version} {llvmlite.__version__} {np.__version__} {key}"
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    path = root / name[:2] / name[2:]
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(name, payload := entry[_CHECKSUM_BYTES:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return cast(_Product, pickle.loads(payload))
    payload = pickle.dumps(product := build())
    with contextlib.suppress(OSError):
        _write(path, _checksum(name, payload) + payload)
        _trim(path.parent, limit // _FOLDERS)
    return product


def _root() -> Path | None:
    """A folder of our own within the chosen one, since trimming deletes files."""
    try:
        chosen = os.environ.get("RELAY_LITE_CACHE_DIR") or platformdirs.user_cache_dir("relay_lite")
        return Path(chosen).expanduser() / "compiled-code"
    except RuntimeError:  # The user has no home.
        return None


def _limit() -> int:
    setting = os.environ.get("RELAY_LITE_CACHE_MB", "").strip() or _DEFAULT_MEGABYTES
    if not setting.isdecimal():
        raise ArgumentError(f"RELAY_LITE_CACHE_MB must be a whole number from 0, not {setting!r}")
    return int(setting) * 10**6


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _write(path: Path, entry: bytes) -> None:
    path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    # If this fails part of the way, the file that it leaves is trimmed like any other.
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(entry)
    os.replace(file.name, path)


def _trim(folder: Path, room: int) -> None:
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if status.st_size <= room:
            room -= status.st_size
        else:
            Path(path).unlink(missing_ok=True)
