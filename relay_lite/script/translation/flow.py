"""Branches and jumps: splitting the current path, and joining paths again.

Where paths meet, the variables that differ become a value or the parameters of a function, so no
statement is ever translated once for each path.
"""

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from relay_lite.errors import TypeCheckError
from relay_lite.ir.expr import Call, Expr, If, Tuple, Var
from relay_lite.ir.types import TupleType, Type, leaves
from relay_lite.script.arithmetic import to_number
from relay_lite.script.conforming import form_of, loosened
from relay_lite.script.forms import Fixed, Listed, shown
from relay_lite.script.translation import speculation
from relay_lite.script.translation.blocks import Branch, OpenBlock, PendingLet, function_of
from relay_lite.script.translation.emitter import Emitter, Path, Unreachable, Unusable
from relay_lite.script.values import Staged, StagedTensor


@attrs.frozen
class Origin:
    """Where a construct starts."""

    block: OpenBlock
    position: int
    variables: dict[str, Any]
    exits: int

    @staticmethod
    def here(t: Emitter) -> "Origin":
        return Origin(t.block, len(t.block.bindings), dict(t.frame.variables), len(t.frame.exits))


def leave(t: Emitter) -> list[Path]:
    """The current path, if there is one, which it sets aside."""
    block, t.open_block = t.open_block, None
    return [] if block is None else [Path(block, t.frame.variables)]


def resume(t: Emitter, path: Path) -> None:
    t.open_block, t.frame.variables = path.block, path.variables


def stop(t: Emitter, statement: ast.stmt, value: Any = None) -> None:
    t.frame.exits += (Path(path.block, path.variables, statement, value) for path in leave(t))


def take_exits(t: Emitter, origin: Origin, statement: type) -> list[Path]:
    """The paths that have stopped at such a statement since the origin."""
    recent = t.frame.exits[origin.exits :]
    t.frame.exits[origin.exits :] = [x for x in recent if not isinstance(x.statement, statement)]
    return [path for path in recent if isinstance(path.statement, statement)]


def truth(value: Any) -> Any:
    """A bool, which may be known only at run time."""
    return to_number(value, 0) if isinstance(value, StagedTensor) else bool(value)


def fork(t: Emitter, condition: Any) -> list[Path]:
    """Goes on where the condition holds, if it can. Gives the path where it does not, if any."""
    if not isinstance(condition, Staged):
        return [] if condition else leave(t)
    yes, no = OpenBlock(), OpenBlock()
    build = functools.partial(If, condition.expr, span=t.span)
    t.block.end = Branch([yes, no], build, condition.expr)
    t.open_block = yes
    return [Path(no, dict(t.frame.variables))]


def is_held(form: Type) -> bool:
    return not all(isinstance(part, Fixed) for part in leaves(form))


def common_form(t: Emitter, forms: Iterable[Type], declared: Type | None = None) -> Type | Unusable:
    result, *others = map(t.unifier.resolve, forms)
    for form in others:
        joined = t.join(result, form)
        if joined is None and declared and t.join(result, declared) and t.join(form, declared):
            joined = declared
        if joined is None:
            a, b = (shown(loosened(each)) for each in (result, form))
            problem = f"is {a} on one path and {'another' if a == b else b} on another"
            is_shape = "Tensor" in a and "Tensor" in b
            return Unusable(problem + "; annotate it with a type that covers both" * is_shape)
        result = t.unifier.resolve(joined)
    return result


def required_form(
    t: Emitter, forms: Iterable[Type], what: str, declared: Type | None = None
) -> Type:
    if isinstance(form := common_form(t, forms, declared), Unusable):
        raise TypeCheckError(f"{what} {form.reason}")
    return form


def variable_form(t: Emitter, name: str, paths: Sequence[Path], *more: Type) -> Type | Unusable:
    values = [
        path.variables.get(name, Unusable("is not assigned on every path to here"))
        for path in paths
    ]
    unusable = next((value for value in values if isinstance(value, Unusable)), None)
    return unusable or common_form(t, [*more, *map(form_of, values)], t.frame.declared.get(name))


def rejoin(t: Emitter, origin: Origin, paths: Sequence[Path]) -> None:
    """Goes on after a construct, which these paths reach the end of."""
    has_exits = len(t.frame.exits) > origin.exits
    if not paths:
        t.open_block = None
    elif len(paths) == 1 and (has_exits or paths[0].block is origin.block):
        resume(t, paths[0])
    else:
        before = origin.variables
        pairs = (pair for path in paths for pair in path.variables.items())
        changed = (name for name, x in pairs if name not in before or before[name] is not x)
        found = {name: variable_form(t, name, paths) for name in dict.fromkeys(changed)}
        forms = {name: form for name, form in found.items() if isinstance(form, Type)}
        t.frame.variables = before | found | _meet(t, origin, paths, forms, has_exits)


def joined_value(
    t: Emitter, origin: Origin, paths: Sequence[Path], what: str, declared: Type | None = None
) -> Any:
    """Goes on after an expression or a call, with the value that these paths have for it."""
    if not paths:
        t.open_block = None
        raise Unreachable
    if len(paths) == 1 and paths[0].block is origin.block:
        resume(t, paths[0])
        return paths[0].value
    form = required_form(t, (form_of(path.value) for path in paths), what, declared)
    name = "result value"  # No Python variable has a space in its name.
    with_values = [Path(path.block, path.variables | {name: path.value}) for path in paths]
    value = _meet(t, origin, with_values, {name: form}, has_exits=False)[name]
    t.frame.variables = origin.variables
    return value


def packed_variables(t: Emitter, path: Path, forms: dict[str, Type]) -> list[Expr]:
    resume(t, path)
    return [t.pack(path.variables[n], form, n) for n, form in forms.items() if is_held(form)]


def parameters(t: Emitter, forms: dict[str, Type]) -> tuple[list[Var], dict[str, Any]]:
    """For a function that takes these variables: its parameters, and their values in it."""
    params = {name: t.var(name.replace(" ", "_"), form) for name, form in forms.items()}
    values = {
        name: t.unpack(params[name], form) if is_held(form) else _fixed(form)
        for name, form in forms.items()
    }
    return [params[name] for name, form in forms.items() if is_held(form)], values


def _fixed(form: Type) -> Any:
    if isinstance(form, Fixed):
        return form.value
    return (list if isinstance(form, Listed) else tuple)(map(_fixed, form.children()))


def _meet(
    t: Emitter, origin: Origin, paths: Sequence[Path], forms: dict[str, Type], has_exits: bool
) -> dict[str, Any]:
    """The construct becomes an expression that gives the variables. But if some paths have left
    it, what follows becomes a function for the others to call."""
    rest = Var("rest", span=t.span)
    for path in paths:
        held = packed_variables(t, path, forms)
        single = held[0] if len(held) == 1 else Tuple(held, t.span)
        t.block.end = Call(rest, held, span=t.span) if has_exits else single
    if has_exits:
        (params, values), t.open_block = parameters(t, forms), OpenBlock()
        function = function_of(params, t.block, None, t.span)
        origin.block.bindings.insert(origin.position, PendingLet(rest, function))
        return values
    construct, origin.block.end, t.open_block = origin.block.end, None, origin.block
    assert construct is not None
    if isinstance(construct, Branch):
        speculation.hoist_from_branch(t, construct)
    names = [name for name, form in forms.items() if is_held(form)]
    whole = forms[names[0]] if len(names) == 1 else TupleType([forms[name] for name in names])
    result = t.unpack(t.bind(construct, whole, "_".join(names).replace(" ", "_") or "_"), whole)
    fixed = {name: _fixed(form) for name, form in forms.items() if name not in names}
    return fixed | dict(zip(names, [result] if len(names) == 1 else result, strict=True))


def choose(t: Emitter, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """`yes() if condition else no()`."""
    if not isinstance(condition, Staged):
        return yes() if condition else no()
    origin, paths = Origin.here(t), []
    otherwise = fork(t, condition)
    for start, branch in zip(leave(t) + otherwise, (yes, no), strict=True):
        resume(t, start)
        try:
            value = branch()
        except Unreachable:
            continue
        paths.append(Path(t.block, t.frame.variables, value=value))
    return joined_value(t, origin, paths, "this")
