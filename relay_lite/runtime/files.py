"""Reading and writing a user's file, and telling what it is when it is not what was wanted."""

import collections
import contextlib
import enum
import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from relay_lite import errors

EXECUTABLE_MAGIC = b"\x89RLX\r\n\x1a\n"
START_BYTES = 4096
"""How much of a file `lookalike` should see, since a program may start with a long comment."""


class Format(enum.StrEnum):
    """What a file can be. Each value finishes the sentence "it is ..."."""

    EMPTY = "empty"
    LFS = "a Git LFS pointer; fetch the file itself with `git lfs pull`"
    HTML = "an HTML or XML page, as from a bad download"
    ZIP = "a zip archive, such as a .npz or a PyTorch checkpoint"
    GZIP = "compressed with gzip"
    NPY = "a .npy file, which has one tensor and no name"
    SAFETENSORS = "a safetensors file, which has only weights; use relay.load_weights"
    PARAMS = "a parameter file; use relay.load_param_dict"
    PICKLE = "a Python pickle, such as an old PyTorch checkpoint"
    EXECUTABLE = "a saved executable; use relay.load"
    ELF = "native code, as from export_c or from TVM; compile its model again"
    ONNX = "an ONNX model; use relay.frontend.from_onnx, or name it .onnx for the command line"
    ORT = "in ONNX Runtime's own ORT format; use the .onnx file that it was made from"
    TFLITE = "a TensorFlow Lite model"
    GGUF = "a GGUF model"
    PROGRAM = "a program in the text format; use relay.parse, or name it .rly for the command line"
    MODULE = "a module saved as JSON; use relay.load_json, or name it .json for the command line"
    JSON = "JSON"
    TEXT = "text"


_STARTS = {
    Format.EMPTY: rb"\s*\Z",
    Format.ORT: rb"....ORTM",
    Format.TFLITE: rb"....TFL3",
    Format.GGUF: rb"GGUF",
    Format.SAFETENSORS: rb"....\0\0\0\0\s*\{",
    Format.LFS: rb"version https://git-lfs",
    Format.HTML: rb"\s*<(?i:!doctype|html|\?xml)",
    Format.ZIP: rb"PK\x03\x04",
    Format.GZIP: rb"\x1f\x8b",
    Format.NPY: rb"\x93NUMPY",
    Format.PARAMS: rb"\xb7\x9c\x04\x05",
    Format.PICKLE: rb"\x80[\x02-\x05]",
    Format.EXECUTABLE: re.escape(EXECUTABLE_MAGIC),
    Format.ELF: rb"\x7fELF",
    # The IR's version is the first field, and the tag of another follows.
    Format.ONNX: rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
    Format.PROGRAM: rb"(\s|//[^\r\n]*|/\*.*?\*/)*+(#\[\s*version|def\s+@|(let|free_var)\s+%"
    rb"|%\d+\s*=|fn\s*[(\[]|(extern\s+)?type\s+\w+\s*[{\[])",
    Format.MODULE: rb'\s*\{\s*"(root|nodes|attrs|b64ndarrays)"',
    Format.JSON: rb'\s*\{\s*"',
    Format.TEXT: rb"[\s -~][\s -~\x80-\xf4]*\Z",
}


def lookalike(start: bytes, *wanted: Format) -> Format | None:
    """What a file is, by its first bytes, if that is known and is none of the formats `wanted`."""
    start = start.removeprefix(b"\xef\xbb\xbf")
    found = (what for what, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL))
    return None if (what := next(found, None)) in wanted else what


def require_distinct_names(names: Iterable[str], path: str) -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise errors.FileFormatError(f"{path} has {count} tensors called {name!r}")


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise errors.ArgumentError(f"expected a path, not a {type(path).__name__}")
    try:
        is_possible = b"\0" not in os.fsencode(path)
    except UnicodeError:
        is_possible = False
    if not is_possible:
        raise errors.ArgumentError(f"no file can be called {str(path)!r}")
    return Path(path)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with as_path(path).open("rb") as file:
            yield file
    except errors.RelayError:
        raise
    except IsADirectoryError:
        cause = "it is a folder" if os.fspath(path) else "the name is empty"
        raise errors.MissingFileError(f"{path}: no such file; {cause}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise errors.MissingFileError(f"{path}: no such file") from None
    except OSError as problem:
        raise errors.FileFormatError(f"cannot read {path}: {problem.strerror or problem}") from None


def read_file(path: str | os.PathLike[str]) -> bytes:
    with reading(path) as file:
        return file.read()


@contextlib.contextmanager
def replacing(
    path: str | os.PathLike[str], mode: int = 0o666, is_durable: bool = True
) -> Iterator[BinaryIO]:
    """The one way to write a file: it takes the place of `path` only once it is whole.

    A file that was there keeps its permissions, and a new one gets `mode`, less the umask. One
    that `is_durable` is on the disk before it is renamed, so that a power cut cannot empty it.
    """
    try:
        old = None
        with contextlib.suppress(FileNotFoundError):
            old = as_path(path).stat()
        kind = stat.S_IFMT(old.st_mode) if old else stat.S_IFREG
        if kind in (stat.S_IFCHR, stat.S_IFIFO):
            import shutil
            import tempfile

            # A pipe or /dev/null has no contents to lose, but a writer may need to seek.
            with tempfile.TemporaryFile() as file, open(path, "wb") as stream:
                yield file
                file.seek(0)
                shutil.copyfileobj(file, stream)
        elif kind != stat.S_IFREG or os.fspath(path).endswith(os.sep):
            raise errors.FileWriteError(f"cannot write {path}: it is not a plain file")
        else:
            with _renamed(Path(os.path.realpath(path)), old, mode) as file:
                yield file
                file.flush()
                if is_durable:
                    os.fsync(file.fileno())
    except errors.RelayError:
        raise
    except OSError as problem:
        raise errors.FileWriteError(f"cannot write {path}: {problem.strerror or problem}") from None


@contextlib.contextmanager
def _renamed(final: Path, old: os.stat_result | None, mode: int) -> Iterator[BinaryIO]:
    # A rename asks only the folder, and so would replace a file that its owner has protected.
    if old and not os.access(final, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    unfinished = final.parent / f".{final.name[:40]}.{os.urandom(6).hex()}.tmp"
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL  # A writer may map it.
    try:
        with open(os.open(unfinished, flags, 0o600 if old else mode), "wb") as file:
            if old:
                _copy_permissions(final, old, unfinished)
            yield file
        unfinished.replace(final)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()


def _copy_permissions(source: Path, old: os.stat_result, target: Path) -> None:
    """Nobody may read the new contents who could not read the old."""
    import shutil  # With its compressors, it would take a twentieth of a warm start.

    for owners in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):  # Only root can give a file away.
            os.chown(target, *owners)
    with contextlib.suppress(OSError):  # Some file systems have no permissions to set.
        shutil.copystat(source, target)  # It copies an access control list too.
        os.utime(target)
    if target.stat().st_gid != old.st_gid:
        target.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
