"""Letting a result take over the memory of an operand that nothing reads afterwards.

A scatter changes a few elements of a large tensor. If it is the last to read that tensor, it can
make the changes where the tensor lies, and copy nothing. A lowering says which operand each result
may overwrite, and this pass grants that where no other step, and no caller, could tell.
"""

import attrs

from relay_lite.graph_exec.kernels.lower import possible_aliases
from relay_lite.graph_exec.plan.schedule import KernelStep, Schedule, Step


def with_aliases(schedule: Schedule) -> Schedule:
    # A view is the same storage as what it reshapes, so reading one counts as reading the other.
    last_reader = {operand: step for step in schedule.steps for operand in step.operands}
    # No step writes an input or a constant.
    temporaries = {part for step in schedule.steps for part in step.results} - {*schedule.outputs}

    def dies_in(step: Step, position: int) -> bool:
        operand = step.operands[position]
        is_last_use = last_reader[operand] is step and step.operands.count(operand) == 1
        return is_last_use and operand in temporaries

    def granted(step: Step) -> Step:
        wanted = possible_aliases(step.function) if isinstance(step, KernelStep) else {}
        aliases = {result: operand for result, operand in wanted.items() if dies_in(step, operand)}
        return attrs.evolve(step, aliases=aliases) if aliases else step

    return attrs.evolve(schedule, steps=list(map(granted, schedule.steps)))
