"""Telling this compiler from any other, since code is valid only for the one that made it."""

import functools
import hashlib
from pathlib import Path

from relay_lite import _start

_COMPILER_PACKAGES = "graph_exec", "ir", "ops", "runtime"


@functools.cache
def release_digest() -> str | None:
    """A digest of the compiler's source, since a version number would not tell two edits apart.
    It is None if the source is not there, or may not be what this process has loaded."""
    root, digest = Path(_start.__file__).parent, hashlib.sha256()
    paths = [root / "__init__.py", root / "errors.py"]  # The first has the release's number.
    for package in _COMPILER_PACKAGES:
        if not (modules := [*(root / package).rglob("*.py")]):
            return None
        paths += sorted([*modules, *(root / package).rglob("*.ll")])
    for path in paths:
        digest.update(path.read_bytes())
        if path.stat().st_ctime > _start.IMPORTED_AT:
            return None
    return digest.hexdigest()
