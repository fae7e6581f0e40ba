"""A program at each stage of compilation, as text."""

import difflib
import re
from collections.abc import Iterator

from relay_lite.errors import UnknownNameError, suggestion
from relay_lite.ir.module import IRModule
from relay_lite.runtime.target import Target
from relay_lite.transform import InferType, PassContext, Sequential
from relay_lite.transform.pipeline import OPTIMIZE

_LOWERED = ("loops", "llvm", "asm")
STAGES = ("typed", *dict.fromkeys(step.info.name for step in OPTIMIZE.passes), "fused", *_LOWERED)


def _after_each_pass(mod: IRModule) -> Iterator[tuple[str, IRModule]]:
    yield "typed", (mod := InferType()(mod))
    for step in OPTIMIZE.passes:
        yield step.info.name, (mod := Sequential([step])(mod))


def stage_text(mod: IRModule, stage: str, target: str = "llvm") -> str:
    """A pass that runs twice is shown after its first run."""
    if stage not in STAGES:
        hint = suggestion(stage, STAGES) or f"; there are {', '.join(STAGES)}"
        raise UnknownNameError(f"there is no stage {stage!r}{hint}")
    if stage in _LOWERED:
        return _lowered_text(OPTIMIZE(mod), stage, Target(target))
    if stage == "fused":
        return str(OPTIMIZE(mod))
    return next(str(result) for name, result in _after_each_pass(mod) if name == stage)


def _lowered_text(fused: IRModule, stage: str, target: Target) -> str:
    from relay_lite.graph_exec.backends.cpu import jit, processor, program
    from relay_lite.graph_exec.loops.printer import kernel_text
    from relay_lite.graph_exec.plan.placement import plan_schedule
    from relay_lite.graph_exec.plan.schedule import schedule_steps

    cpu = processor.processor_for(target)
    plan = plan_schedule(schedule_steps(fused["main"]), cpu.machine)
    if stage == "loops":
        kernels = dict.fromkeys(launch.kernel for launch in plan.launches)
        return "\n\n".join(kernel_text(kernel, f"k{n}") for n, kernel in enumerate(kernels))
    module = jit.optimized_module(program.program_source(plan), cpu)
    return str(module if stage == "llvm" else jit.target_machine(cpu).emit_assembly(module)).strip()


def differences(mod: IRModule) -> Iterator[str]:
    """What each pass of the pipeline changed, in the lines of a diff."""
    stages = _after_each_pass(mod)
    before = str(next(stages)[1]).split("\n")
    for step, (name, result) in zip(OPTIMIZE.passes, stages, strict=True):
        after = str(result).split("\n")
        changes = list(_changed_lines(before, after))
        unchanged = ": no change" if PassContext.current()._enables(step.info) else ": not run"
        yield f"=== {name}{'' if changes else unchanged}"
        yield from changes
        before = after


def _changed_lines(before: list[str], after: list[str]) -> Iterator[str]:
    # One new node renumbers all that follow, which is no change worth showing.
    a, b = (
        [re.sub(r"(?<=%)\d+|(?<=\]\[)\d+", "", line) for line in side] for side in (before, after)
    )
    for group in difflib.SequenceMatcher(None, a, b).get_grouped_opcodes(1):
        yield f"@@ line {group[0][3] + 1}"
        for tag, i, j, k, n in group:
            if tag != "equal":
                yield from (f"-{line}" for line in before[i:j])
            yield from (f"{' ' if tag == 'equal' else '+'}{line}" for line in after[k:n])
