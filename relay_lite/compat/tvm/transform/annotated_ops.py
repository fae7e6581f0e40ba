"""Relay's first way to turn device annotations into copies, which goes edge by edge."""

from relay_lite.errors import TypeCheckError
from relay_lite.ir.analysis import ATOMS
from relay_lite.ir.expr import Call, Expr, Function, If, Let, TupleGetItem, typed
from relay_lite.ir.span import located
from relay_lite.ops.annotation import DeviceCopy, OnDevice
from relay_lite.runtime import devices
from relay_lite.runtime.devices import Device
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.placement import outside_kernels
from relay_lite.transform.rewrite import rebuilt


def RewriteAnnotatedOps(fallback_device: object) -> Pass:
    """Puts a call on the device that it is annotated for, or else on the fallback.

    Each edge between two devices gets a copy of its own, and no annotation is left.
    """
    fallback = devices.device(fallback_device)
    return pure_pass("RewriteAnnotatedOps", 1, lambda function, _: _rewritten(function, fallback))


def _devices(order: list[Expr]) -> dict[Expr, Device]:
    annotations: dict[Expr, Device] = {}
    for node in order:
        if isinstance(node, Call) and isinstance(node.attrs, OnDevice):
            wanted = annotations[node] = node.attrs.virtual_device
            if (other := annotations.setdefault(node.args[0], wanted)) != wanted:
                problem = f"a node is annotated for both {other} and {wanted}"
                raise TypeCheckError(located(problem, node.span))
    for node in order:
        if isinstance(node, TupleGetItem) and node.tuple_value in annotations:
            annotations.setdefault(node, annotations[node.tuple_value])
    return annotations


def _rewritten(function: Function, fallback: Device) -> Function:
    order = outside_kernels(function)
    annotations, built = _devices(order), dict[Expr, Expr]()

    def operand(user: Expr, child: Expr) -> Expr:
        value, target = built.get(child, child), annotations.get(user, fallback)
        source = annotations.get(child, target if isinstance(child, ATOMS) else fallback)
        is_binder = isinstance(user, Let) and child is user.var
        if source == target or is_binder or (isinstance(user, Call) and child is user.op):
            return value
        return typed(DeviceCopy(source, target)(value), child.checked_type)

    for node in order:
        match node:
            case Call(OnDevice(), [x]):
                built[node] = built[x]
            case Call() | Let() | If() | TupleGetItem() if not is_copy(node):
                built[node] = rebuilt(node, [operand(node, child) for child in node.children()])
            case _:
                built[node] = rebuilt(node, [built[child] for child in node.children()])
    return rebuilt(function, [*function.params, built[function.body]])


def is_copy(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, DeviceCopy)
