"""Reading and writing a user's file, and telling what it is when it is not what was wanted."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from relay_lite.errors import (
    ArgumentError,
    FileFormatError,
    FileWriteError,
    MissingFileError,
    RelayError,
)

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
    try:
        is_possible = b"\0" not in os.fsencode(path)
    except UnicodeError:
        is_possible = False
    if not is_possible:
        raise ArgumentError(f"no file can be called {str(path)!r}")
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
    final, mode = Path(os.path.realpath(as_path(path))), None
    unfinished = final.parent / f".{final.name[:40]}.{os.urandom(6).hex()}.tmp"
    try:
        with contextlib.suppress(FileNotFoundError):
            mode = final.stat().st_mode
        if os.fspath(path).endswith(os.sep) or (mode and not stat.S_ISREG(mode)):
            raise FileWriteError(f"cannot write {path}: it is not a plain file")
        with unfinished.open("xb") as file:
            if mode:
                unfinished.chmod(mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(final)
    except RelayError:
        raise
    except OSError as problem:
        raise FileWriteError(f"cannot write {path}: {problem.strerror or problem}") from None
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()
