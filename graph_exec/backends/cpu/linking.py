"""From object code to addresses in this process. LLVM is imported only if that needs it."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from relay_lite.graph_exec.backends import cache
from relay_lite.graph_exec.backends.cpu.elf_loader import ElfImage
from relay_lite.graph_exec.backends.cpu.processor import Processor, baseline, host

if TYPE_CHECKING:
    from relay_lite.graph_exec.backends.cpu.workers import Job

_LIBRARY_NUMBERS = itertools.count()
_LIBRARIES_FOR_A_LINKER = 16

SUPPORT: dict[tuple[str, str], bytes] = {}
"""The code that every program needs, by name and triple. Loading a saved one adds to it."""


def source_file(name: str, beside: str = __file__) -> str:
    with open(os.path.join(os.path.dirname(beside), name), encoding="utf-8") as file:
        return file.read()


class SupportCode:
    """Code that programs need beside their own. It runs on any processor of an architecture."""

    def __init__(self, name: str, source: Callable[[Processor], str]) -> None:
        self._name, self._source = name, source
        self._jobs: dict[str, Job] = {}

    def expect(self) -> None:
        """Has another core compile it for this machine, unless it is at hand. Then the cache is
        empty, so that core will have more to do."""
        self._find_or_start(host().triple, needs_worker=True)

    def code(self, triple: str) -> bytes:
        if job := self._find_or_start(triple, needs_worker=False):
            SUPPORT[self._name, triple] = code = job.result()
            cache.put(self._key(triple), code)
        return SUPPORT[self._name, triple]

    def _find_or_start(self, triple: str, needs_worker: bool) -> "Job | None":
        if (self._name, triple) in SUPPORT:
            return None
        if found := cache.lookup(self._key(triple)):
            SUPPORT[self._name, triple] = found
            return None
        if triple not in self._jobs:
            from relay_lite.graph_exec.backends.cpu.workers import Job
            from relay_lite.graph_exec.backends.llvm_ir.optimize import Effort

            processor = baseline(triple)
            self._jobs[triple] = Job(self._source(processor), processor, Effort.FULL, needs_worker)
        return self._jobs[triple]

    def _key(self, triple: str) -> str:
        return f"support {self._name} {triple}"


class LinkedCode:
    """Object code, loaded and linked to libc and libm for as long as this object lives."""

    def __init__(
        self,
        objects: Iterable[bytes],
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
    ) -> None:
        self._image: ElfImage | OrcImage
        if host().is_x86 and "linux" in host().triple:
            self._image = ElfImage(objects, imports or {})
        else:
            self._image = OrcImage(objects, exports, imports or {})

    def address(self, name: str) -> int:
        return self._image.address(name)


class OrcImage:
    """Objects that LLVM's own linker has loaded. It knows every system's formats."""

    def __init__(
        self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]
    ) -> None:
        import llvmlite.binding as llvm

        number = next(_LIBRARY_NUMBERS)
        self._linker = _linker(number // _LIBRARIES_FOR_A_LINKER)
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(self._linker, f"library{number}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 kB for each library that it has had, until the last of them goes."""
    import llvmlite.binding as llvm

    from relay_lite.graph_exec.backends.cpu import jit

    return llvm.create_lljit_compiler(jit.target_machine(host()))
