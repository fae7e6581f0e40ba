"""`@R.ir_module`: a class of scripted functions and Python ones, as one `IRModule`."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import attrs

from relay_lite import build_module
from relay_lite.errors import ArgumentError
from relay_lite.ir.module import IRModule, Translatable
from relay_lite.ir.types import Type
from relay_lite.script.functions import ScriptedFunction, forwarding_to
from relay_lite.script.program import Program, Translation
from relay_lite.script.pyfuncs import PyFunc, PythonCall
from relay_lite.script.translation.translator import Translator
from relay_lite.script.values import Scriptable
from relay_lite.typecheck.infer import infer_types
from relay_lite.typecheck.pyfuncs import find_pyfunc


class BasePyModule(Translatable):
    """An instance of an `@R.ir_module` class. Its functions run compiled, and its pyfuncs get it as
    `self`. The class need not name this as its base."""

    _definition: "ModuleClass"
    _placement: tuple[Any, Any] = None, None

    def __init__(self, device: Any = None, target: Any = None) -> None:
        self._placement = target, device

    @property
    def pyfuncs(self) -> dict[str, PyFunc]:
        return {name: getattr(self, name) for name in self._definition._pyfunc_names}

    def call_py_func(self, name: str, args: Sequence[Any]) -> Any:
        """Calls one of the pyfuncs directly, and gives what it returns."""
        if not isinstance(args, list | tuple):
            raise ArgumentError(f"expected a list of arguments, got {type(args).__name__}")
        function: Any = find_pyfunc(self.pyfuncs, name)
        return function.direct(*args)

    def _as_module(self) -> IRModule:
        return self._definition._bound_to(self, self._definition)


class _Entry:
    """A scripted function, as an attribute of an instance."""

    def __init__(self, function: ScriptedFunction) -> None:
        self._function = function

    def __get__(self, instance: BasePyModule | None, owner: Any = None) -> Any:
        if instance is None:
            return self._function
        return vars(instance).setdefault(
            self._function._name, _BoundFunction(self._function, instance)
        )


class _BoundFunction(Program):
    def __init__(self, function: ScriptedFunction, instance: BasePyModule) -> None:
        super().__init__(function, function._python, function._name)
        self._instance = instance

    def _translate(self, params: dict[str, Type]) -> Translation:
        own, (target, device) = self._callee._translation(params), self._instance._placement
        mod = self._instance._definition._bound_to(self._instance, own.mod)
        return Translation(
            mod, own.gives, lambda mod: build_module.compile(mod, None, target, device)
        )


class ModuleClass(IRModule):
    """It is the module, and calling it makes an instance of the class."""

    def __init__(self, cls: type) -> None:
        found = {
            name: x
            for base in reversed(cls.__mro__[:-1])
            for name, x in vars(base).items()
            if base is not BasePyModule
        }
        self._default = functools.cache(self.__call__)
        self._pyfunc_names = [name for name, x in found.items() if isinstance(x, PyFunc)]
        # What scripted code sees as the class, and as `self`.
        members = type(cls.__name__, (_Members,), {})()
        vars(members).update({name: x for name, x in found.items() if not name.startswith("__")})
        self._methods = {self._on_default(name, found[name]): name for name in self._pyfunc_names}
        vars(members).update({name: function for function, name in self._methods.items()})
        scripted = {
            n: ScriptedFunction(x._plain, members)
            for n, x in found.items()
            if isinstance(x, ScriptedFunction)
        }
        vars(members).update(scripted)

        bases = (cls,) if issubclass(cls, BasePyModule) else (cls, BasePyModule)
        entries = {name: _Entry(function) for name, function in scripted.items()}
        self._class = type(
            cls.__name__, bases, {**entries, "_definition": self, "__module__": cls.__module__}
        )
        self.__doc__ = cls.__doc__

        t = Translator({function: name for name, function in scripted.items()})
        t.pyfuncs.update({name: PythonCall(function) for function, name in self._methods.items()})
        for function in scripted.values():
            function._require_annotations()
            function._define(t, function._declared())
        mod = t.module()
        if len(scripted) == 1 and "main" not in mod:
            mod["main"] = forwarding_to(mod, *scripted)
        super().__init__()
        self.update(infer_types(mod))

    def _on_default(self, name: str, method: PyFunc) -> PyFunc:
        def call(*args: Any, **kwargs: Any) -> Any:
            return method.function(self._default(), *args, **kwargs)

        call.__name__ = name
        vars(call)["__wrapped__"] = method.__get__(self).function  # For its annotations.
        return PyFunc(call, method.tensors)

    def _bound_to(self, instance: BasePyModule, mod: IRModule) -> IRModule:
        mod = mod.clone()
        for key, entry in mod.pyfuncs.items():
            if isinstance(entry, PythonCall) and (name := self._methods.get(entry.function)):
                mod.pyfuncs[key] = attrs.evolve(entry, function=getattr(instance, name))
        return mod

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._class(*args, **kwargs)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._class)

    def __getattr__(self, name: str) -> Any:
        if name == "_class":
            raise AttributeError(name)
        return getattr(self._class, name)


class _Members(Scriptable):
    pass


def ir_module(cls: Any) -> ModuleClass:
    """Makes a module of a class's `@R.function`s, with its `@R.pyfunc` methods as the pyfuncs."""
    if not inspect.isclass(cls):
        raise ArgumentError(f"R.ir_module takes a class, not a {type(cls).__name__}")
    return ModuleClass(cls)
