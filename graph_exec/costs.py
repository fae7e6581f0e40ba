"""The work that a kernel stands for, whatever its schedule really does."""

from collections.abc import Sequence

from relay_lite.graph_exec.executable.actions import Summary
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.plan.placement import Launch
from relay_lite.ir.dims import Size, smaller
from relay_lite.ir.expr import Call, tensor_type
from relay_lite.ops.declaration import Fusion


def summary_of(launch: Launch) -> Summary:
    calls = operator_calls(launch.step.function)
    # The anchors tell most, then arithmetic, and then what only moves elements.
    kinds = {call: call.attrs.fusion for call in calls}
    told = sorted(calls, key=lambda c: (kinds[c] < Fusion.REDUCTION, kinds[c] == Fusion.INJECTIVE))
    return Summary(
        " ".join(dict.fromkeys(call.attrs.op.name for call in told)),
        tuple(dict.fromkeys(str(call.span) for call in told if call.span)),
        sum(call.attrs.flops(*(x.checked_type for x in (call, *call.args))) for call in calls),
        _traffic(launch, calls),
    )


def _traffic(launch: Launch, calls: Sequence[Call]) -> Size:
    """The bytes of its result and its arguments, but of a table only what is picked from it."""
    params = launch.step.function.params
    total: Size = 0
    for buffer in launch.kernel.buffers:
        nbytes = buffer.nbytes if buffer.space in (MemorySpace.ARGUMENT, MemorySpace.RESULT) else 0
        if buffer.space is MemorySpace.ARGUMENT:
            users = [call for call in calls if params[buffer.position] in call.args]
            if users and all(call.attrs.reads_a_part for call in users):
                nbytes = smaller(nbytes, sum(tensor_type(call).exact_bytes for call in users))
        total += nbytes
    return total
