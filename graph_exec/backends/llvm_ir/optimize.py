"""LLVM's optimiser and code generators."""

import functools
from typing import Any

import llvmlite.binding as llvm

from relay_lite.errors import InternalError


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def code_generator(triple: str, processor: str, features: str = "") -> Any:
    _initialize()
    return llvm.Target.from_triple(triple).create_target_machine(
        processor, features, opt=2, reloc="pic", codemodel="small"
    )


def optimized(
    source: str, generator: Any, attributes: str, unrolls: bool = False, context: Any = None
) -> Any:
    """Every function in `source` has the attribute group #0, which gets `attributes`."""
    header = f'target triple = "{generator.triple}"\ntarget datalayout = "{generator.target_data}"'
    try:
        text = f"{header}\n{source}\nattributes #0 = {{ nounwind {attributes} }}"
        module = llvm.parse_assembly(text, context or llvm.create_context())
        module.verify()
    except RuntimeError as problem:
        raise InternalError(f"generated invalid LLVM: {problem}") from None
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # The schedules have already chosen the vectors.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = unrolls
    passes = llvm.create_pass_builder(generator, tuning)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite never frees a pass manager, which keeps 60 kB or more: another base class hides this.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
    return module
