"""Running passes. Scopes and types are checked after each one, and a failure names the pass."""

import contextvars
import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

import attrs

from relay_lite._progress import tracked
from relay_lite._walk import collector_paused
from relay_lite.errors import ArgumentError, InternalError, TypeCheckError
from relay_lite.ir.expr import Function
from relay_lite.ir.module import IRModule
from relay_lite.runtime import devices
from relay_lite.typecheck.infer import infer_types

_ENTERED: contextvars.ContextVar[tuple["PassContext", ...]]
_ENTERED = contextvars.ContextVar("pass contexts", default=())
_DEFINITIONS = "functions", "type_definitions", "pyfuncs"


class PassContext:
    """Decides, within a `with` block, which passes of a `Sequential` run.

    One runs if its level is at most `opt_level` or it is required by name, unless it is disabled.
    With a `fallback_device`, building puts every call that is not marked on that one.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        *,
        fallback_device: object = None,
    ) -> None:
        if not isinstance(opt_level, int) or opt_level < 0:
            raise ArgumentError(f"opt_level must be a whole number from 0, not {opt_level!r}")
        self.opt_level = opt_level
        self.required_pass = _names(required_pass)
        self.disabled_pass = _names(disabled_pass)
        self.fallback_device = None if fallback_device is None else devices.device(fallback_device)

    @staticmethod
    def current() -> "PassContext":
        entered = _ENTERED.get()
        return entered[-1] if entered else PassContext()

    def _enables(self, info: "PassInfo") -> bool:
        wanted = info.opt_level <= self.opt_level or info.name in self.required_pass
        return wanted and info.name not in self.disabled_pass

    def __enter__(self) -> Self:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _ENTERED.set(_ENTERED.get()[:-1])


def _names(names: Iterable[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        raise ArgumentError(f"expected a list of pass names, such as [{names!r}]")
    return tuple(names or ())


@attrs.frozen
class PassInfo:
    name: str
    opt_level: int


class Pass:
    """A function from a module to a new, type-checked module. Called directly, it always runs."""

    def __init__(self, info: PassInfo, transform: Callable[[IRModule, PassContext], IRModule]):
        self.info = info
        self._transform = transform

    @collector_paused()
    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            got = type(mod).__name__
            raise ArgumentError(f"a pass takes an IRModule, not a {got}; use IRModule.from_expr")
        return self._run(infer_types(mod), PassContext.current())

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        """Runs on a module that is already checked."""
        result = self._transform(mod.clone(), context)
        if not isinstance(result, IRModule):
            raise InternalError(
                f"pass {self.info.name} gave a {type(result).__name__}, not a module"
            )
        result.pyfuncs = mod.pyfuncs | result.pyfuncs  # A pass need not know of them.
        if all(getattr(result, part) == getattr(mod, part) for part in _DEFINITIONS):
            return mod
        try:
            return infer_types(result)
        except TypeCheckError as problem:
            raise InternalError(f"pass {self.info.name} broke the program: {problem}") from problem

    def __repr__(self) -> str:
        return f"<pass {self.info.name}, level {self.info.opt_level}>"


class Sequential(Pass):
    """Runs, in order, those of `passes` that the current `PassContext` enables."""

    def __init__(
        self, passes: Iterable[Pass] | None = None, opt_level: int = 0, name: str = "sequential"
    ) -> None:
        self.info = PassInfo(name, opt_level)
        self.passes = tuple(passes) if isinstance(passes, Iterable) else (passes,) if passes else ()
        for step in self.passes:
            if not isinstance(step, Pass):
                raise ArgumentError(
                    f"{step!r} is not a pass; a pass is made by a call: InferType()"
                )

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in tracked(self.passes, "running passes"):
            if context._enables(step.info):
                mod = step._run(mod, context)
        return mod


def InferType() -> Pass:
    """Gives every node its `checked_type`, and fills in the annotations that were left out."""
    return Pass(PassInfo("InferType", 0), lambda mod, context: mod)


def is_primitive(node: object) -> bool:
    """Whether `node` is a function that fusion made: the body of one kernel."""
    return isinstance(node, Function) and bool(node.attrs.get("Primitive"))


def for_each_function(
    info: PassInfo, transform: Callable[[Function, IRModule, PassContext], Function]
) -> Pass:
    def run(mod: IRModule, context: PassContext) -> IRModule:
        changed = {var: transform(old, mod, context) for var, old in mod.functions.items()}
        return IRModule(changed, mod.type_definitions)

    return Pass(info, run)


def module_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None
) -> Any:
    """Makes a pass of `f(mod, ctx)`, or of a class with a method `transform_module(mod, ctx)`."""
    return _decorator(Pass, "transform_module", pass_func, opt_level, name)


def function_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None
) -> Any:
    """Makes a pass that applies `f(func, mod, ctx)` to each global function. A class with a method
    `transform_function(func, mod, ctx)` serves too."""
    return _decorator(for_each_function, "transform_function", pass_func, opt_level, name)


def _decorator(
    make: Callable[..., Pass], method: str, target: Any, opt_level: int | None, name: str | None
) -> Any:
    if opt_level is None:
        raise ArgumentError("a pass needs an opt_level")
    if target is None:
        return lambda target: _decorator(make, method, target, opt_level, name)
    info = PassInfo(name or target.__name__, opt_level)
    if not isinstance(target, type):
        return make(info, target)

    @functools.wraps(target, updated=())
    def instantiate(*args: Any, **kwargs: Any) -> Pass:
        return make(info, getattr(target(*args, **kwargs), method))

    return instantiate
