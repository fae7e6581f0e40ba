"""Whole-buffer storage ids, by Relay's rule. They describe a graph; a run uses the arena."""

import bisect
from collections import Counter, defaultdict
from typing import Any

import attrs

from relay_lite.compat.tvm.transform.annotated_ops import is_copy
from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.plan.schedule import is_view
from relay_lite.ir.expr import Call, Constant, Expr, Function, Let, Op, Tuple, TupleGetItem, Var
from relay_lite.ir.types import TensorType, leaves
from relay_lite.ops.annotation import DeviceCopy
from relay_lite.ops.effects import Effect
from relay_lite.runtime.devices import Device
from relay_lite.transform.manager import is_primitive
from relay_lite.transform.placement import Placement, outside_kernels

_SIZE_RATIO = 16  # A buffer is reused only for a tensor within this factor of its size.


@attrs.define(eq=False)
class StoredTensor:
    """One tensor that a parameter, a constant, a kernel or a copy yields."""

    node: Expr
    type: TensorType
    device: Device
    viewed: "StoredTensor | None" = None
    """The entry that owns its bytes, if it is a view."""
    storage_id: int = -1

    @property
    def owner(self) -> "StoredTensor":
        return self.viewed or self


def plan_storage(
    function: Function, default: Device, has_views: bool
) -> dict[Expr, list[StoredTensor]]:
    """The entries of each node outside kernels, in order. Tuples, projections, `let`s and
    annotations only pass theirs on. With `has_views`, a reshape shares its operand's id."""
    entries = _entries(function, Placement.of(function, default), has_views)
    calls = [n for n, own in entries.items() if isinstance(n, Call) and _is_step(n, own)]
    reads: dict[Expr, list[StoredTensor]] = {
        call: [entry.owner for arg in call.args for entry in entries[arg]] for call in calls
    }
    uses = Counter(entry for read in reads.values() for entry in read)
    uses.update(entry.owner for entry in entries[function.body])

    sizes: list[int] = []
    released: dict[Device, list[int]] = defaultdict(list)  # By size, then by time.

    def obtain(entry: StoredTensor) -> int:
        free = released[entry.device] if isinstance(entry.node, Call) else []
        wanted = entry.type.nbytes
        larger = bisect.bisect_left(free, wanted, key=sizes.__getitem__)
        for position in (larger, larger - 1):
            if 0 <= position < len(free):
                if wanted // _SIZE_RATIO <= (size := sizes[free[position]]) <= wanted * _SIZE_RATIO:
                    sizes[free[position]] = max(size, wanted)
                    return free.pop(position)
        sizes.append(wanted)
        return len(sizes) - 1

    for node, own in entries.items():
        made = [entry for entry in own if entry.node is node]
        for entry in made:
            entry.storage_id = entry.viewed.storage_id if entry.viewed else obtain(entry)
        uses.subtract(reads.get(node, ()))
        for entry in dict.fromkeys([e.owner for e in made] + reads.get(node, [])):
            if not uses[entry] and isinstance(entry.node, Call):
                bisect.insort(released[entry.device], entry.storage_id, key=sizes.__getitem__)
    return entries


def _is_step(call: Call, own: list[StoredTensor]) -> bool:
    return isinstance(call.attrs, Effect) or any(entry.node is call for entry in own)


def _entries(
    function: Function, placement: Placement, has_views: bool
) -> dict[Expr, list[StoredTensor]]:
    order = outside_kernels(function)
    bound: dict[Expr, Expr] = {node.var: node.value for node in order if isinstance(node, Let)}
    entries: dict[Expr, list[StoredTensor]] = {}

    def of(node: Expr) -> list[StoredTensor]:
        while node in bound:
            node = bound[node]
        return entries[node]

    for node in order:
        match node:
            case Op():
                continue
            case Var() if node in bound:
                continue
            case Tuple(fields):
                entries[node] = [entry for field in fields for entry in of(field)]
            case TupleGetItem(whole, index):
                counts = [len(list(leaves(field))) for field in whole.checked_type.children()]
                entries[node] = of(whole)[sum(counts[:index]) : sum(counts[: index + 1])]
            case Let():
                entries[node] = of(node.body)
            case Call(op=Op()) if node.attrs.is_annotation and not is_copy(node):
                entries[node] = of(node.args[0])
            case Var() | Constant() | Call() if _is_plannable(node):
                is_shared = has_views and isinstance(node, Call) and is_view(node)
                viewed = of(node.children()[0])[0].owner if is_shared else None
                types: Any = leaves(node.checked_type)
                entries[node] = [StoredTensor(node, t, placement[node], viewed) for t in types]
            case _:
                raise ArgumentError(
                    f"only a fused function of static tensors has a memory plan, not {node!r}"
                )
    return entries | {var: of(var) for var in bound}


def _is_plannable(node: Expr) -> bool:
    if isinstance(node, Call) and not is_primitive(node.op):
        if not isinstance(node.attrs, DeviceCopy | Effect):
            return False
    return all(isinstance(t, TensorType) and t.is_static for t in leaves(node.checked_type))
