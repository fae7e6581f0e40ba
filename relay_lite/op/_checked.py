"""Helpful errors for a builder that is called wrongly."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from relay_lite.errors import ArgumentError, suggestion
from relay_lite.ir.expr import Constant, Expr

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
