"""What builders share: helpful errors for a wrong call, and ways to read an argument."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

from relay_lite.errors import ArgumentError, suggestion
from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Constant, Expr, Tuple

Tensors: TypeAlias = Expr | TupleWrapper | Sequence[Expr]
_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def builder(
    build: Callable[_Params, _Result], name: str | None = None
) -> Callable[_Params, _Result]:
    """`build`, failing with an error of ours when a call does not fit its signature."""
    build.__name__ = build.__qualname__ = name or build.__name__

    @functools.wraps(build)
    def checked(*args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
        try:
            return build(*args, **kwargs)
        except TypeError as problem:
            if problem.__traceback__ and problem.__traceback__.tb_next:
                raise  # It came from inside.
            known = inspect.signature(build).parameters
            hints = (suggestion(key, known) for key in kwargs if key not in known)
            raise ArgumentError(str(problem).partition(". Did")[0] + next(hints, "")) from None

    return checked


def is_computed(argument: object) -> bool:
    """Whether a list of numbers is known only at run time, which takes a `dyn.` operator."""
    return isinstance(argument, Expr) and not isinstance(argument, Constant)


def unwrapped(argument: Any) -> Any:
    """A `Constant` as Python's lists, or as its number if it has only one."""
    if not isinstance(argument, Constant):
        return argument
    array = argument.data.numpy()
    return array.item() if array.size == 1 else array.tolist()


def as_tuple(tensors: Tensors) -> Expr:
    if isinstance(tensors, TupleWrapper):
        return tensors.astuple()
    return tensors if isinstance(tensors, Expr) else Tuple(tensors)
