"""Telling this compiler from any other, since code is valid only for the one that made it."""

import functools
import os

import xxhash

from relay_lite import _start

_IRRELEVANT = {"__pycache__", "compat", "pictures", "script", "testing"}
"""The folders that nothing which is cached or saved depends on."""


@functools.cache
def release_digest() -> str | None:
    """A digest of the package's source, since a version number would not tell two edits apart.
    It is None if the source is not there, or may not be what this process has loaded."""
    if not (_start.__file__.endswith(".py") and os.path.isfile(_start.__file__)):
        return None
    digest, folders = xxhash.xxh3_128(), [os.path.dirname(_start.__file__)]
    try:
        for folder in folders:  # It grows.
            for name in sorted(os.listdir(folder)):
                if name.endswith((".py", ".ll", ".cl", ".rly")):
                    # Every start reads these, and Python's own files take twice as long to open.
                    file = os.open(f"{folder}/{name}", os.O_RDONLY)
                    try:
                        status = os.fstat(file)
                        digest.update(os.read(file, status.st_size))
                    finally:
                        os.close(file)
                    if status.st_ctime > _start.IMPORTED_AT:
                        return None
                elif name.isidentifier() and name not in _IRRELEVANT:
                    folders += [f"{folder}/{name}"] * os.path.isdir(f"{folder}/{name}")
    except OSError:
        return None
    return digest.hexdigest()
