"""A long short-term memory (Hochreiter and Schmidhuber, 1997) with a forget gate, unrolled."""

from relay_lite.compat.tvm.workloads import layers
from relay_lite.compat.tvm.workloads.init import Workload, create_workload
from relay_lite.errors import ArgumentError
from relay_lite.ir.builders import ScopeBuilder, var
from relay_lite.ir.expr import Expr, Function, Tuple, TupleGetItem, Var
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.ops import sigmoid, split, tanh, zeros

__all__ = ["get_net", "get_workload", "lstm_cell"]


def lstm_cell(
    num_hidden: int, batch_size: int = 1, dtype: str = "float32", name: str = ""
) -> Function:
    """One step: from the input, `(h, c)`, and a weight and a bias each for the input and for `h`,
    to `(h, (h, c))`."""
    vectors = TensorType((batch_size, num_hidden), dtype)
    x, states = Var("inputs", vectors), Var("states", TupleType([vectors, vectors]))
    weights = _weights(name, num_hidden, dtype)
    from_input = layers.dense_add_bias(x, weights[0], weights[1])
    from_state = layers.dense_add_bias(TupleGetItem(states, 0), weights[2], weights[3])
    gates = split(from_input + from_state, 4, axis=1)
    c = sigmoid(gates[1]) * TupleGetItem(states, 1) + sigmoid(gates[0]) * tanh(gates[2])
    h = sigmoid(gates[3]) * tanh(c)
    return Function([x, states, *weights], Tuple([h, Tuple([h, c])]))


def get_net(
    iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32"
) -> Function:
    """From `data`, which every step reads, to the last output. Each step has its own weights."""
    if iterations < 1:
        raise ArgumentError(f"iterations must be at least 1, not {iterations}")
    scope, shape = ScopeBuilder(), (batch_size, num_hidden)
    data, start = var("data", shape=shape, dtype=dtype), scope.let("zeros", zeros(shape, dtype))
    states: Expr = Tuple([start, start])
    params = [data]
    for step in range(iterations):
        params += (weights := _weights(f"_{step}", num_hidden, dtype))
        cell = lstm_cell(num_hidden, batch_size, dtype)
        result = scope.let(f"step_{step}", cell(data, states, *weights))
        states = TupleGetItem(result, 1)
    scope.ret(TupleGetItem(result, 0))
    return Function(params, scope.get())


def get_workload(
    iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32"
) -> Workload:
    return create_workload(get_net(iterations, num_hidden, batch_size, dtype))


def _weights(suffix: str, size: int, dtype: str) -> list[Var]:
    return [
        var(f"{source}{suffix}_{role}", shape=shape, dtype=dtype)
        for source in ("i2h", "h2h")
        for role, shape in (("weight", (4 * size, size)), ("bias", (4 * size,)))
    ]
