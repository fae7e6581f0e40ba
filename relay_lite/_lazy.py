"""Names and modules that load on first use. The package's `__init__` says where each one lives.

This is how a documented path such as `relay.transform.FuseOps` stays put while its code lives in a
higher layer, and how `import relay_lite` stays quick.
"""

import importlib
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from relay_lite.errors import no_attribute

_MODULES: dict[str, str] = {}
"""For each public path that has no file of its own, the module that it stands for."""
_NAMES: dict[str, dict[str, str]] = {}
"""For each module that borrows names, the home of each of them."""


def publish(modules: Mapping[str, str], names: Mapping[str, Mapping[str, str]]) -> None:
    """Fills both tables. Paths are relative to the package, and names are separated by spaces."""
    _MODULES.update({_absolute(path): _absolute(home) for path, home in modules.items()})
    for borrower, homes in names.items():
        _NAMES[_absolute(borrower)] = {
            name: _absolute(home) for home, listed in homes.items() for name in listed.split()
        }
    sys.meta_path.insert(0, _Redirect())


def _absolute(path: str) -> str:
    return f"{__package__}.{path}".rstrip(".")


def borrowed(module: str) -> list[str]:
    """The names that a module has from the tables: its borrowed ones, and its submodules'."""
    inner = (path.rpartition(".") for path in _MODULES)
    return [*_NAMES.get(module, ()), *(name for outer, _, name in inner if outer == module)]


def loader(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that borrows names."""

    def load(name: str) -> Any:
        namespace = vars(sys.modules[module])
        if home := _NAMES.get(module, {}).get(name):
            namespace[name] = getattr(importlib.import_module(home), name)
        elif home := _MODULES.get(f"{module}.{name}"):
            namespace[name] = importlib.import_module(home)
        else:
            raise no_attribute(module, name, namespace.get("__all__", ()))
        return namespace[name]

    return load


class _Redirect:
    """Makes an `import` of a public path, or of a path below it, give the real module.

    It is a finder and a loader, without the base classes, whose module takes long to import.
    """

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> Any:
        for public, home in _MODULES.items():
            if public != home and f"{fullname}.".startswith(f"{public}."):
                loader: Any = self
                return ModuleSpec(fullname, loader, origin=home + fullname.removeprefix(public))
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual one will do."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.origin)
