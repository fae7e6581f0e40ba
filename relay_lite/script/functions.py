"""`@R.function`."""

import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Function, GlobalVar, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import Type, bound_dim_names, dim_names, forgetting
from relay_lite.script.annotations import forms_of, note_surroundings
from relay_lite.script.conforming import Sizes, bound_arguments
from relay_lite.script.forms import ANYTHING, Fixed, is_complete, plain
from relay_lite.script.operators import OPERATORS
from relay_lite.script.program import Program
from relay_lite.script.translation.instances import call_instance
from relay_lite.script.translation.source import NotYetDefinedError, PythonFunction
from relay_lite.script.translation.translator import Translator
from relay_lite.script.values import Finish
from relay_lite.typecheck.infer import infer_types


class ScriptedFunction(Program):
    """`__wrapped__` is the Python function, which runs eagerly on `R.const`s."""

    def __init__(self, python: types.FunctionType, members: Any = None) -> None:
        """`members` are those of the `@R.ir_module` class that it is in."""
        source = PythonFunction.of(python)
        self._outer, self._members = source.lookup, members
        self._captured: dict[str, Any] = {}
        self._not_yet: set[str] = set()
        own = attrs.evolve(source, lookup=self._lookup, owner=members)
        is_method = members and next(iter(source.signature.parameters), None) == "self"
        callee = functools.partial(own, members) if is_method else own
        functools.update_wrapper(self, python, updated=())
        super().__init__(
            callee, types.MethodType(python, members) if is_method else python, python.__name__
        )
        self._source, self._plain = source, python

    def _lookup(self, name: str) -> Any:
        """A name keeps the value that it had when the function was first scripted."""
        if self._members is not None and name == type(self._members).__name__:
            return self._members
        if isinstance(member := getattr(self._members, name, None), ScriptedFunction):
            return member
        if name == self._name and self._members is None:
            return self
        if name in self._not_yet:
            raise NotYetDefinedError(f"{name} is defined further down")
        if name not in self._captured:
            self._captured[name] = self._outer(name)
        return self._captured[name]

    def _check_now(self) -> None:
        """Unless it uses a name that is defined further down, its errors come at its definition."""
        self._not_yet = self._source.defined_below()
        try:
            self._translation()
        except NotYetDefinedError:
            self._captured.clear()
        finally:
            self._not_yet = set()

    def _gives(self, params: Mapping[str, Type]) -> Type | None:
        gives = forms_of(self._python).get("return", ANYTHING)
        unbound = dim_names(gives) - bound_dim_names(map(plain, params.values()))
        return forgetting(unbound, gives) if is_complete(gives) else None

    def _scripted_call(
        self, t: Translator, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish
    ) -> Any:
        params = self._declared()
        if self._unannotated() or any(isinstance(form, Fixed) for form in params.values()):
            return t.call(self._callee, args, kwargs, finish)
        sizes: Sizes = {}
        given = bound_arguments(self._python, args, kwargs, sizes).arguments
        result = call_instance(t, self._define(t, params), given, sizes)
        return finish(result) if finish else result

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._members is None and _takes_a_module(self._python):
            return self._python(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_method = instance is not None and self._members is None and _takes_a_module(self._python)
        return types.MethodType(self._python, instance) if is_method else self

    def _as_module(self) -> IRModule:
        """It has the function as `main`, and under its own name too."""
        mod = super()._as_module()
        if self._name.isidentifier() and self._name not in mod:
            mod[self._name] = forwarding_to(mod, "main")
        return infer_types(mod)


def forwarding_to(mod: IRModule, name: str) -> Function:
    params = [Var(param.name_hint, param.checked_type) for param in mod[name].params]
    return Function(params, GlobalVar(name)(*params), mod[name].ret_type)


def _takes_a_module(python: Any) -> bool:
    """As a method or a hook does. Such a function is scripted with its module."""
    return next(iter(inspect.signature(python).parameters), None) in ("self", "module")


def function(python: Any) -> Any:
    """Scripts a function from its source. Its parameters need annotations."""
    if isinstance(python, PythonFunction):  # It is nested in one that is being scripted.
        return python
    python = getattr(python, "__func__", python) if isinstance(python, staticmethod) else python
    if not inspect.isfunction(python):
        raise ArgumentError(f"R.function takes a function, not a {type(python).__name__}")
    note_surroundings(python)
    scripted = ScriptedFunction(python)
    is_in_a_class = python.__qualname__.rpartition(".")[0].rpartition(".")[2] not in (
        "",
        "<locals>",
    )
    if not (is_in_a_class or _takes_a_module(python)):
        scripted._check_now()
    return scripted


OPERATORS[function] = function
