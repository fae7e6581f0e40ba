"""From LLVM's text to object code, and from object code to addresses in this process."""

import functools
import itertools
from collections.abc import Iterable
from importlib import resources
from typing import Any

import llvmlite.binding as llvm

from relay_lite.errors import InternalError
from relay_lite.graph_exec.backends.cpu.processor import Processor, host

_LIBRARY_NUMBERS = itertools.count()


def source_file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(processor: Processor) -> Any:
    _initialize()
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.feature_string, opt=2, reloc="pic", codemodel="small"
    )


def optimized_module(source: str, processor: Processor) -> Any:
    """Every function in `source` has the attribute group #0, which this defines."""
    machine = target_machine(processor)
    # Without the widths, LLVM would split 512-bit vectors on processors that prefer 256.
    attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
    header = f'target triple = "{processor.triple}"\ntarget datalayout = "{machine.target_data}"'
    try:
        text = f"{header}\n{source}\nattributes #0 = {{ {attributes} }}"
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as problem:
        raise InternalError(f"generated invalid LLVM: {problem}") from None
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # The schedules have already chosen the vectors and the unrolling.
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_interleaving = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def compile_object(source: str, processor: Processor) -> bytes:
    return bytes(target_machine(processor).emit_object(optimized_module(source, processor)))


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(target_machine(host()))


class Library:
    """Object code, loaded and linked to libc and libm for as long as this object lives."""

    def __init__(self, code: bytes, exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        self._linker = _linker()
        self._tracker = builder.link(self._linker, f"library{next(_LIBRARY_NUMBERS)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
