"""`R.name`: each of `relay`'s builders, as a function of tensors, arrays and numbers."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from relay_lite import op
from relay_lite.errors import ArgumentError, no_attribute, suggestion
from relay_lite.ir import builders
from relay_lite.ir.expr import Constant, Expr
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.script import indexing
from relay_lite.script.arithmetic import alike, apply, as_dtype, is_number, operands, sizes_for
from relay_lite.script.conforming import bind
from relay_lite.script.values import Staged, Tensor, stage

OPERATORS: dict[Any, Callable[..., Any]] = {}
"""What scripted code may call with tensors, under itself and under its builder."""

_ALIKE = {"lhs", "rhs", "x", "y"}
_COUNTED = {"start", "stop", "step"}


def is_built(value: Any) -> bool:
    """Whether it belongs to a program that is being built by hand."""
    parts = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(part, Expr) and not isinstance(part, Constant) for part in parts)


def _attribute(value: Any) -> Any:
    if isinstance(value, Tensor) and not isinstance(value, Staged):
        return as_numpy(value).tolist()
    if isinstance(value, Tensor) and not value.type.shape:
        return sizes_for([value])
    if not isinstance(value, tuple | list):
        return value
    return sizes_for([stage().sizes.get(x, x) if isinstance(x, str) else x for x in value])


def _operands(
    build: Callable[..., Any], given: dict[str, Any], tensors: set[str]
) -> dict[str, Any]:
    """Those of a call's arguments that are no attributes, as tensors."""
    if build is op.concatenate:
        return {"data": alike(*given["data"])}
    if build is op.arange:
        dtype, counted = given.get("dtype", "float32"), given.keys() & _COUNTED
        return {n: given[n].astype(dtype) for n in counted if isinstance(given[n], Tensor)}
    own, paired = ([name for name in given if name in names] for names in (tensors, _ALIKE))
    found = dict(zip(own, operands([given[name] for name in own]), strict=True))
    found.update(zip(paired, alike(*map(given.get, paired)) if paired else (), strict=True))
    if is_number(given.get("indices")):
        found["indices"] = as_dtype(given["indices"], "int64")
    return found


def _operator(build: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(build)
    params = signature.parameters
    tensors = {"pad_value", *(n for n in params if "Expr" in str(params[n].annotation))} - _ALIKE

    @functools.wraps(build, assigned=("__name__", "__qualname__", "__doc__"))
    def on_tensors(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_built, (*args, *kwargs.values()))):
            return build(*args, **kwargs)
        for key in kwargs.keys() - params:
            raise ArgumentError(f"{build.__name__} has no parameter {key}{suggestion(key, params)}")
        given = bind(build.__name__, signature, args, kwargs).arguments
        ready = _operands(build, given, tensors)
        return apply(
            build, **{n: _attribute(x) for n, x in given.items() if n not in ready}, **ready
        )

    OPERATORS[build] = OPERATORS[on_tensors] = on_tensors
    return on_tensors


class _Family(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise no_attribute("relay_lite.script", name, vars(self))


def _family(module: ModuleType) -> dict[str, Any]:
    builds = {name: getattr(module, name) for name in module.__all__}
    return {
        name: _Family(**_family(x))
        if isinstance(x, ModuleType)
        else OPERATORS.get(x) or _operator(x)
        for name, x in builds.items()
        if x is not op.call_py_func
    }


def const(value: Any, dtype: str | None = None) -> Any:
    """A tensor. As with `relay.const`, 64 bits are narrowed to 32 unless a dtype is given."""
    if isinstance(value, Staged) and isinstance(value, Tensor):
        return value.astype(dtype) if dtype else alike(value)[0]
    source = as_numpy(value) if dtype and isinstance(value, Tensor) else value
    return stage().tensor(as_numpy(builders.const(source, dtype).data))


def as_tuple(*fields: Any) -> tuple[Any, ...]:
    """Its arguments, as a tuple."""
    return fields


_ALL = _family(op)
BY_NAME = vars(_ALL["nn"]) | _ALL | {"const": const, "matmul": indexing.matmul, "tuple": as_tuple}
OPERATORS |= {each: each for each in (const, indexing.matmul, as_tuple)} | {builders.const: const}
