"""A folder for a script's temporary files."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

from relay_lite.errors import ArgumentError

__all__ = ["TempDirectory", "tempdir"]


class TempDirectory:
    """A new folder. It is removed along with this object, or when the process ends."""

    def __init__(
        self, custom_path: str | os.PathLike[str] | None = None, keep_for_debug: bool | None = None
    ) -> None:
        if custom_path is not None:
            try:
                os.mkdir(custom_path)  # Never one that exists, since it will be removed.
            except OSError as problem:
                raise ArgumentError(f"cannot make {custom_path}: {problem.strerror}") from None
        self.temp_dir = os.path.abspath(custom_path or tempfile.mkdtemp())
        self.path = Path(self.temp_dir)
        self._removal = weakref.finalize(self, _remove, self.path, os.getpid())
        if keep_for_debug:
            self._removal.detach()

    def relpath(self, name: str | os.PathLike[str]) -> str:
        """The whole path of a file in the folder."""
        return os.path.join(self.temp_dir, name)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._removal()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)


def tempdir(
    custom_path: str | os.PathLike[str] | None = None, keep_for_debug: bool | None = None
) -> TempDirectory:
    return TempDirectory(custom_path, keep_for_debug)
