"""Calls. A Python function is inlined, unless it is recursive or is wanted as a value."""

import ast
import functools
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from relay_lite import op
from relay_lite.errors import ArgumentError, RelayError, TypeCheckError, UnsupportedError
from relay_lite.ir.adt import Constructor
from relay_lite.ir.expr import Call, Expr, GlobalVar, Var
from relay_lite.ir.span import located
from relay_lite.ir.types import FuncType, IncompleteType, Type, leaves
from relay_lite.script import annotations
from relay_lite.script.arithmetic import is_data, is_number
from relay_lite.script.conforming import bind, conform_all, conformed, form_of, with_sizes
from relay_lite.script.data import Data, library
from relay_lite.script.forms import ANYTHING, Fixed, is_complete, plain, shown
from relay_lite.script.operators import OPERATORS
from relay_lite.script.pyfuncs import PyFunc, call_py_func
from relay_lite.script.translation import flow
from relay_lite.script.translation.blocks import Binding, Block, Compound, function_of
from relay_lite.script.translation.emitter import Emitter, Frame, Instance, Unreachable, Unusable
from relay_lite.script.translation.expressions import refuse
from relay_lite.script.translation.python_builtins import builtin_for
from relay_lite.script.translation.python_calls import call_by_name
from relay_lite.script.translation.source import PythonFunction
from relay_lite.script.translation.statements import stop
from relay_lite.script.values import Finish, Opaque, Scriptable, Staged, Tensor
from relay_lite.typecheck.checker import constructor_type, with_type_args

_MOST_INLINED_LEVELS = 20
"""Of one function within itself. A recursion on known numbers that goes deeper is compiled."""
_SHOWN_CALLS = 12


def call(
    t: Emitter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish = None
) -> Any:
    match function:
        case PythonFunction():
            return inline(t, function, args, kwargs, finish)
        case Scriptable():
            return function._scripted_call(t, args, kwargs, finish)
        case functools.partial():
            return call(
                t, function.func, [*function.args, *args], {**function.keywords, **kwargs}, finish
            )
        case types.MethodType() if not isinstance(function.__self__, Tensor):
            return call(t, function.__func__, [function.__self__, *args], kwargs, finish)
        case types.FunctionType() if hasattr(function, "_unwrapped"):
            inner = PythonFunction.of(function._unwrapped)
            everything = dict.fromkeys([*inner.signature.parameters, "return"], ANYTHING)
            return inline(
                t, attrs.evolve(inner, forms=everything | dict(inner.forms)), args, kwargs, finish
            )
        case types.FunctionType() if not _is_foreign(function):
            return inline(t, PythonFunction.of(function), args, kwargs, finish)
    result = _call_other(t, function, args, kwargs)
    return finish(result) if finish else result


def _is_foreign(function: Any) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return package in ("relay_lite", "numpy", "torch") or package in sys.stdlib_module_names


def _call_other(t: Emitter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if isinstance(function, type) and issubclass(function, Data):
        function = function.made_by()
    if isinstance(function, Opaque | Constructor | GlobalVar):
        if kwargs:
            raise ArgumentError("a function value takes its arguments by position")
        return applied(t, *_callee(t, function), args)
    if isinstance(function, Staged) or not callable(function):
        raise TypeCheckError(f"{shown(form_of(function))} cannot be called")
    if function is call_py_func or function is op.call_py_func:
        return call_by_name(t, *args, **kwargs)
    if isinstance(function, PyFunc):
        gives = annotations.forms_of(function.function).get("return", ANYTHING)
        if not is_complete(gives):
            problem = f"{function.name} is an @R.pyfunc whose result's type is not annotated"
            raise TypeCheckError(f"{problem}; annotate it, or use R.call_py_func")
        return t.call_python(
            function, args, kwargs, with_sizes(gives, function.sizes_in(args, kwargs))
        )
    if function is super and not args:
        first = next(iter(t.frame.function.signature.parameters))
        return super(t.frame.read("__class__"), t.frame.read(first))
    if isinstance(function, types.MethodType | annotations.Generic):
        return function(*args, **kwargs)
    if isinstance(function, Hashable):
        if known := OPERATORS.get(function) or builtin_for(function, args, kwargs):
            return known(*args, **kwargs)
    method = getattr(type(function), "__call__", None)  # noqa: B004
    if isinstance(method, types.FunctionType) and not _is_foreign(method):
        return call(t, method, [function, *args], kwargs)
    name = getattr(function, "__qualname__", type(function).__name__)
    raise UnsupportedError(f"a call of {name} cannot be scripted; an @R.pyfunc can make it")


# Functions of the IR.


def _callee(t: Emitter, function: Opaque | Constructor | GlobalVar) -> tuple[Expr, Type]:
    if isinstance(function, Opaque):
        return function.expr, t.unifier.resolve(function.form)
    if isinstance(function, Constructor):
        return function, constructor_type(library(), function)
    return t.prelude_function(function.name_hint), library()[function].checked_type


def applied(t: Emitter, callee: Expr, form: Type, args: Sequence[Any]) -> Any:
    if not isinstance(form, FuncType):
        raise TypeCheckError(f"{shown(form)} cannot be called")
    if len(args) != len(form.arg_types):
        raise ArgumentError(f"this takes {len(form.arg_types)} argument(s), not {len(args)}")
    *takes, gives = with_type_args(form, [IncompleteType() for _ in form.type_params]).children()
    packed = {}
    # Those with a type of their own go first, and tell the others theirs.
    for n in sorted(
        range(len(args)), key=lambda n: (not _is_typed(args[n])) + _is_function(args[n])
    ):
        wanted, what = t.unifier.resolve(takes[n]), f"argument {n + 1}"
        packed[n] = t.pack(conformed(args[n], wanted, what), wanted, what)
    made = Call(callee, [packed[n] for n in range(len(args))], span=t.span)
    return t.unpack(t.bind(made, gives, "result"), gives)


def _is_typed(value: Any) -> bool:
    return isinstance(value, Staged) and not is_number(value)


def _is_function(value: Any) -> bool:
    return callable(value)


def define(t: Emitter, instance: Instance, body: Callable[[dict[str, Any]], Any]) -> Compound:
    """A function for `instance`. If it calls itself, it is translated again until what it assumed
    of its own parameters and result holds. At first it assumes that such a call never returns."""
    outer = t.open_block
    try:
        while True:
            assumed, others = (dict(instance.params), instance.result), dict(t.globals)
            block = t.open_block = Block()
            params, values = flow.parameters(t, instance.params)
            try:
                returned = [body(values)]
            except Unreachable:
                returned = []
            if not instance.is_declared:
                forms = [*filter(None, [instance.result]), *map(t.natural_form, returned)]
                result = flow.common_form(t, forms) if forms else None
                if isinstance(result, Unusable):
                    raise TypeCheckError(f"the result of {instance.var.name_hint} {result.reason}")
                instance.result = result
            if not instance.is_called or _is_same(t, assumed, instance):
                break
            t.globals = others
        instance.result = instance.result or Fixed(None)
        for value in returned:
            result_expr = t.pack(value, instance.result, f"the result of {instance.var.name_hint}")
            t.block.end = result_expr
        return function_of(params, block, t.unifier.resolve(plain(instance.result)), t.span)
    finally:
        t.open_block = outer


def _is_same(t: Emitter, assumed: tuple[dict[str, Type], Type | None], instance: Instance) -> bool:
    before = [*assumed[0].values(), *filter(None, [assumed[1]])]
    after = [*instance.params.values(), *filter(None, [instance.result])]
    return list(map(t.unifier.resolve, before)) == list(map(t.unifier.resolve, after))


def call_instance(
    t: Emitter, instance: Instance, given: Mapping[str, Any], sizes: Any = None
) -> Any:
    """With `sizes`, it is a global, whose dimensions' names are its own."""

    def here(form: Type) -> Type:
        return form if sizes is None else with_sizes(form, sizes)

    instance.is_called = True
    forms = {name: here(form) for name, form in instance.params.items() if flow.is_held(form)}
    args = [t.pack(given[name], form, f"argument {name!r}") for name, form in forms.items()]
    made = Call(instance.var, args, span=t.span)
    if instance.result is None:
        t.block.end, t.open_block = made, None
        raise Unreachable
    return t.unpack(t.bind(made, here(instance.result), "result"), here(instance.result))


def function_form(t: Emitter, function: Any) -> Type | None:
    """The type that its annotations give a function."""
    if isinstance(function, Constructor | GlobalVar):
        form = _callee(t, function)[1]
        assert isinstance(form, FuncType)
        return with_type_args(form, [IncompleteType() for _ in form.type_params])
    if isinstance(function, PythonFunction):
        signature, forms, sizes = function.signature, function.forms, dict(function.sizes)
    elif isinstance(function, types.FunctionType | types.MethodType) or hasattr(
        function, "__wrapped__"
    ):
        signature, forms, sizes = inspect.signature(function), annotations.forms_of(function), {}
    else:
        return None
    required = [name for name, p in signature.parameters.items() if p.default is p.empty]
    written = (forms.get(name, ANYTHING) for name in (*required, "return"))
    *takes, gives = (with_sizes(f, sizes) if is_complete(f) else IncompleteType() for f in written)
    return FuncType(takes, gives)


def function_value(t: Emitter, function: Any, form: FuncType, what: str) -> Expr:
    """It keeps the values that the variables around it have now."""
    if (own := function_form(t, function)) and len(own.children()) == len(form.children()):
        for wanted, written in zip(form.children(), own.children(), strict=True):
            t.unifier.unify(plain(wanted), plain(written))
    *takes, gives = t.unifier.resolve(form).children()
    if any(isinstance(each, IncompleteType) for each in takes):
        raise TypeCheckError(
            f"{what} is a function that becomes a value, so annotate its parameters"
        )
    name = function.name if isinstance(function, PythonFunction) else "function"
    is_declared = not any(isinstance(part, IncompleteType) for part in leaves(gives))
    params = {f"arg{n}": each for n, each in enumerate(takes)}
    instance = Instance(Var(name, span=t.span), params, gives if is_declared else None, is_declared)

    def body(values: dict[str, Any]) -> Any:
        result = call(t, function, list(values.values()), {})
        return (
            conformed(result, gives, f"the result of {what}")
            if is_declared
            else t.unpack(t.pack(result, gives, f"the result of {what}"), gives)
        )

    piece = define(t, instance, body)
    assert isinstance(instance.var, Var)
    t.block.bindings.append(Binding(instance.var, piece))
    return instance.var


# Inlining.


class _Recursion(BaseException):
    def __init__(self, frame: Frame) -> None:
        self.frame = frame


def _outline(value: Any) -> Iterator[Hashable]:
    """What a recursive function cannot take as a parameter, but must have built in."""
    if isinstance(value, tuple | list | dict):
        yield tuple(value) if isinstance(value, dict) else len(value)
        for part in value.values() if isinstance(value, dict) else value:
            yield from _outline(part)
    elif not (isinstance(value, Staged) or is_number(value) or is_data(value)):
        yield Fixed(value)
    else:
        yield None


def inline(
    t: Emitter,
    function: PythonFunction,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    finish: Finish = None,
) -> Any:
    bound, sizes = bind(function.name, function.signature, args, kwargs), dict(function.sizes)
    conform_all(function.name, bound, function.forms, sizes)
    given = {name: t.named(value, name) for name, value in bound.arguments.items()}
    key = function.identity, *_outline(list(given.values()))
    if instance := t.recursive.get(key):
        return _call_again(t, instance, function, given)
    levels = [frame for frame in t.frames if frame.key == key]
    if levels and (levels[0].start is not t.block or len(levels) >= _MOST_INLINED_LEVELS):
        raise _Recursion(levels[0])

    block, position = t.block, len(t.block.bindings)
    frame = _frame(t, function, given, sizes, key, finish)
    try:
        return _run_body(t, frame)
    except _Recursion as recursion:
        if recursion.frame is not frame:
            raise
    del block.bindings[position:]
    t.open_block, block.end = block, None
    result = _call_recursive(t, function, given, key)
    return finish(result) if finish else result


def _frame(
    t: Emitter,
    function: PythonFunction,
    given: dict[str, Any],
    sizes: Any,
    key: Hashable,
    finish: Finish,
) -> Frame:
    gives = with_sizes(function.forms["return"], sizes) if "return" in function.forms else None

    def returned(value: Any) -> Any:
        value = conformed(value, gives, f"the result of {function.name}") if gives else value
        return finish(value) if finish else value

    first = next(iter(given.values()), None)
    owner = first if isinstance(first, Scriptable) else function.owner or t.owner
    frame = Frame(function, dict(given), sizes, owner, t.block, key, returned)
    written = (item for item in function.forms.items() if is_complete(item[1]))
    frame.declared = {
        name: with_sizes(form, sizes) for name, form in written if name != "return" or not finish
    }
    return frame


def _run_body(t: Emitter, frame: Frame) -> Any:
    function, site = frame.function, t.span
    try:
        with t.entering(frame), t.at(function.node):
            for node in ast.walk(function.node):
                if isinstance(node, ast.AsyncFunctionDef | ast.Yield | ast.YieldFrom):
                    with t.at(node):
                        refuse(node)
            mark = flow.Mark.here(t)
            t.run(function.body)
            if t.open_block:
                stop(t, ast.Return(), frame.finish(None))
            paths = flow.take_exits(t, mark, ast.Return)
            value = flow.joined_value(
                t, mark, paths, f"the result of {function.name}", frame.declared.get("return")
            )
            if (
                len(paths) > 1 or paths[0].block is not mark.block
            ):  # A closure may outlive the call.
                gone = Unusable(
                    "belongs to a call that has ended; annotate the function that uses it"
                )
                frame.variables = {
                    n: v
                    if all(p.variables.get(n) is v for p in paths) and mark.variables.get(n) is v
                    else gone
                    for n, v in paths[0].variables.items()
                }
            return value
    except RelayError as problem:
        if (
            site
            and hasattr(problem, "is_located")
            and str(problem).count("in this call") < _SHOWN_CALLS
        ):
            problem.args = (f"{problem}\n{located(f'in this call of {function.name}', site)}",)
        raise


def _call_recursive(
    t: Emitter, function: PythonFunction, given: dict[str, Any], key: Hashable
) -> Any:
    params = {name: form_of(value) for name, value in given.items()}
    gives = function.forms.get("return", ANYTHING)
    # A name in its annotations may stand for another size in each call.
    declared = (
        with_sizes(gives, dict(function.sizes))
        if is_complete(gives) and not gives.has_dynamic_dims
        else None
    )
    instance = t.recursive[key] = Instance(
        Var(function.name, span=t.span), params, declared, bool(declared)
    )

    def body(values: dict[str, Any]) -> Any:
        own, bound = dict(function.sizes), inspect.BoundArguments(function.signature, values)
        conform_all(function.name, bound, function.forms, own)
        return _run_body(t, _frame(t, function, values, own, key, None))

    try:
        piece = define(t, instance, body)
    finally:
        del t.recursive[key]
    assert isinstance(instance.var, Var)
    t.block.bindings.append(Binding(instance.var, piece))
    return call_instance(t, instance, given)


def _call_again(
    t: Emitter, instance: Instance, function: PythonFunction, given: dict[str, Any]
) -> Any:
    for name, form in instance.params.items():
        written = function.forms.get(name, ANYTHING)
        declared = with_sizes(written, dict(function.sizes)) if is_complete(written) else None
        wider = flow.common_form(t, [form, form_of(given[name])], declared)
        if isinstance(wider, Unusable):
            raise TypeCheckError(f"in this recursion, argument {name!r} {wider.reason}")
        instance.params[name] = wider
    return call_instance(t, instance, given)
