"""Deciding which device computes each node, and putting a copy wherever a value changes device.

Marks and copies are the evidence. It spreads along the program's edges, nearest first, so where two
devices meet there is a copy and never a conflict. A constant is on every device that uses it.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import TypeCheckError
from relay_lite.ir.adt import Match
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Op,
    Tuple,
    TupleGetItem,
    Var,
    typed,
)
from relay_lite.ir.module import IRModule
from relay_lite.ir.span import located
from relay_lite.ir.types import FuncType, TensorType, leaves
from relay_lite.ops.annotation import DeviceCopy, OnDevice
from relay_lite.runtime.devices import Device
from relay_lite.runtime.target import Targets, TargetsLike
from relay_lite.transform.effects import pin_effects, pure_pass
from relay_lite.transform.manager import Pass, PassContext, PassInfo, Sequential, is_primitive
from relay_lite.transform.rewrite import rebuilt, rewrite


def PlanDevices(config: TargetsLike | Device | None = None) -> Pass:
    """Turns marks into copies, letting each mark spread through the unmarked operators around it.

    `config` gives the default device, or the targets that imply it. A result that is on another
    device stays marked.
    """
    default = config if isinstance(config, Device) else Targets.of(config or "llvm").default
    steps = [FixBoundMarks(), InsertCopies(default, marks_spread=True, implied=default)]
    return Sequential(steps, name="PlanDevices")


def FixBoundMarks() -> Pass:
    """A mark that is a `let`'s value or a function's body holds for its users too."""

    def fixed(e: Expr) -> Expr | None:
        if isinstance(e, Let | Function):
            *before, last = e.children()
            bound = e.value if isinstance(e, Let) else last
            if isinstance(bound, Call) and isinstance(mark := bound.attrs, OnDevice):
                if not mark.constrain_result:
                    pinned = typed(
                        mark.changed(constrain_result=True)(*bound.args), bound.checked_type
                    )
                    return rebuilt(
                        e, [e.var, pinned, last] if isinstance(e, Let) else [*before, pinned]
                    )
        return None

    def run(function: Function, mod: IRModule) -> Function:
        result = fixed(function := rewrite(function, fixed)) or function
        assert isinstance(result, Function)
        return result

    return pure_pass("FixBoundMarks", 0, run)


def InsertCopies(default: Device, marks_spread: bool, implied: Device | None = None) -> Pass:
    """Unless `marks_spread`, a mark holds for one call, and only copies tell of their neighbours.

    Each result is left marked, unless it is on the device `implied`.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        everything = (node for function in mod.functions.values() for node in nodes(function))
        if not any(
            isinstance(n, Call) and isinstance(n.attrs, OnDevice | DeviceCopy) for n in everything
        ):
            return mod
        functions = {var: pin_effects(function) for var, function in mod.functions.items()}
        placement = Placement(functions, default, marks_spread)
        placed = {var: _Copier(placement, implied).function(f) for var, f in functions.items()}
        return IRModule(placed, mod.type_definitions)

    return Pass(PassInfo("InsertCopies", 0), run)


def outside_kernels(function: Function) -> list[Expr]:
    """The function's nodes in order, without itself and without what is inside its kernels."""

    def children(node: Expr) -> Sequence[Expr]:
        return node.args if isinstance(node, Call) and is_primitive(node.op) else node.children()

    return list(nodes(function, children))[:-1]


def _has_no_place(node: Expr) -> bool:
    return isinstance(node, Constant | Op) or isinstance(node.checked_type, FuncType)


def _fields(node: Expr) -> list[Expr]:
    """What nested tuple literals hold."""
    return [
        n
        for n in nodes(node, lambda n: n.fields if isinstance(n, Tuple) else ())
        if not isinstance(n, Tuple)
    ]


class Placement:
    """The device of every node of some functions."""

    def __init__(
        self, functions: Mapping[GlobalVar, Function], default: Device, marks_spread: bool = False
    ) -> None:
        self.default, self.marks_spread = default, marks_spread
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
        """Of a function whose copies are all in place."""
        return Placement({GlobalVar("main"): function}, default)

    def __getitem__(self, node: Expr) -> Device:
        return self._device.get(node, self.default)

    def wanted_by(self, user: Expr, operand: Expr) -> Device:
        match user:
            case Call(DeviceCopy(source, _)):
                return source
            case Call(OnDevice(marked, _, True)):
                return marked
            case Let() if operand is user.value:
                return self[user.var]
            case Call(op=callee) if operand in user.args and (known := self._callee(callee)):
                return self[known.params[user.args.index(operand)]]
        return self[user]

    def _callee(self, op: Expr) -> Function | None:
        return op if isinstance(op, Function) and not is_primitive(op) else self._callees.get(op)

    def _evidence(self, order: Iterable[Expr]) -> list[Expr]:
        """Places what marks and copies name. Gives those of them that spread."""
        sources = []
        for node in order:
            if isinstance(node, Call) and isinstance(mark := node.attrs, OnDevice):
                spreads = self.marks_spread or mark.constrain_result
                placed = self._mark(node, mark.virtual_device) if mark.constrain_body else []
                if mark.constrain_result or not self.marks_spread:
                    self._device[node] = mark.virtual_device
                    placed.append(node)
                sources += placed if spreads else []
            elif isinstance(node, Call) and isinstance(node.attrs, DeviceCopy):
                self._device[node] = node.attrs.dst_virtual_device
                sources.append(node)
        for node in order:
            if isinstance(node, Call) and isinstance(node.attrs, DeviceCopy):
                for part in _fields(node.args[0]):
                    if part not in self._device and not _has_no_place(part):
                        self._device[part] = node.attrs.src_virtual_device
                        sources.append(part)
        return sources

    def _mark(self, mark: Call, wanted: Device) -> list[Expr]:
        marked = []
        for part in _fields(mark.args[0]):
            is_computed = isinstance(part, Call) and not isinstance(
                part.attrs, OnDevice | DeviceCopy
            )
            if (
                is_computed
                and not mark.attrs.constrain_result
                and self._device.get(part, wanted) != wanted
            ):
                problem = f"a call is marked for both {self._device[part]} and {wanted}"
                raise TypeCheckError(located(problem, mark.span))
            while part not in self._device and not _has_no_place(part):
                self._device[part] = wanted
                marked.append(part)
                part = part.tuple_value if isinstance(part, TupleGetItem) else part
        return marked

    def _neighbours(self, node: Expr) -> Iterator[tuple[Expr, Expr]]:
        """The pairs that `node` would have on one device."""
        match node:
            case Call(DeviceCopy() | OnDevice(constrain_body=True)) | Function():
                pass
            case Let(var, value, body):
                yield from ((var, value), (node, body))
            case Call(op=callee) if known := self._callee(callee):
                yield from zip((node, *node.args), (known.body, *known.params), strict=True)
            case Tuple() if not self.marks_spread:
                pass  # A result's fields may be on different devices.
            case _:
                yield from ((node, child) for child in node.children() if not is_primitive(child))

    def _links(self, order: Iterable[Expr]) -> Mapping[Expr, list[Expr]]:
        links = defaultdict(list)
        for a, whole in (pair for node in order for pair in self._neighbours(node)):
            for b in [whole] if self.marks_spread else _fields(whole):
                if not (_has_no_place(a) or _has_no_place(b)):
                    links[a].append(b)
                    links[b].append(a)
        return links

    def _spread(self, sources: Iterable[Expr], links: Mapping[Expr, list[Expr]]) -> None:
        pending = deque(sources)
        while pending:
            node = pending.popleft()
            if self.marks_spread or not isinstance(node, Var):
                for other in links.get(node, ()):
                    if other not in self._device:
                        self._device[other] = self._device[node]
                        pending.append(other)

    def _settle(self, node: Expr) -> None:
        """A value that is given, or only passed on, is where its users want it. If they differ, the
        CPU is preferred, since that is where inputs most often start."""
        if isinstance(node, Var | Constant) or (isinstance(node, Tuple) and not self.marks_spread):
            if users := [
                u for u in self._users[node] if isinstance(u, Call | Tuple | TupleGetItem)
            ]:
                wanted = {self.wanted_by(user, node) for user in users}
                if len(wanted) > 1 or not (self.marks_spread and node in self._device):
                    self._device[node] = min(wanted)


class _Copier:
    """Rebuilds one function without its marks, and with the copies that its placement needs."""

    def __init__(self, placement: Placement, implied: Device | None) -> None:
        self.placement, self.implied = placement, implied
        self.built: dict[Expr, tuple[Expr, Device]] = {}
        """For each old node, the new one and the device that holds it."""
        self.copies: dict[tuple[Expr, Device], Expr] = {}

    def function(self, function: Function) -> Function:
        for node in outside_kernels(function):
            self.built[node] = self.rebuild(node)
        result = rebuilt(function, [*function.params, run_task(self.result(function.body))])
        assert isinstance(result, Function)
        return pin_effects(result)  # A block's last effect may now be inside a copy or a mark.

    def rebuild(self, node: Expr) -> tuple[Expr, Device]:
        here = self.placement[node]

        def operand(child: Expr) -> Expr:
            if child not in self.built or (isinstance(node, Let) and child is node.var):
                return child
            return run_task(self.on(child, self.placement.wanted_by(node, child)))

        match node:
            case Call(OnDevice(), [x]):
                if isinstance(x, Tuple):
                    return run_task(self.on(x, here)), here
                return self.built[x]
            case Call(DeviceCopy(source, _), [x]):
                moved = run_task(self.on(x, source))
                return self.copy(moved, source, here), here
            case TupleGetItem(whole) if not isinstance(self.built[whole][0], Tuple):
                return rebuilt(node, [self.built[whole][0]]), self.built[whole][1]
            case Function():
                body = run_task(self.on(node.body, self.placement[node.body]))
                return rebuilt(node, [*node.params, body]), here
            case Match():
                binders = {var for clause in node.clauses for var in clause.lhs.variables()}
                return rebuilt(
                    node, [c if c in binders else operand(c) for c in node.children()]
                ), here
            case If() | Call() | Let() | Tuple() | TupleGetItem():
                return rebuilt(node, list(map(operand, node.children()))), here
        return rebuilt(node, [self.built[child][0] for child in node.children()]), here

    def on(self, node: Expr, wanted: Device) -> Task[Expr]:
        """The new form of an old node, on a device. A tuple literal gathers its fields there."""
        if isinstance(node, Tuple):
            return rebuilt(node, (yield each(self.on(field, wanted) for field in node.fields)))
        return self.copy(*self.built[node], wanted)

    def copy(self, value: Expr, source: Device, target: Device) -> Expr:
        if source == target or _has_no_place(value) or not _holds_only_tensors(value):
            return value
        if (value, target) not in self.copies:
            self.copies[value, target] = typed(
                DeviceCopy(source, target)(value), value.checked_type
            )
        return self.copies[value, target]

    def result(self, node: Expr) -> Task[Expr]:
        if isinstance(node, Let):
            var, value, _ = self.built[node][0].children()
            return rebuilt(node, [var, value, (yield self.result(node.body))])
        if isinstance(node, Tuple) and not self.placement.marks_spread:
            return rebuilt(node, (yield each(map(self.result, node.fields))))
        here = self.placement.default if isinstance(node, Constant) else self.placement[node]
        placed: Expr = yield self.on(node, here)
        if here == self.implied:
            return placed
        return typed(OnDevice(here, constrain_result=True)(placed), placed.checked_type)


def _holds_only_tensors(value: Expr) -> bool:
    return all(isinstance(t, TensorType) for t in leaves(value.checked_type))
