"""Making explicit how far each device annotation reaches.

A `let` or a call can widen an annotation's reach, and inlining removes both. So before inlining,
`let %y = on_device(f(%x))` becomes `let %y = on_device(f(%x), constrain_result=True)`.
"""

from relay_lite.ir.analysis import use_counts
from relay_lite.ir.expr import Call, Expr, Function, Let, Op, Tuple, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType
from relay_lite.ops.annotation import OnDevice
from relay_lite.transform.contents import contents
from relay_lite.transform.manager import FunctionPass, Pass, PassContext, PassInfo
from relay_lite.transform.rewrite import rebuilt, rewrite


def ScopeAnnotations(annotations_spread: bool) -> Pass:
    """Where annotations spread, one that a `let` binds also holds for its users. Where they do
    not, one on a function call covers the whole callee."""

    def run(function: Function, mod: IRModule, context: PassContext) -> Function:
        if not contents(function).has(OnDevice):
            return function
        if not annotations_spread:
            shared = {node for node, count in use_counts(function).items() if count > 1}
            return rewrite(function, lambda e: _cover_callee(e, shared), shared=shared)
        fixed = _fix_bound(function := rewrite(function, _fix_bound)) or function
        assert isinstance(fixed, Function)
        return fixed

    # This is no `pure_pass`, since pinning effects would part an annotation from its call.
    return FunctionPass(PassInfo("ScopeAnnotations", 0), run)


def _fixed(e: Expr) -> Expr:
    """If `e` or a field of it is an annotation, makes that hold for its users too."""
    match e:
        case Call(OnDevice(constrain_result=False) as annotation, [x]):
            return typed(annotation.changed(constrain_result=True)(x), e.checked_type)
        case Tuple(fields):
            return rebuilt(e, [_fixed(f) if isinstance(f, Call) else f for f in fields])
    return e


def _fix_bound(e: Expr) -> Expr | None:
    """An annotation that is a `let`'s value or a function's result holds for its users too."""
    changed: Expr
    match e:
        case Let(var, value, body):
            changed = rebuilt(e, [var, _fixed(value), body])
        case Function(params, body):
            changed = rebuilt(e, [*params, _fixed(body)])
        case _:
            return None
    return None if changed is e else changed


def _cover_callee(e: Expr, shared: set[Expr]) -> Expr | None:
    """An annotation on a function call or a `let` covers all that is inside, up to the arguments.

    So it becomes an annotation that spreads, fenced in by annotations that do not.
    """
    match e:
        case Call(OnDevice(device, False, True) as annotation, [Call() | Let() as inner]):
            # A second copy of a shared call would run its effects again.
            if isinstance(inner, Call) and (isinstance(inner.op, Op) or inner in shared):
                return None
            fence, parts = OnDevice(device, constrain_body=False), list(inner.children())
            for position, arg in enumerate(inner.args if isinstance(inner, Call) else ()):
                if not isinstance(arg.checked_type, FuncType):
                    parts[position] = typed(fence(arg), arg.checked_type)
            return annotation(OnDevice(device, constrain_result=True)(rebuilt(inner, parts)))
    return None
