"""The cache of whole models: a finished executable, found by its model's content and its settings.

A hit imports no importer, pass or kernel. Its packed weights are mapped from the cache's blocks, so
processes share them.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import attrs

from relay_lite.graph_exec.backends import cache
from relay_lite.graph_exec.backends.cpu.memory import page_out_library
from relay_lite.graph_exec.backends.cpu.processor import host
from relay_lite.graph_exec.backends.packed import into_the_cache
from relay_lite.graph_exec.executable.executable import Executable
from relay_lite.ir.module import IRModule
from relay_lite.runtime.devices import Device
from relay_lite.runtime.target import Target


@attrs.frozen
class ModelCompiler:
    """Calling it is `relay.compile` with these arguments."""

    device: Device | None = None
    target: list[str] | None = None
    exec_mode: str | None = None

    def __call__(self, mod: IRModule) -> Executable:
        from relay_lite import api

        found = api.compile(mod, device=self.device, target=self.target, exec_mode=self.exec_mode)
        page_out_library("libllvmlite.so")  # It is 55 MB, and a model is compiled only once.
        return found

    def entry(self, module: str) -> "ModelEntry | None":
        """The place in the cache for a module, given a key for all that decides that. There is
        none if the cache is off, or if something that no key covers could change the code."""
        if not cache.is_usable() or (passes := _pass_settings()) is None or _has_own_lowering():
            return None
        machine = host().identity, host().cache_bytes
        return ModelEntry(self, f"model {module} {self} {Target.current()!r} {passes} {machine}")


@attrs.frozen
class ModelEntry:
    """An executable, and *notes*: any plain data that its user needs in place of the module."""

    _compile: ModelCompiler
    _key: str

    def find(self, module: Callable[[Any], IRModule]) -> tuple[Executable | None, Any] | None:
        """Saving or exporting the executable needs its `module`, which is given the notes."""
        if (found := cache.lookup(self._key)) is None:
            return None
        compiled, notes = found
        if compiled is None:
            return None, notes
        source = attrs.evolve(compiled.source, read=functools.partial(module, notes))
        return Executable(attrs.evolve(compiled, source=source), self._compile.device), notes

    def build(self, mod: IRModule, notes: object) -> Executable:
        with into_the_cache():
            executable = self._compile(mod)
        source: Any = executable.compiled.source
        compiled = attrs.evolve(executable.compiled, source=attrs.evolve(source, read=None))
        cache.put(self._key, (compiled, notes))
        return executable

    def note(self, notes: object) -> None:
        """Records why there is no executable."""
        cache.put(self._key, (None, notes))


# A module that has not been imported cannot have been used, and importing these two takes long.


def _pass_settings() -> str | None:
    """None if the `PassContext` has a user's own objects, which expect the passes to run."""
    if (contexts := sys.modules.get("relay_lite.transform.context")) is None:
        return ""
    current = vars(contexts.PassContext.current())
    if current["instruments"] or current["config"]:
        return None
    return "" if current == vars(contexts.PassContext()) else repr(current)


def _has_own_lowering() -> bool:
    """Whether a user has registered a lowering for one of the built-in operators."""
    registry = sys.modules.get("relay_lite.graph_exec.kernels.registry")
    return any(
        declaration.__module__.startswith("relay_lite.ops.")
        and not lowering.__module__.startswith("relay_lite.graph_exec.")
        for form in ((registry.compose, registry.schedule) if registry else ())
        for declaration, lowering in list(form.registry.items())
    )
