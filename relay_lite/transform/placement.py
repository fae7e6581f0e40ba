"""Deciding which device computes each node.

Device annotations and copies place some nodes. Their devices spread along the program's edges,
nearest first, so where two devices meet there is a copy and never a conflict. A constant is on
every device that uses it.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from relay_lite.ir import expr
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Let, Op, Tuple, Var
from relay_lite.ir.types import FuncType
from relay_lite.ops.annotation import DeviceCopy, OnDevice, StopFusion
from relay_lite.runtime.devices import Device
from relay_lite.transform.manager import is_primitive


def outside_kernels(function: Function) -> list[Expr]:
    """The function's nodes in order, without itself and without what is inside its kernels."""

    def children(node: Expr) -> Sequence[Expr]:
        return node.args if isinstance(node, Call) and is_primitive(node.op) else node.children()

    return list(nodes(function, children))[:-1]


def _has_no_place(node: Expr) -> bool:
    return isinstance(node, Constant | Op) or isinstance(node.checked_type, FuncType)


def _fields(node: Expr) -> list[Expr]:
    """The nodes that nested tuple literals hold. A literal has no device of its own."""
    parts = nodes(node, lambda n: n.fields if isinstance(n, Tuple) else ())
    return [part for part in parts if not isinstance(part, Tuple) and not _has_no_place(part)]


def _origin(node: Expr) -> Iterable[Expr]:
    """A node, and the nodes that it only passes on, back to those that compute it."""

    def passed_on(part: Expr) -> Sequence[Expr]:
        match part:
            case expr.TupleGetItem(whole) | Call(StopFusion(), [whole]):
                return _fields(whole)
        return ()

    return nodes(node, passed_on)


class Placement:
    """The device of every node of some functions."""

    def __init__(
        self,
        functions: Mapping[GlobalVar, Function],
        default: Device,
        annotations_spread: bool = False,
    ) -> None:
        """Unless all annotations spread, only those do that constrain their results."""
        self.default, self._annotations_spread = default, annotations_spread
        self.conflicts: list[tuple[Call, Device]] = []
        """Each annotation that contradicts an earlier one, with the earlier one's device."""
        self._callees: dict[Expr, Function] = dict(functions.items())
        self._device: dict[Expr, Device] = {}
        self._users: dict[Expr, list[Expr]] = defaultdict(list)
        order = [node for function in functions.values() for node in outside_kernels(function)]
        for node in order:
            if isinstance(node, Let) and isinstance(node.value, Function):
                self._callees[node.var] = node.value
            for child in node.children():
                self._users[child].append(node)
        self._spread(self._evidence(order), self._links(order))
        for node in reversed(order):
            self._settle(node)

    @staticmethod
    def of(function: Function, default: Device) -> "Placement":
        """The placement of a function whose copies are all in place."""
        return Placement({GlobalVar("main"): function}, default)

    def __getitem__(self, node: Expr) -> Device:
        return self._device.get(node, self.default)

    def wanted_by(self, user: Expr, operand: Expr) -> Device:
        match user:
            case Call(DeviceCopy(source, _)):
                return source
            case Call(OnDevice(device, _, True)):
                return device
            case Let() if operand is user.value:
                return self[user.var]
            case Call(op=callee) if operand in user.args and (known := self._callee(callee)):
                return self[known.params[user.args.index(operand)]]
        return self[user]

    def _callee(self, op: Expr) -> Function | None:
        return op if isinstance(op, Function) and not is_primitive(op) else self._callees.get(op)

    def _evidence(self, order: Sequence[Expr]) -> list[Expr]:
        """Places the nodes that annotations and copies name, and gives those that spread."""
        sources, copies = [], []
        for node in order:
            if isinstance(node, Call) and isinstance(annotation := node.attrs, OnDevice):
                placed = self._annotate(node) if annotation.constrain_body else []
                if annotation.constrain_result or not self._annotations_spread:
                    self._device[node] = annotation.virtual_device
                    placed.append(node)
                sources += placed if self._annotations_spread or annotation.constrain_result else []
            elif isinstance(node, Call) and isinstance(node.attrs, DeviceCopy):
                self._device[node] = node.attrs.dst_virtual_device
                sources.append(node)
                copies.append(node)
        for copy in copies:
            for part in _fields(copy.args[0]):
                if part not in self._device:
                    self._device[part] = copy.attrs.src_virtual_device
                    sources.append(part)
        return sources

    def _annotate(self, annotation: Call) -> list[Expr]:
        wanted, placed = annotation.attrs.virtual_device, []
        for part in (part for field in _fields(annotation.args[0]) for part in _origin(field)):
            if part not in self._device:
                self._device[part] = wanted
                placed.append(part)
            elif self._device[part] != wanted and isinstance(part, Call):
                if not (isinstance(part.op, Op) and part.attrs.is_annotation):
                    self.conflicts.append((annotation, self._device[part]))
        return placed

    def _neighbours(self, node: Expr) -> Iterator[tuple[Expr, Expr]]:
        """The pairs that `node` would have on one device."""
        match node:
            case Call(DeviceCopy() | OnDevice(constrain_body=True)) | Function() | Tuple():
                pass
            case Let(var, value, body):
                yield from ((var, value), (node, body))
            case Call(op=callee) if known := self._callee(callee):
                yield from zip((node, *known.params), (known.body, *node.args), strict=True)
            case _:
                yield from ((node, child) for child in node.children() if not is_primitive(child))

    def _links(self, order: Iterable[Expr]) -> Mapping[Expr, list[Expr]]:
        links = defaultdict(list)
        for a, whole in (pair for node in order for pair in self._neighbours(node)):
            for b in () if _has_no_place(a) else _fields(whole):
                links[a].append(b)
                links[b].append(a)
        return links

    def _spread(self, sources: Iterable[Expr], links: Mapping[Expr, list[Expr]]) -> None:
        pending = deque(sources)
        while pending:
            node = pending.popleft()
            if self._annotations_spread or not isinstance(node, Var):
                for other in links.get(node, ()):
                    if other not in self._device:
                        self._device[other] = self._device[node]
                        pending.append(other)

    def _settle(self, node: Expr) -> None:
        """A value that is given, or only gathered, is where a copy takes it from, or else where its
        users want it. If they differ, the CPU is preferred: inputs most often start there."""
        if isinstance(node, Var | Constant | Tuple):
            dataflow = Call, Tuple, expr.TupleGetItem
            users = [user for user in self._users[node] if isinstance(user, dataflow)]
            copies = [u for u in users if isinstance(u, Call) and isinstance(u.attrs, DeviceCopy)]
            wanted = {self.wanted_by(user, node) for user in copies or users}
            is_placed = self._annotations_spread and node in self._device
            if len(wanted) > 1 or (wanted and not is_placed):
                self._device[node] = min(wanted)
