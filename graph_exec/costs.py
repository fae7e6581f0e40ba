"""The work that a kernel stands for, whatever its schedule really does."""

from collections.abc import Sequence

from relay_lite.graph_exec.executable.actions import Summary
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.program import MemorySpace
from relay_lite.graph_exec.plan.placement import Launch
from relay_lite.ir.dims import Size, product, quotient, smaller
from relay_lite.ir.expr import Call, tensor_type
from relay_lite.ops.contraction import BatchMatmul, MatrixProduct
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.declaration import Fusion
from relay_lite.ops.movement import StridedSlice, Take
from relay_lite.ops.pooling import AvgPool, MaxPool


def summary_of(launch: Launch) -> Summary:
    calls = operator_calls(launch.step.function)
    # The anchors tell most, then arithmetic, and then what only moves elements.
    kinds = {call: call.attrs.fusion for call in calls}
    told = sorted(calls, key=lambda c: (kinds[c] < Fusion.REDUCTION, kinds[c] == Fusion.INJECTIVE))
    return Summary(
        " ".join(dict.fromkeys(str(call.op) for call in told)),
        tuple(dict.fromkeys(str(call.span) for call in told if call.span)),
        sum(map(_operations, calls)),
        _traffic(launch, calls),
    )


def _operations(call: Call) -> Size:
    """A multiply-add counts as two, and any other operator as one for each element."""
    op, shape = call.attrs, tensor_type(call).exact_shape
    results = product(shape)

    def operand(position: int) -> tuple[Size, ...]:
        return tensor_type(call.args[position]).exact_shape

    match op:
        case MatrixProduct() | BatchMatmul():
            return 2 * results * operand(0)[-2 if op.transpose_a else -1]
        case Convolution() if results != 0:
            return 2 * results * quotient(product(operand(1)), shape[op.result_layout.index("C")])
        case MaxPool() | AvgPool():
            return results * product(axis.size for axis in op.window())
    if op.fusion > Fusion.INJECTIVE:
        return product(operand(0))
    return 0 if op.fusion == Fusion.INJECTIVE else results


def _traffic(launch: Launch, calls: Sequence[Call]) -> Size:
    """The bytes of its result and its arguments, but of a table only what is picked from it."""
    params = launch.step.function.params
    total: Size = 0
    for buffer in launch.kernel.buffers:
        nbytes = buffer.nbytes if buffer.space in (MemorySpace.ARGUMENT, MemorySpace.RESULT) else 0
        if buffer.space is MemorySpace.ARGUMENT:
            users = [call for call in calls if params[buffer.position] in call.args]
            if users and all(isinstance(call.attrs, Take | StridedSlice) for call in users):
                nbytes = smaller(nbytes, sum(tensor_type(call).exact_bytes for call in users))
        total += nbytes
    return total
