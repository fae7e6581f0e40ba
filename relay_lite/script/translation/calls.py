"""Translating a call, which depends on the kind of thing that is called."""

import functools
import sys
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs

from relay_lite import ops
from relay_lite.errors import ArgumentError, TypeCheckError, UnsupportedError
from relay_lite.ir.adt import Constructor
from relay_lite.ir.expr import GlobalVar
from relay_lite.script import annotations
from relay_lite.script.conforming import form_of
from relay_lite.script.data import PreludeValue
from relay_lite.script.forms import ANYTHING, shown
from relay_lite.script.operators import OPERATORS
from relay_lite.script.pyfuncs import as_pyfunc, call_py_func
from relay_lite.script.translation.emitter import Emitter
from relay_lite.script.translation.inlining import inline
from relay_lite.script.translation.instances import applied
from relay_lite.script.translation.python_builtins import builtin_for
from relay_lite.script.translation.python_calls import call_by_name, call_directly
from relay_lite.script.translation.source import PythonFunction
from relay_lite.script.values import Finish, Opaque, Scriptable, Staged, TensorValue


def call(
    t: Emitter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish = None
) -> Any:
    match function:
        case Scriptable():
            return function._scripted_call(t, args, kwargs, finish)
        case functools.partial(func=inner, args=first, keywords=named):
            return call(t, inner, [*first, *args], {**named, **kwargs}, finish)
        case types.MethodType() if not isinstance(function.__self__, TensorValue):
            return call(t, function.__func__, [function.__self__, *args], kwargs, finish)
    if source := _source_of(function):
        return inline(t, source, args, kwargs, finish)
    result = _call_without_source(t, function, args, kwargs)
    return finish(result) if finish else result


def _source_of(function: Any) -> PythonFunction | None:
    if isinstance(function, PythonFunction):
        return function
    if not isinstance(function, types.FunctionType):
        return None
    if hasattr(function, "_forward"):  # Its wrapper makes a tensor of each array.
        forward = PythonFunction.of(function._forward)
        everything = dict.fromkeys([*forward.signature.parameters, "return"], ANYTHING)
        return attrs.evolve(forward, forms=everything | dict(forward.forms))
    package = function.__globals__.get("__name__", "").partition(".")[0]
    is_a_librarys = package in ("relay_lite", "numpy", "torch", *sys.stdlib_module_names)
    return None if is_a_librarys else PythonFunction.of(function)


def _call_without_source(
    t: Emitter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if isinstance(function, type) and issubclass(function, PreludeValue):
        function = function.made_by()
    if isinstance(function, Opaque | Constructor | GlobalVar):
        if kwargs:
            raise ArgumentError("a function value takes its arguments by position")
        return applied(t, function, args)
    if isinstance(function, Staged) or not callable(function):
        raise TypeCheckError(f"{shown(form_of(function))} cannot be called")
    if function is call_py_func or function is ops.call_py_func:
        return call_by_name(t, *args, **kwargs)
    if in_python := as_pyfunc(function):
        return call_directly(t, in_python, args, kwargs)
    if function is super and not args:
        first = next(iter(t.frame.function.signature.parameters))
        return super(t.frame.read("__class__"), t.frame.read(first))
    if isinstance(function, types.MethodType | annotations.Generic):
        return function(*args, **kwargs)
    if isinstance(function, Hashable):
        if known := OPERATORS.get(function) or builtin_for(function, args, kwargs):
            return known(*args, **kwargs)
    if method := _source_of(type(function).__call__):
        return inline(t, method, [function, *args], kwargs)
    name = getattr(function, "__qualname__", type(function).__name__)
    advice = (
        "write `items = [*items, item]`" if name == "list.append" else "an @R.pyfunc can make it"
    )
    raise UnsupportedError(f"a call of {name} cannot be scripted; {advice}")
