"""Reading and writing a user's file, and telling what it is when it is not what was wanted."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from relay_lite.errors import ArgumentError, FileFormatError, FileWriteError, MissingFileError

EXECUTABLE_MAGIC = b"\x89RLX\r\n\x1a\n"
_LOOKALIKES = {
    rb"\s*\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    rb"\s*<(?i:!doctype|html|\?xml)": "an HTML or XML page, as from a bad download",
    rb"PK\x03\x04": "a zip archive, such as a .npz or a PyTorch checkpoint",
    rb"\x1f\x8b": "compressed with gzip",
    rb"\s*#\[version": "a program in the text format; use relay.parse",
    rb"\xb7\x9c\x04\x05": "a parameter file; use relay.load_param_dict",
    re.escape(EXECUTABLE_MAGIC): "a saved executable; use relay.load",
    rb"\x7fELF": "native code, as from export_c or from TVM; compile its model again",
}


def lookalike(start: bytes) -> str | None:
    """What a file is, if its first bytes are those of something that is often given by mistake."""
    start = start.removeprefix(b"\xef\xbb\xbf")
    return next((what for pattern, what in _LOOKALIKES.items() if re.match(pattern, start)), None)


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not a {type(path).__name__}")
    return Path(path)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with as_path(path).open("rb") as file:
            yield file
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise MissingFileError(f"{path}: no such file") from None
    except OSError as problem:
        raise FileFormatError(f"cannot read {path}: {problem.strerror}") from None


def read_file(path: str | os.PathLike[str]) -> bytes:
    with reading(path) as file:
        return file.read()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only once it is whole and on the disk."""
    final = as_path(path).resolve()
    if final.exists() and not final.is_file():
        raise FileWriteError(f"cannot write {path}: it is not a plain file")
    unfinished = final.with_name(f".{final.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with unfinished.open("xb") as file:
            if final.exists():
                unfinished.chmod(final.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(final)
    except OSError as problem:
        raise FileWriteError(f"cannot write {path}: {problem.strerror or problem}") from None
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()
