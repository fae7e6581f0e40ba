"""`R.script`."""

import copy
import inspect
from typing import Any, NoReturn

import numpy as np

from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.ir.types import Type
from relay_lite.runtime.ndarray import NDArray
from relay_lite.script.conforming import bind
from relay_lite.script.functions import function
from relay_lite.script.hooks import check_definitions
from relay_lite.script.modules import Module
from relay_lite.script.program import Program
from relay_lite.script.pyfuncs import original
from relay_lite.script.translation.translator import Translator


def _snapshot(value: Any, copies: dict[int, Any]) -> Any:
    """What is compiled later must not see a weight or a hook that has changed since."""
    result: Any
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, Module):
        result = copies[id(value)] = copy.copy(value)
        vars(result).update(_snapshot(dict(vars(value)), copies), _original=value)
    elif isinstance(value, np.ndarray):
        result = np.array(value)
        result.flags.writeable = False  # So a constant need not copy it again.
    elif isinstance(value, NDArray):
        result = copy.deepcopy(value)
    elif type(value) is dict:
        return {key: _snapshot(part, copies) for key, part in value.items()}
    elif type(value) in (list, tuple):
        return type(value)(_snapshot(part, copies) for part in value)
    else:
        return value
    copies[id(value)] = result
    return result


class ScriptedModule(Program):
    """Calling it runs its hooks, and calling its `forward` does not. Its submodules and its other
    methods are scripted too."""

    def __init__(self, module: Module, scripted: dict[int, "ScriptedModule"]) -> None:
        super().__init__(module, module.forward, f"{type(module).__name__}.forward")
        self._scripted = scripted
        self._examples: dict[str, Type] = {}

    def _translation(self, params: dict[str, Type] | None = None) -> Any:
        return super()._translation(params or self._examples or None)

    def _check(self, t: Translator) -> None:
        for _, module in self._callee.named_modules():
            if module._hooks and id(module) not in t.called_modules:
                if not (scripted := self._scripted[id(module)])._unannotated():
                    scripted._translation()

    def _seen(self, value: Any) -> Any:
        if isinstance(value, Module):
            return self._scripted[id(value)]
        if isinstance(value, dict):
            return {key: self._seen(part) for key, part in value.items()}
        return type(value)(map(self._seen, value)) if type(value) in (list, tuple) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_callee" not in vars(self):
            raise AttributeError(name)
        value = getattr(module := self._callee, name)
        if (
            inspect.ismethod(value)
            and value.__self__ is module
            and (name == "forward" or not hasattr(Module, name))
        ):
            return vars(self).setdefault(
                name, Program(value, value, f"{type(module).__name__}.{name}")
            )
        has_modules = next(Module.named_modules(value), None)
        return self._seen(value) if has_modules else getattr(original(module), name)

    def register_forward_hook(self, hook: Any) -> NoReturn:
        raise UnsupportedError(
            "a scripted module's hooks are compiled in; register them, then script"
        )

    register_forward_pre_hook = register_forward_hook


def script(module: Any, *example_inputs: Any) -> Any:
    """The module as it is now, with its weights and its hooks, as a compiled program.

    If `forward` is not annotated, `example_inputs` give the types for its IR.
    """
    if isinstance(module, Program):
        return module
    if inspect.isfunction(module):
        return function(module)
    if not isinstance(module, Module):
        got = (
            f"the class {module.__name__}"
            if inspect.isclass(module)
            else f"a {type(module).__name__}"
        )
        raise ArgumentError(f"R.script takes an instance of R.Module, not {got}")
    root = _snapshot(module, {})
    scripted: dict[int, ScriptedModule] = {}
    for path, each in root.named_modules():
        vars(each)["_path"] = path
        check_definitions(each)
        scripted[id(each)] = ScriptedModule(each, scripted)
    result = scripted[id(root)]
    if example_inputs:
        result._examples = result._params_for(
            bind(result._name, result._signature, example_inputs, {}).arguments
        )
    if example_inputs or not result._unannotated() or type(root).forward is Module.forward:
        result._translation()
    return result
