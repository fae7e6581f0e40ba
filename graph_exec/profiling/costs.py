"""The work that a kernel stands for, whatever its schedule really does."""

import math

from relay_lite.graph_exec.actions import Summary
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.loops.program import Scope
from relay_lite.ir.dims import evaluate
from relay_lite.ir.expr import Call, tensor_type
from relay_lite.ops.contraction import BatchMatmul, MatrixProduct
from relay_lite.ops.convolution import Convolution
from relay_lite.ops.declaration import Fusion
from relay_lite.ops.movement import StridedSlice, Take
from relay_lite.ops.pooling import AvgPool, MaxPool


def operations(kernel: Summary) -> int:
    """A multiply-add counts as two, and any other operator as one for each element."""
    return sum(map(_operations, operator_calls(kernel.function)))


def _operations(call: Call) -> int:
    op, result = call.attrs, tensor_type(call)
    if op.fusion <= Fusion.INJECTIVE:
        return 0 if op.fusion == Fusion.INJECTIVE else result.size
    shapes = [tensor_type(arg).concrete_shape for arg in call.args]
    match op:
        case MatrixProduct() | BatchMatmul():
            return 2 * result.size * shapes[0][-2 if op.transpose_a else -1]
        case Convolution():
            filters = result.concrete_shape[op.result_layout.index("C")]
            return 2 * result.size * math.prod(shapes[1]) // filters
        case MaxPool() | AvgPool():
            return result.size * math.prod(axis.size for axis in op.window())
    return math.prod(shapes[0])


def traffic(kernel: Summary) -> int:
    """The bytes of its result and its arguments, but of a table only what is picked from it."""
    function, total = kernel.function, 0
    calls = operator_calls(function)
    for buffer in kernel.buffers:
        nbytes = evaluate(buffer.nbytes, {}) * (buffer.scope in (Scope.ARGUMENT, Scope.RESULT))
        if buffer.scope is Scope.ARGUMENT:
            users = [call for call in calls if function.params[buffer.position] in call.args]
            if users and all(isinstance(call.attrs, Take | StridedSlice) for call in users):
                nbytes = min(nbytes, sum(tensor_type(call).nbytes for call in users))
        total += nbytes
    return total
