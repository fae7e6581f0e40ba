"""Telling this compiler from any other, since code is valid only for the one that made it."""

import functools
import hashlib
from pathlib import Path

from relay_lite import _start

_COMPILER_PACKAGES = "graph_exec", "ir", "ops", "runtime"


@functools.cache
def release_digest() -> str | None:
    """A release's number would not tell one edit of a checkout from the next. There is none if the
    source is not there, or may not be what this process has loaded."""
    digest = hashlib.sha256()
    for package in _COMPILER_PACKAGES:
        folder = Path(_start.__file__).parent / package
        if not (modules := [*folder.rglob("*.py")]):
            return None
        for path in sorted([*modules, *folder.rglob("*.ll")]):
            digest.update(path.read_bytes())
            if path.stat().st_ctime > _start.IMPORTED_AT:
                return None
    return digest.hexdigest()
