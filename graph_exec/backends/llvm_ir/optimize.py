"""LLVM's optimiser and code generators.

Worker processes run this file by itself, so it imports nothing of the package, nor numpy.
"""

import enum
import functools
import pickle
import queue
import sys
import threading
from typing import Any, NamedTuple

import llvmlite.binding as llvm

_LIGHT_PASSES = "sroa", "instruction_combine", "simplify_cfg", "sroa"


class Effort(enum.IntEnum):
    """Each value is also the level of the code generator."""

    NONE = 0
    """For code that has no loop. It is generated fifty times as fast as with `FULL`."""
    LIGHT = 1
    """For kernels. The emitter has already unrolled, merged and hoisted, and the schedules have
    chosen the vectors, so a few passes stand in for LLVM's whole pipeline."""
    FULL = 2


class Options(NamedTuple):
    """How LLVM's text becomes machine code."""

    triple: str
    processor: str
    features: str = ""
    attributes: str = ""
    """Those of the attribute group #0, which every function has."""
    effort: int = Effort.FULL
    unrolls: bool = False


@functools.cache
def code_generator(triple: str, processor: str, features: str = "", level: int = 2) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        processor, features, opt=level, reloc="pic", codemodel="small"
    )


def generator_of(options: Options) -> Any:
    return code_generator(options.triple, options.processor, options.features, options.effort)


def optimized(source: str, options: Options, context: Any = None) -> Any:
    """Raises `RuntimeError` if the text is not valid."""
    generator = generator_of(options)
    header = f'target triple = "{generator.triple}"\ntarget datalayout = "{generator.target_data}"'
    text = f"{header}\n{source}\nattributes #0 = {{ nounwind {options.attributes} }}"
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.verify()
    if options.effort == Effort.NONE:
        return module
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = options.unrolls
    builder = llvm.create_pass_builder(generator, tuning)
    if options.effort == Effort.LIGHT:
        manager = llvm.create_new_module_pass_manager()
        for name in _LIGHT_PASSES:
            getattr(manager, f"add_{name}_pass")()
    else:
        manager = builder.getModulePassManager()
    manager.run(module, builder)
    # llvmlite never frees a pass manager, which keeps 60 kB or more: another base class hides this.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
    return module


def object_code(source: str, options: Options) -> bytes:
    return bytes(generator_of(options).emit_object(optimized(source, options)))


def _serve() -> None:
    """Answers each pickled source and options on the standard input with its object code."""
    requests = queue.SimpleQueue[Any]()

    def read() -> None:  # On a thread, so that neither end ever waits for the other to read.
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            requests.put(None)

    threading.Thread(target=read, daemon=True).start()
    for source, options in iter(requests.get, None):
        pickle.dump(object_code(source, Options(*options)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
