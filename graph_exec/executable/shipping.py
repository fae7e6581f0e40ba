"""The ways in which a compiled program leaves the process."""

import os
from pathlib import Path
from typing import Any, Self

from relay_lite import _hooks
from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.executable import archive
from relay_lite.graph_exec.executable.archive import Contents
from relay_lite.runtime.devices import Device
from relay_lite.runtime.files import replacing


class Shippable:
    was_recompiled = False
    """Whether loading had to compile it again, for this processor or this release."""

    def _contents(self) -> Contents:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `relay.load` reads. It appears whole or not at all."""
        with replacing(path) as file:
            archive.write(file, self._contents())

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: object = None,
        addons: object = None,
        **kwargs: Any,
    ) -> None:
        """Relay's name for `save`. No compiler runs, so `fcompile` and its options are unused."""
        if addons:
            raise UnsupportedError("addons are not supported: the file is no shared library")
        Shippable.save(self, file_name)

    def export_c(
        self, path: str | os.PathLike[str], name: str | None = None, function: str = "main"
    ) -> Path:
        """Writes an object file (`.o`) or a shared library (`.so`) that runs `function` with no
        Python, and gives the path of its C header. Its symbols start with `name`, which is by
        default that of the file."""
        return _hooks.export(self._contents().source, path, name, function)

    def _pickled(self, devices: list[Device]) -> tuple[Any, ...]:
        contents = self._contents()
        return _hooks.unpickle, (archive.as_bytes(contents), contents.source.pyfuncs, devices)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled([])

    def __copy__(self) -> Self:
        """Like a function, it never changes."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()
