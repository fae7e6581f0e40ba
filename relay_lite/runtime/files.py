"""Reading a user's file, and telling what it is when it is not what was wanted."""

import os
import re
from pathlib import Path

from relay_lite.errors import ArgumentError, FileFormatError, MissingFileError

_LOOKALIKES = {
    rb"\s*\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    rb"\s*<(?i:!doctype|html|\?xml)": "an HTML or XML page, as from a bad download",
    rb"PK\x03\x04": "a zip archive, such as a .npz or a PyTorch checkpoint",
    rb"\x1f\x8b": "compressed with gzip",
    rb"\s*#\[version": "a program in the text format; use relay.parse",
    rb"\xb7\x9c\x04\x05": "a parameter file; use relay.load_param_dict",
}


def lookalike(start: bytes) -> str | None:
    """What a file is, if its first bytes are those of something that is often given by mistake."""
    start = start.removeprefix(b"\xef\xbb\xbf")
    return next((what for pattern, what in _LOOKALIKES.items() if re.match(pattern, start)), None)


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not a {type(path).__name__}")
    return Path(path)


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return as_path(path).read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise MissingFileError(f"{path}: no such file") from None
    except OSError as problem:
        raise FileFormatError(f"cannot read {path}: {problem.strerror}") from None
