"""The functions of Python and its libraries that scripted code may call.

Each is pure, so to call it once while scripting is the same as to call it in every run.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from relay_lite import ops
from relay_lite.errors import TypeCheckError, UnsupportedError
from relay_lite.ir.types import Type
from relay_lite.script import annotations
from relay_lite.script.arithmetic import as_index, choice, kind_of, on_number, shape_of, to_number
from relay_lite.script.conforming import form_of
from relay_lite.script.forms import NUMBER_TYPES, shown
from relay_lite.script.translation.flow import is_held, truth
from relay_lite.script.values import EagerTensor, Opaque, StagedTensor, stage


@attrs.frozen(eq=False)
class StagedRange:
    start: Any
    stop: Any
    step: Any

    def __reversed__(self) -> "StagedRange":
        count = -((self.start - self.stop) // self.step)
        last = self.start + (choice(count > 0, count, 0) - 1) * self.step
        return StagedRange(last, self.start - self.step, -self.step)

    def _misused(self, *args: Any) -> NoReturn:
        raise UnsupportedError("a range that a run decides can only be reversed, or looped over")

    __bool__ = __eq__ = __getitem__ = __iter__ = __len__ = _misused
    __hash__ = object.__hash__


def _range(first: Any, stop: Any = None, step: Any = 1) -> StagedRange:
    start, stop = (0, first) if stop is None else (first, stop)
    return StagedRange(*map(as_index, (start, stop, step)))


def _reversed(items: Any) -> Any:
    if isinstance(items, StagedRange):
        return reversed(items)
    return items[::-1] if isinstance(items, range) else list(reversed(items))


def _isinstance(value: Any, classes: Any) -> bool:
    """As it would be eagerly."""
    if isinstance(value, Opaque):
        raise UnsupportedError(f"only a run knows the class of this {shown(value.form)}")
    if not isinstance(value, StagedTensor):
        return isinstance(value, classes)
    tensor = np.ndarray if value.is_array else EagerTensor
    return issubclass(NUMBER_TYPES[kind_of(value)] if value.is_number else tensor, classes)


def _getattr(whole: Any, name: str, *default: Any) -> Any:
    return default[0] if default and not hasattr(whole, name) else stage().attribute(whole, name)


def _len(value: Any) -> Any:
    if isinstance(value, StagedTensor) and not value.type.shape:
        raise TypeCheckError("a scalar has no length")
    return shape_of(value)[0] if isinstance(value, StagedTensor) else len(value)


def _extreme(beats: Callable[[Any, Any], Any], *args: Any, **options: Any) -> Any:
    if options or (len(args) == 1 and isinstance(args[0], StagedTensor)):
        raise UnsupportedError("min and max take only scalars here; a tensor has .min() and .max()")
    values = args[0] if len(args) == 1 else args
    return functools.reduce(lambda best, x: choice(truth(beats(x, best)), x, best), values)


def _rounded(name: str, x: Any) -> Any:
    return to_number(on_number(name, x) if kind_of(x) == 2 else x, 1)


def _listed(iterate: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *args, **kwargs: list(iterate(*args, **kwargs))


_ON_ANY_VALUES: dict[Any, Callable[..., Any]] = {
    **{each: each for each in (abs, list, slice, sum, tuple, math.prod)},
    **{each: _listed(each) for each in (enumerate, zip)},
    isinstance: _isinstance,
    reversed: _reversed,
    getattr: _getattr,
    annotations.Tensor: annotations.Tensor,
}
_ON_STAGED: dict[Any, Callable[..., Any]] = {
    bool: truth,
    int: lambda x: to_number(x, 1),
    float: lambda x: to_number(x, 2),
    len: _len,
    divmod: lambda a, b: (a // b, a % b),
    pow: operator.pow,
    max: functools.partial(_extreme, operator.gt),
    min: functools.partial(_extreme, operator.lt),
    range: _range,
    math.ceil: functools.partial(_rounded, "ceil"),
    math.floor: functools.partial(_rounded, "floor"),
    **{
        getattr(math, name): functools.partial(on_number, name)
        for name in ("cos", "erf", "exp", "log", "sin", "sqrt", "tanh")
    },
}
_ON_KNOWN = {*_ON_STAGED, all, any, hasattr, round, sorted, str}
_CHANGING = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_PURE_METHODS = {
    np.ndarray: "astype copy flatten item max mean min reshape sum swapaxes transpose",
    np.generic: "astype item",
    dict: "get items keys values",
}


def _is_pure(function: Any) -> bool:
    name, receiver = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if function in _ON_KNOWN or receiver is math or isinstance(receiver, str):
        return True
    if isinstance(function, type) and issubclass(function, Type):
        return True
    if vars(np).get(name) is function:
        return name not in _CHANGING and not name.startswith(("save", "set"))
    return any(name in _PURE_METHODS.get(cls, "").split() for cls in type(receiver).__mro__)


def _on_read_only(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Many of numpy's functions can be told to write to an argument, in one way or another."""

    def guarded(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            (value := value.view()).flags.writeable = False
        return value

    return function(*map(guarded, args), **{key: guarded(x) for key, x in kwargs.items()})


def builtin_for(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What to call in its place, if it is one of these."""
    if function in _ON_ANY_VALUES:
        return _ON_ANY_VALUES[function]
    if not _is_pure(function) or "out" in kwargs:
        return None
    if not is_held(form_of([*args, *kwargs.values()])):
        return functools.partial(_on_read_only, function)
    if function not in _ON_STAGED:
        name = function.__name__
        advice = f"R.{name}" if hasattr(ops, name) else "R's operators, or an @R.pyfunc"
        raise UnsupportedError(f"{name} takes only what is known while scripting; use {advice}")
    return _ON_STAGED[function]
