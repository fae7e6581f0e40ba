"""From a fused function to a list of kernel calls and copies on flat storage."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import UnsupportedError
from relay_lite.ir import adt, expr
from relay_lite.ir.analysis import nodes
from relay_lite.ir.dims import Size, evaluate
from relay_lite.ir.expr import Call, Expr, Function, Op, Var, typed
from relay_lite.ir.span import located
from relay_lite.ir.types import FuncType, TensorType, TupleType, Type, leaves, subtypes
from relay_lite.ops.elementwise import Copy
from relay_lite.ops.movement import Reshaping
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.transform.placement import Placement, outside_kernels


@attrs.frozen(eq=False)
class Storage:
    """The bytes of one tensor on one device. A reshape is the same storage under another type."""

    nbytes: Size
    device: Device
    constant: Array | None = None

    @property
    def static_bytes(self) -> int:
        return evaluate(self.nbytes, {})


@attrs.frozen(eq=False)
class Step:
    function: Function
    arguments: Sequence[Storage]
    result: Storage


@attrs.frozen(eq=False)
class Transfer:
    source: Storage
    result: Storage


@attrs.frozen(eq=False)
class Schedule:
    steps: list[Step | Transfer]
    inputs: list[Storage]
    """The tensors of the parameters, with tuples flattened."""
    outputs: list[Storage]
    """The tensors of the result. Each is written by one step, and is no other input or output."""
    symbols: tuple[str, ...]
    """The named dimensions whose sizes each run is given."""

    @property
    def devices(self) -> list[Device]:
        storages = *self.inputs, *(step.result for step in self.steps), *self.outputs
        return sorted({storage.device for storage in storages})


def schedule_steps(function: Function, default: Device, symbols: tuple[str, ...] = ()) -> Schedule:
    """Orders the kernels of a fused `main`. Raises if the graph executor cannot run it."""
    order = outside_kernels(function)
    require_dataflow(order, is_static=not symbols)
    placement = Placement.of(function, default)
    steps: list[Step | Transfer] = []
    # A copy from an accelerator makes the host wait, so it is put off until something needs it.
    put_off: dict[Storage, Transfer] = {}

    def fresh(t: Type, device: Device) -> Task[Any]:
        if isinstance(t, TensorType):
            return Storage(t.exact_bytes, device)
        return (yield each(fresh(field, device) for field in t.children()))

    def ready(storage: Storage) -> Storage:
        if storage in put_off:
            steps.append(put_off.pop(storage))
        return storage

    @functools.cache
    def moved(storage: Storage, device: Device) -> Storage:
        if storage.device == device:
            return storage
        result = attrs.evolve(storage, device=device)
        if storage.constant is None:
            put_off[result] = Transfer(ready(storage), result)
        return ready(result) if storage.device.is_host else result

    values: dict[Expr, Any] = {}
    for node in order:
        match node:
            case Var():
                values[node] = run_task(fresh(node.checked_type, placement[node]))
            case expr.Constant():
                data = np.asarray(node.data)
                values[node] = Storage(data.nbytes, placement[node], data)
            case expr.Tuple():
                values[node] = [values[field] for field in node.fields]
            case expr.TupleGetItem():
                values[node] = values[node.tuple_value][node.index]
            case Call(op=Op()):
                values[node] = moved(values[node.args[0]], placement[node])
            case Call(op=Function() as kernel):
                arguments = [moved(values[arg], placement[node]) for arg in node.args]
                if is_view(node):
                    values[node] = arguments[0]
                else:
                    values[node] = Storage(expr.tensor_type(node).exact_bytes, placement[node])
                    steps.append(Step(kernel, list(map(ready, arguments)), values[node]))

    outputs = list(map(ready, leaves(values[function.body])))
    unclaimed = {step.result for step in steps}
    for position, t in enumerate(leaves(function.body.checked_type)):
        if (output := outputs[position]) not in unclaimed:
            steps.append(Step(_copy_kernel(t), [output], Storage(t.exact_bytes, output.device)))
            outputs[position] = steps[-1].result
        unclaimed.discard(outputs[position])
    inputs = list(leaves([values[param] for param in function.params]))
    return Schedule([step for step in steps if step.result.nbytes], inputs, outputs, symbols)


def is_view(call: Call) -> bool:
    """Whether a kernel only gives its operand another shape."""
    is_kernel = isinstance(call.op, Function) and bool(call.args)
    return is_kernel and all(map(_only_reshapes, nodes(call.op.children()[-1])))


def _only_reshapes(node: Expr) -> bool:
    return (
        isinstance(node.attrs, Reshaping) if isinstance(node, Call) else isinstance(node, Var | Op)
    )


def _copy_kernel(t: TensorType) -> Function:
    source = typed(Var("p0", t), t)
    return Function([source], typed(Copy()(source), t), t)


def _construct(node: Expr, is_static: bool) -> tuple[int, str] | None:
    """What keeps a node out of a static graph, after a rank: a cause is lower than its effects."""
    match node:
        case Call(op=expr.GlobalVar(name)):
            return 0, f"recursion (through @{name})"
        case expr.Let(var, Function() as value) if var in set(nodes(value)):
            return 0, f"recursion (through %{var.name_hint})"
        case expr.RefCreate() | expr.RefRead() | expr.RefWrite():
            return 1, "references"
        case adt.Match():
            return 2, "`match`"
        case adt.Constructor():
            return 2, f"data types (constructor {node.name_hint})"
        case expr.If():
            return 3, "`if`"
        case Op() if node.declaration.is_annotation:
            return None
        case Op():
            return 9, f"operator {node.name} outside a kernel (FuseOps must not be disabled)"
    for part in subtypes(node.checked_type):
        if not isinstance(part, TensorType | TupleType):
            what = "closures" if isinstance(part, FuncType) else "values that are not tensors"
            return 5, f"{what} ({part})"
        if isinstance(part, TensorType) and not (part.is_static if is_static else part.is_exact):
            return 4, f"dynamic shapes ({part})"
    return (7, "`let`") if isinstance(node, expr.Let) else None


def obstacle(order: Sequence[Expr], is_static: bool = True) -> tuple[str, Expr] | None:
    """What chiefly keeps these nodes from being one graph, and where it is."""
    problems = [(found, node) for node in order if (found := _construct(node, is_static))]
    (_, construct), node = min(problems, key=lambda p: p[0][0], default=((0, ""), None))
    return (construct, node) if node is not None else None


def require_dataflow(order: Sequence[Expr], is_static: bool = True) -> None:
    if found := obstacle(order, is_static):
        problem = f"the graph executor cannot run {found[0]}"
        advice = 'the VM can: relay.compile(mod), or relay.create_executor("vm")'
        raise UnsupportedError(located(f"{problem}; {advice}", found[1].span))
