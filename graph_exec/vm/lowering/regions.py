"""Closing a region: its operators become one function, which goes through the pipeline."""

from collections.abc import Sequence

from relay_lite.errors import TypeCheckError
from relay_lite.graph_exec.executable.guards import Guards, symbols_of
from relay_lite.graph_exec.kernels.lower import operator_calls
from relay_lite.graph_exec.vm.bytecode import Region
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Expr, Function, Tuple, Var, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.transform.manager import Pass, is_primitive
from relay_lite.transform.placement import outside_kernels
from relay_lite.transform.rewrite import completed


def closed_region(
    outputs: Sequence[Expr],
    guards: Guards,
    pipeline: Pass,
    inputs: Sequence[Var] = (),
    symbols: tuple[str, ...] = (),
) -> tuple[Region, Function | None]:
    """The region that computes these tensors, and the fused function from its inputs to a tuple of
    them. There is no function if there are no outputs, or if the guards cannot hold.

    The region takes the `inputs` and `symbols` given, and after them any others that it mentions.
    """
    order = list(nodes(body := Tuple(outputs)))[:-1]
    inputs = list(dict.fromkeys([*inputs, *(node for node in order if isinstance(node, Var))]))
    symbols += tuple(sorted(guards.symbols.union(*map(symbols_of, order)).difference(symbols)))
    # Empty parameters bind the symbols, which makes it a program that passes can be run on.
    witnesses = [Var(name, TensorType([name, 0], "bool")) for name in symbols]
    types, fused = list(map(tensor_type, outputs)), None
    try:
        if outputs:
            result = TupleType(types)
            main = completed(Function([*witnesses, *inputs], body, result))
            whole = pipeline(IRModule({"main": main}))["main"]
            fused = Function(whole.params[len(symbols) :], whole.body)
    except TypeCheckError:
        # A pass took one condition for granted, and found that another then fails.
        if not guards.conditions:
            raise
        guards.refuse_all()
    return Region(symbols, guards, inputs, types, _kernels(fused) if fused else []), fused


def _kernels(fused: Function) -> list[str]:
    found = (call.op for call in outside_kernels(fused) if isinstance(call, Call))
    kernels = (op for op in found if isinstance(op, Function) and is_primitive(op))
    return [" ".join(call.attrs.op.name for call in operator_calls(kernel)) for kernel in kernels]
