"""The base of scripted functions and modules, which Python can call and `relay` can compile."""

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from relay_lite import api
from relay_lite.errors import ArgumentError, TypeCheckError
from relay_lite.ir.module import IRModule, Translatable
from relay_lite.ir.span import located
from relay_lite.ir.types import ObjectType, TupleType, Type, map_type
from relay_lite.runtime.ndarray import DeviceArray
from relay_lite.script.annotations import forms_of, underlying
from relay_lite.script.conforming import bind, form_of, general
from relay_lite.script.data import wrapped
from relay_lite.script.forms import ANYTHING, Fixed, Listed, Number, is_complete
from relay_lite.script.pyfuncs import as_held
from relay_lite.script.translation.emitter import Instance
from relay_lite.script.translation.flow import is_held
from relay_lite.script.translation.source import PythonFunction
from relay_lite.script.translation.translator import Translator
from relay_lite.script.values import Finish, Scriptable, Stage, entered


@attrs.define
class TranslatedProgram:
    mod: IRModule
    gives: Type
    compile: Callable[[IRModule], Any]
    _executable: Any = None

    @property
    def executable(self) -> Any:
        self._executable = self._executable or self.compile(self.mod)
        return self._executable


class ScriptedProgram(Scriptable, Translatable):
    """It is compiled when it is first called. If its parameters are not all annotated, that happens
    once for each set of types that it is called with."""

    def __init__(self, callee: Any, python: Callable[..., Any], name: str) -> None:
        """`python` has the parameters and annotations of a call of `callee`."""
        self._callee, self._python, self._name = callee, python, name
        self._translations: dict[tuple[Type, ...], TranslatedProgram] = {}

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._python)

    def _declared(self) -> dict[str, Type]:
        """A parameter with a default and no annotation is fixed at that default."""
        forms, found = forms_of(self._python), {}
        for name, param in self._signature.parameters.items():
            form = ANYTHING if param.kind is param.VAR_POSITIONAL else forms.get(name, ANYTHING)
            if param.kind is not param.VAR_KEYWORD:
                is_fixed = form is ANYTHING and param.default is not param.empty
                found[name] = Fixed(param.default) if is_fixed else form
        return found

    def _unannotated(self) -> list[str]:
        return [name for name, form in self._declared().items() if not is_complete(form)]

    def _require_annotations(self) -> None:
        for name in self._unannotated():
            problem = f"parameter {name!r} of {self._name} needs a type annotation"
            source = PythonFunction.of(underlying(self._python))
            place = next(n for n in ast.walk(source.node.args) if getattr(n, "arg", None) == name)
            example = "such as R.Tensor((2, 3), 'float32')"
            raise TypeCheckError(located(f"{problem}, {example}", source.source.span(place)))

    def _params_for(self, given: Mapping[str, Any]) -> dict[str, Type]:
        for name, param in self._signature.parameters.items():
            if param.kind is param.VAR_KEYWORD and given[name]:
                keywords = ", ".join(given[name])
                raise ArgumentError(f"{self._name} is scripted, so **{name} cannot take {keywords}")
        params, annotated = self._declared(), forms_of(self._python)
        for name, form in params.items():
            is_left_out = given[name] is None and self._signature.parameters[name].default is None
            is_changed = name not in annotated and Fixed(given[name]) != form
            if is_left_out or is_changed or not is_complete(form):
                params[name] = _example_form(given[name], is_option=isinstance(form, Fixed))
        return params

    def _gives(self, params: Mapping[str, Type]) -> Type | None:
        """A module's hooks may change what its `forward` declares."""
        return None

    def _define(self, t: Translator, params: dict[str, Type]) -> Instance:
        def body(values: dict[str, Any]) -> Any:
            bound = inspect.BoundArguments(self._signature, values)
            return self._run(t, bound.args, bound.kwargs, None)

        return t.define_global(self, self._name, params, self._gives(params), body)

    def _translate(self, params: dict[str, Type]) -> TranslatedProgram:
        t = Translator({self: "main", None: self._name})
        gives = self._define(t, params).result
        assert gives is not None
        self._check(t)
        return TranslatedProgram(t.module(), t.unifier.resolve(gives), self._compile)

    def _check(self, t: Translator) -> None:
        """Lets a subclass check what the translation has not reached."""

    def _translation(self, params: dict[str, Type] | None = None) -> TranslatedProgram:
        if params is None:
            self._require_annotations()
            params = self._declared()
        if (key := tuple(params.values())) not in self._translations:
            self._translations[key] = self._translate(params)
        return self._translations[key]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = bind(self._name, self._signature, args, kwargs).arguments
        translation = self._translation(params := self._params_for(given))
        held = (as_held(given[name], form) for name, form in params.items() if is_held(form))
        with entered(Stage()):
            return _result(translation.executable(*held), translation.gives)

    def _run(self, t: Any, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish) -> Any:
        return t.call(self._callee, args, kwargs, finish)

    def _scripted_call(
        self, t: Any, args: Sequence[Any], kwargs: Mapping[str, Any], finish: Finish
    ) -> Any:
        return self._run(t, args, kwargs, finish)

    def _compile(self, mod: IRModule) -> Any:
        return api.compile(mod)

    def _as_module(self) -> IRModule:
        return self._translation().mod.clone()

    @property
    def mod(self) -> IRModule:
        """Its IR."""
        return self._as_module()

    @property
    def kernel_count(self) -> int:
        count: int = self._translation().executable.kernel_count
        return count

    def __repr__(self) -> str:
        return f"<scripted {self._name}>"


def _example_form(value: Any, is_option: bool) -> Type:
    """Flags and strings are built in, and so are integers where the parameter has a default."""
    built_in = (bool, str, *[int] * is_option)

    def change(part: Type) -> Type:
        is_kept = part.children() or (isinstance(part, Fixed) and type(part.value) in built_in)
        return part if is_kept else general(part)

    with entered(Stage()):
        return map_type(form_of(wrapped(value)), change)


def _result(value: Any, form: Type) -> Any:
    if isinstance(form, TupleType):
        return (list if isinstance(form, Listed) else tuple)(map(_result, value, form.fields))
    if isinstance(form, Fixed):
        return form.value
    if isinstance(value, DeviceArray) or isinstance(form, ObjectType):
        return value
    result = wrapped(value)
    if isinstance(form, Number):
        result.is_number = True
    return result
