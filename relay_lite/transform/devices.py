"""Turning device annotations into copies, with one wherever a value changes device."""

from collections.abc import Mapping

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import TypeCheckError
from relay_lite.ir import expr
from relay_lite.ir.adt import Match
from relay_lite.ir.analysis import use_counts
from relay_lite.ir.expr import Call, Constant, Expr, Function, Let, Op, Tuple, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.span import located
from relay_lite.ir.types import TensorType, leaves
from relay_lite.ops.annotation import DeviceCopy, OnDevice
from relay_lite.runtime.devices import Device
from relay_lite.runtime.target import Targets, TargetsLike
from relay_lite.transform.annotation_scope import ScopeAnnotations
from relay_lite.transform.contents import contents
from relay_lite.transform.effects import pin_effects
from relay_lite.transform.manager import Pass, PassContext, PassInfo, Sequential
from relay_lite.transform.placement import Placement, outside_kernels
from relay_lite.transform.rewrite import rebuilt


def PlanDevices(config: TargetsLike | Device | None = None) -> Pass:
    """Turns device annotations into copies, letting each spread through the operators around it.

    `config` gives the default device, or the targets that imply it. A result that is on another
    device keeps an annotation.
    """
    default = config if isinstance(config, Device) else Targets.of(config or "llvm").default
    copies = InsertCopies(default, annotations_spread=True, implied=default)
    return Sequential([ScopeAnnotations(True), copies], name="PlanDevices")


def InsertCopies(
    default: Device, annotations_spread: bool, implied: Device | None = None, is_again: bool = False
) -> Pass:
    """Replaces device annotations by copies. Unless they spread, each holds for one call.

    Each result keeps an annotation, unless it is on the device `implied`. When the pass runs again,
    a call with two annotations comes from merging, and is no mistake of the user's.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        if not any(contents(f).has(OnDevice | DeviceCopy) for f in mod.functions.values()):
            return mod
        functions = {var: pin_effects(function) for var, function in mod.functions.items()}
        placement = Placement(functions, default, annotations_spread)
        for annotation, other in () if is_again else placement.conflicts:
            problem = f"a call is annotated for both {other} and {annotation.attrs.virtual_device}"
            raise TypeCheckError(located(problem, annotation.span))
        placed = {var: _Copier(placement, implied).function(f) for var, f in functions.items()}
        return IRModule(placed, mod.type_definitions)

    return Pass(PassInfo("InsertCopies", 0), run)


class _Copier:
    """Rebuilds one function with the copies that its placement needs, and no annotations."""

    def __init__(self, placement: Placement, implied: Device | None) -> None:
        self.placement, self.implied = placement, implied
        self.built: dict[Expr, tuple[Expr, Device]] = {}
        """For each old node, the new one and the device that holds it."""
        self.copies: dict[tuple[Expr, Device], Expr] = {}
        self.homes: dict[Constant, Device] = {}
        self.uses: Mapping[Expr, int] = {}

    def function(self, function: Function) -> Function:
        self.uses = use_counts(function)
        for node in outside_kernels(function):
            self.built[node] = self.rebuild(node)
        result = rebuilt(function, [*function.params, run_task(self.result(function.body))])
        return pin_effects(result)  # A copy or an annotation may have wrapped the last effect.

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
            case expr.TupleGetItem(whole) if not isinstance(self.built[whole][0], Tuple):
                return rebuilt(node, [self.built[whole][0]]), self.built[whole][1]
            case Function():
                body = run_task(self.on(node.body, self.placement[node.body]))
                return rebuilt(node, [*node.params, body]), here
            case Match():
                binders = {var for clause in node.clauses for var in clause.lhs.variables()}
                children = [c if c in binders else operand(c) for c in node.children()]
                return rebuilt(node, children), here
            case expr.If() | Call() | Let() | Tuple() | expr.TupleGetItem():
                return rebuilt(node, list(map(operand, node.children()))), here
        return rebuilt(node, [self.built[child][0] for child in node.children()]), here

    def on(self, node: Expr, wanted: Device) -> Task[Expr]:
        """The new form of an old node, on a device. A tuple literal gathers its fields there."""
        if isinstance(node, Tuple):
            return rebuilt(node, (yield each(self.on(field, wanted) for field in node.fields)))
        return self.copy(*self.built[node], wanted)

    def copy(self, value: Expr, source: Device, target: Device) -> Expr:
        if isinstance(value, Constant):  # Each device has a node of its own, over the same data.
            if self.homes.setdefault(value, target) == target:
                return value
            return self.copies.setdefault((value, target), Constant(value.data, value.span))
        if source == target or isinstance(value, Op) or not _holds_only_tensors(value):
            return value
        if (value, target) not in self.copies:
            self.copies[value, target] = typed(
                DeviceCopy(source, target)(value), value.checked_type
            )
        return self.copies[value, target]

    def result(self, node: Expr, is_shared: bool = False) -> Task[Expr]:
        # An annotated copy of a shared `let` would bind its variable a second time.
        is_shared = is_shared or self.uses[node] > 1
        if isinstance(node, Let) and not is_shared:
            var, value, _ = self.built[node][0].children()
            return rebuilt(node, [var, value, (yield self.result(node.body))])
        if isinstance(node, Tuple):
            return rebuilt(node, (yield each(self.result(f, is_shared) for f in node.fields)))
        here = self.placement.default if isinstance(node, Constant) else self.placement[node]
        placed: Expr = yield self.on(node, here)
        if here == self.implied:
            return placed
        return typed(OnDevice(here, constrain_result=True)(placed), placed.checked_type)


def _holds_only_tensors(value: Expr) -> bool:
    return all(isinstance(t, TensorType) for t in leaves(value.checked_type))
