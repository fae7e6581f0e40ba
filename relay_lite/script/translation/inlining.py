"""Inlining calls of Python functions. One that recurses becomes a function of the IR."""

import ast
import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from relay_lite.errors import RelayError
from relay_lite.ir.span import located
from relay_lite.script.arithmetic import is_data, is_number
from relay_lite.script.conforming import bind, conform_all, conformed, form_of, with_sizes
from relay_lite.script.forms import ANYTHING, Fixed, is_complete
from relay_lite.script.translation import flow
from relay_lite.script.translation.emitter import Emitter, Instance, Path, PythonFrame, Unusable
from relay_lite.script.translation.expressions import refusal
from relay_lite.script.translation.instances import call_instance, define_here
from relay_lite.script.translation.source import PythonFunction
from relay_lite.script.values import Finish, Scriptable, Staged

_MOST_INLINED_LEVELS = 20
"""Of one function within itself. A recursion on known numbers that goes deeper is compiled."""
_SHOWN_CALLS = 12
_GONE = Unusable("belongs to a call that has ended; annotate the function that uses it")


class _Recursion(BaseException):
    def __init__(self, frame: PythonFrame) -> None:
        self.frame = frame


def inline(
    t: Emitter,
    function: PythonFunction,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    finish: Finish = None,
) -> Any:
    frame = _frame(t, function, bind(function.name, function.signature, args, kwargs), finish)
    given, block, position = dict(frame.variables), t.block, len(t.block.bindings)
    levels = [outer for outer in t.frames if outer.key == frame.key]
    if instance := t.recursive.get(frame.key):
        _widen(t, instance, function, given)
    elif levels and (levels[0].start is not block or len(levels) >= _MOST_INLINED_LEVELS):
        raise _Recursion(levels[0])
    else:
        try:
            return _run_body(t, frame)
        except _Recursion as recursion:
            if recursion.frame is not frame:
                raise
        del block.bindings[position:]
        t.open_block, block.end = block, None
        instance = _recursive_function(t, frame, given)
    result = call_instance(t, instance, given)
    return finish(result) if finish else result


def _outline(value: Any) -> Iterator[Hashable]:
    """What a recursive function cannot take as a parameter, but must have built in."""
    if isinstance(value, tuple | list | dict):
        yield tuple(value) if isinstance(value, dict) else len(value)
        for part in value.values() if isinstance(value, dict) else value:
            yield from _outline(part)
    else:
        is_passed = isinstance(value, Staged) or is_number(value) or is_data(value)
        yield None if is_passed else Fixed(value)


def _frame(
    t: Emitter, function: PythonFunction, bound: inspect.BoundArguments, finish: Finish
) -> PythonFrame:
    conform_all(function.name, bound, function.forms, sizes := dict(function.sizes))
    given = {name: t.named(value, name) for name, value in bound.arguments.items()}
    forms = {name: with_sizes(form, sizes) for name, form in function.forms.items()}
    gives = forms.pop("return", None) if finish else forms.get("return")

    def returned(value: Any) -> Any:
        value = conformed(value, gives, f"the result of {function.name}") if gives else value
        return finish(value) if finish else value

    first = next(iter(given.values()), None)
    owner = first if isinstance(first, Scriptable) else function.owner or t.owner
    key = function.identity, *_outline(list(given.values()))
    declared = {name: form for name, form in forms.items() if is_complete(form)}
    return PythonFrame(function, given, sizes, owner, t.block, key, returned, declared)


def _run_body(t: Emitter, frame: PythonFrame) -> Any:
    function, site = frame.function, t.span
    try:
        with t.entering(frame), t.at(function.node):
            for node in ast.walk(function.node):  # Even where it never runs, it makes a generator.
                if isinstance(node, ast.AsyncFunctionDef | ast.Yield | ast.YieldFrom):
                    with t.at(node):
                        raise refusal(node)
            origin = flow.Origin.here(t)
            t.run(function.body)
            if t.open_block:
                flow.stop(t, ast.Return(), frame.finish(None))
            paths = flow.take_exits(t, origin, ast.Return)
            what, declared = f"the result of {function.name}", frame.declared.get("return")
            value = flow.joined_value(t, origin, paths, what, declared)
            frame.variables = _left_for_closures(origin, paths)
            return value
    except RelayError as problem:
        is_listed = hasattr(problem, "is_located") and site is not None
        if is_listed and str(problem).count("in this call") < _SHOWN_CALLS:
            problem.args = (f"{problem}\n{located(f'in this call of {function.name}', site)}",)
        raise


def _left_for_closures(origin: flow.Origin, paths: Sequence[Path]) -> dict[str, Any]:
    """What was computed within a branch is out of reach once the paths have met."""
    variables = paths[0].variables
    if paths[0].block is origin.block:
        return variables
    others = [origin.variables, *(path.variables for path in paths)]
    return {
        name: value if all(each.get(name) is value for each in others) else _GONE
        for name, value in variables.items()
    }


def _recursive_function(t: Emitter, first: PythonFrame, given: dict[str, Any]) -> Instance:
    function = first.function

    def body(values: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(function.signature, values)
        return _run_body(t, _frame(t, function, bound, None))

    # A name in its annotation may stand for another size in each call.
    gives = function.forms.get("return", ANYTHING)
    declared = gives if is_complete(gives) and not gives.has_dynamic_dims else None
    params = {name: form_of(value) for name, value in given.items()}
    return define_here(t, function.name, params, declared, body, first.key)


def _widen(t: Emitter, instance: Instance, function: PythonFunction, given: dict[str, Any]) -> None:
    for name, form in instance.params.items():
        written = function.forms.get(name, ANYTHING)
        declared = with_sizes(written, dict(function.sizes)) if is_complete(written) else None
        what = f"in this recursion, argument {name!r}"
        instance.params[name] = flow.required_form(t, [form, form_of(given[name])], what, declared)
