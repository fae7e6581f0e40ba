"""From LLVM's text to object code, and from object code to addresses in this process."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from importlib import resources
from typing import Any

import llvmlite.binding as llvm

from relay_lite.errors import InternalError, UnsupportedError
from relay_lite.graph_exec.backends.cache import cached
from relay_lite.graph_exec.backends.cpu.processor import Processor, baseline, host
from relay_lite.graph_exec.backends.llvm_ir import optimize
from relay_lite.runtime import forking
from relay_lite.runtime.floats import in_default_mode

_LIBRARY_NUMBERS = itertools.count()
_LIBRARIES_FOR_A_LINKER = 16

# A fork waits for any other thread to leave LLVM, or the child could never get in.
forking.wait_for(llvm.ffi.lib._lock._lock)


def source_file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def options_for(source: str, processor: Processor, is_light: bool = False) -> optimize.Options:
    if not processor.converts_float16 and re.search(r"^[^;\n]*\bhalf\b", source, re.MULTILINE):
        raise UnsupportedError("float16 needs a processor with F16C; the interpreter can run it")
    # Without the widths, LLVM would split 512-bit vectors on processors that prefer 256.
    widths = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
    features = processor.feature_string
    return optimize.Options(processor.triple, processor.name, features, widths, is_light)


def target_machine(processor: Processor) -> Any:
    return optimize.generator_of(options_for("", processor))


@in_default_mode
def optimized_module(
    source: str, processor: Processor, is_light: bool = False, context: Any = None
) -> Any:
    options = options_for(source, processor, is_light)
    try:
        return optimize.optimized(source, options, context)
    except RuntimeError as problem:
        raise InternalError(f"generated invalid LLVM: {problem}") from None


def object_code(source: str, processor: Processor) -> bytes:
    return cached(f"{processor.identity} {source}", lambda: compile_object(source, processor))


SUPPORT: dict[tuple[str, str], bytes] = {}
"""The code that every program needs, by name and triple. Loading a saved one adds to it."""


def support_code(name: str, source: Callable[[], str], triple: str) -> bytes:
    if (name, triple) not in SUPPORT:
        SUPPORT[name, triple] = object_code(source(), baseline(triple))
    return SUPPORT[name, triple]


@in_default_mode
def compile_object(source: str, processor: Processor, is_light: bool = False) -> bytes:
    module = optimized_module(source, processor, is_light)
    return bytes(target_machine(processor).emit_object(module))


def listing(source: str, processor: Processor, is_assembly: bool, is_light: bool = False) -> str:
    module = optimized_module(source, processor, is_light)
    return str(target_machine(processor).emit_assembly(module) if is_assembly else module)


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 kB for each library that it has had, until the last of them goes."""
    return llvm.create_lljit_compiler(target_machine(host()))


class LinkedCode:
    """Object code, loaded and linked to libc and libm for as long as this object lives."""

    def __init__(
        self,
        objects: Iterable[bytes],
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_LIBRARY_NUMBERS)
        self._linker = _linker(number // _LIBRARIES_FOR_A_LINKER)
        self._tracker = builder.link(self._linker, f"library{number}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
