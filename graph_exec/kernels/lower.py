"""From a fused function to one kernel."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import attrs

from relay_lite.graph_exec.kernels.registry import compose, schedule
from relay_lite.graph_exec.kernels.sweep import store_all
from relay_lite.graph_exec.kernels.tensors import (
    Indices,
    Sink,
    Stored,
    Tensor,
    as_indices,
    extents_of,
    permuting,
    reshaping,
)
from relay_lite.graph_exec.loops.builder import KernelBuilder
from relay_lite.graph_exec.loops.packing import Packing
from relay_lite.graph_exec.loops.program import Buffer, Kernel, Machine, Scope
from relay_lite.graph_exec.loops.values import Value, literal
from relay_lite.ir.analysis import nodes
from relay_lite.ir.dims import product
from relay_lite.ir.equality import label
from relay_lite.ir.expr import Call, Constant, Expr, Function, Tuple, tensor_type
from relay_lite.ops.declaration import Fusion
from relay_lite.ops.movement import Reshaping, Transpose


@attrs.frozen(eq=False)
class KernelSource:
    """All that decides a kernel."""

    function: Function
    constants: tuple[int, ...]
    """The positions of the arguments that are known at compile time."""
    machine: Machine
    symbols: tuple[str, ...] = ()
    """The named dimensions, in the order that a run gives their sizes."""

    @functools.cached_property
    def identity(self) -> str:
        """Equal for equal kernels, in any process."""
        return repr((kernel_structure(self.function), self.constants, self.machine, self.symbols))

    @property
    def is_built_in(self) -> bool:
        """Whether its operators and their lowerings are all this package's."""
        declarations = {type(call.attrs) for call in operator_calls(self.function)}
        lowerings = {form.dispatch(each) for each in declarations for form in (compose, schedule)}
        return all(part.__module__.startswith("relay_lite.") for part in declarations | lowerings)

    def lowered(self) -> Kernel:
        return _lowered(self.function, self.constants, KernelBuilder(self.machine, self.symbols))


def kernel_structure(function: Function) -> str:
    """Equal for functions that compute the same."""
    position = {node: index for index, node in enumerate(nodes(function))}
    parts = [
        (type(n).__name__, label(n), *(position[c] for c in n.children()))
        for n in position
        if n is not function
    ]
    types = map(tensor_type, function.params)
    return repr((parts, [(t.dtype, t.shape) for t in types]))


def operator_calls(function: Function) -> list[Call]:
    return [node for node in nodes(function.body) if isinstance(node, Call)]


def _lowered(function: Function, constants: Collection[int], k: KernelBuilder) -> Kernel:
    tensors: dict[Expr, Tensor] = {}
    for position, param in enumerate(function.params):
        t = tensor_type(param)
        buffer = Buffer(t.dtype, product(t.exact_shape), Scope.ARGUMENT, position)
        contents = Packing() if position in constants else None
        tensors[param] = Stored.at(k, buffer, extents_of(t), contents=contents)

    def operand(node: Expr) -> Any:
        if isinstance(node, Tuple):
            return [operand(field) for field in node.fields]
        if isinstance(node, Constant):
            value = literal(node.data.numpy().item(), node.data.dtype)
            return Tensor(k, (), value.dtype, lambda index: value)
        return tensors[node]

    calls = operator_calls(function)
    anchor = next((call for call in calls if call.attrs.fusion >= Fusion.REDUCTION), None)
    epilogue = _Epilogue(k, anchor, calls)
    for position, call in enumerate(calls):
        k.origin = position
        if call in epilogue.stages:
            tensors[call] = epilogue.stand_in(call)
        else:
            tensors[call] = compose(call.attrs, k, tensor_type(call), *map(operand, call.args))

    t = tensor_type(function.body)
    result = Stored.at(
        k, Buffer(t.dtype, product(t.exact_shape), Scope.RESULT), extents_of(t)
    ).sink()
    if anchor is None:
        store_all(k, result, tensors[function.body])
    else:
        out = epilogue.sink(tensors, function.body, result)
        schedule(anchor.attrs, k, out, *map(operand, anchor.args))
    return k.finish()


class _Epilogue:
    """Carries each element that an anchor produces through the operators that follow it.

    Those are elementwise, and so are read at the element's own index, except for the reshapes and
    transposes between them. Each of these starts a new stage, with the index moved forward.
    """

    def __init__(self, k: KernelBuilder, anchor: Call | None, calls: Sequence[Call]) -> None:
        self.k = k
        self.stages = [anchor] if anchor else []
        self.in_hand: dict[Expr, Value] = {}
        downstream: set[Expr] = set(self.stages)
        for call in calls:
            if downstream.intersection(call.args):
                downstream.add(call)
                if isinstance(call.attrs, Reshaping | Transpose):
                    self.stages.append(call)

    def stand_in(self, stage: Call) -> Tensor:
        t = tensor_type(stage)
        return Tensor(self.k, extents_of(t), t.dtype, lambda index: self.in_hand[stage])

    def sink(self, tensors: dict[Expr, Tensor], last: Expr, result: Sink) -> Sink:
        anchor, *moves = self.stages

        def write(index: Indices, value: Value) -> None:
            self.in_hand[anchor] = value
            for move in moves:
                source = tensors[move.args[0]]
                self.in_hand[move] = source[index]
                if isinstance(move.attrs, Transpose):
                    forward = permuting(move.attrs.order(len(index)))
                else:
                    forward = reshaping(source.shape, tensors[move].shape)
                index = as_indices(forward(index))
            result[index] = tensors[last][index]

        return Sink(tensors[anchor].shape, tensors[anchor].dtype, write)
