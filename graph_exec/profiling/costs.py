"""The work that a kernel stands for, whatever its schedule really does."""

import math

from relay_lite.graph_exec.actions import Summary
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.program import Scope
from relay_lite.graph_exec.plan.placement import Sizes
from relay_lite.ir.dims import evaluate
from relay_lite.ir.expr import Call, Expr, tensor_type
from relay_lite.ops.contraction import BatchMatmul, MatrixProduct
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.declaration import Fusion
from relay_lite.ops.movement import StridedSlice, Take
from relay_lite.ops.pooling import AvgPool, MaxPool


def operations(kernel: Summary, sizes: Sizes) -> int:
    """A multiply-add counts as two, and any other operator as one for each element."""
    return sum(_operations(call, sizes) for call in operator_calls(kernel.function))


def _operations(call: Call, sizes: Sizes) -> int:
    def shape(tensor: Expr) -> list[int]:
        return [evaluate(size, sizes) for size in tensor_type(tensor).exact_shape]

    op, results = call.attrs, math.prod(shape(call))
    match op:
        case MatrixProduct() | BatchMatmul():
            return 2 * results * shape(call.args[0])[-2 if op.transpose_a else -1]
        case Convolution() if results:
            filters = shape(call)[op.result_layout.index("C")]
            return 2 * results * math.prod(shape(call.args[1])) // filters
        case MaxPool() | AvgPool():
            return results * math.prod(axis.size for axis in op.window())
    if op.fusion > Fusion.INJECTIVE:
        return math.prod(shape(call.args[0]))
    return 0 if op.fusion == Fusion.INJECTIVE else results


def traffic(kernel: Summary, sizes: Sizes) -> int:
    """The bytes of its result and its arguments, but of a table only what is picked from it."""
    function, calls, total = kernel.function, operator_calls(kernel.function), 0
    for buffer in kernel.buffers:
        nbytes = evaluate(buffer.nbytes, sizes) * (buffer.scope in (Scope.ARGUMENT, Scope.RESULT))
        if buffer.scope is Scope.ARGUMENT:
            users = [call for call in calls if function.params[buffer.position] in call.args]
            if users and all(isinstance(call.attrs, Take | StridedSlice) for call in users):
                picked = sum(tensor_type(call).exact_bytes for call in users)
                nbytes = min(nbytes, evaluate(picked, sizes))
        total += nbytes
    return total
