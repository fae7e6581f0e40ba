"""Calling a module's Python functions. They are callbacks that take and give numpy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import UnknownNameError, UnsupportedError, suggestion
from relay_lite.ir.expr import Call
from relay_lite.ir.types import FuncType, TensorType, TupleType, Type, dim_names, forgetting
from relay_lite.runtime.container import ADT
from relay_lite.runtime.foreign import has_dlpack
from relay_lite.runtime.native_function import NativeFunction
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.typecheck.marshalling import Boundary, Callback, Marshaller


def find_pyfunc(pyfuncs: Mapping[str, Callable[..., Any]], name: str) -> Callable[..., Any]:
    if name not in pyfuncs:
        problem = f"Python function {name!r} not found in the module's pyfuncs"
        raise UnknownNameError(problem + suggestion(str(name), pyfuncs))
    return pyfuncs[name]


def native_function(pyfuncs: Mapping[str, Callable[..., Any]], call: Call) -> NativeFunction | None:
    """The function that a typed `call_py_func` calls, if that one is native."""
    if not isinstance(function := pyfuncs.get(call.attrs.func_name), NativeFunction):
        return None
    takes, gives = call.args[0].checked_type, call.attrs.out_type
    parts = *takes.children(), *_fields(gives)
    if gives.has_dynamic_dims or not all(isinstance(t, TensorType) for t in parts):
        problem = f"native function {call.attrs.func_name!r} cannot take {takes} and give {gives}"
        raise UnsupportedError(f"{problem}: it takes tensors, and gives tensors of static shapes")
    return function


def _fields(t: Type) -> Any:
    return t.fields if isinstance(t, TupleType) else [t]


def python_callback(boundary: Boundary, call: Call) -> Callback:
    """For a typed `call_py_func`. It is for the executor to check the named dimensions."""
    takes, gives = (
        forgetting(dim_names(t), t) for t in (call.args[0].checked_type, call.attrs.out_type)
    )
    name = call.attrs.func_name

    def on_arrays(*args: Any) -> Any:
        arrays = run_task(_with_arrays(args, takes))
        if native := native_function(boundary.mod.pyfuncs, call):
            results = [np.empty(t.concrete_shape, t.dtype) for t in _fields(gives)]
            native([np.require(array, requirements=["C", "A"]) for array in arrays], results)
            return tuple(results) if isinstance(gives, TupleType) else results[0]
        return run_task(_with_arrays(find_pyfunc(boundary.mod.pyfuncs, name)(*arrays), gives))

    signature = FuncType(takes.children(), gives)
    return Callback(on_arrays, signature, Marshaller(boundary), f"Python function {name!r}")


def _with_arrays(value: Any, t: Type) -> Task[Any]:
    """What does not fit the type is left as it is, for the check to name."""
    if isinstance(t, TupleType) and isinstance(value, ADT | tuple | list):
        if len(value) == len(t.fields):
            return tuple((yield each(map(_with_arrays, value, t.fields))))
    if isinstance(t, TensorType) and has_dlpack(value):
        return as_numpy(value)
    return value
