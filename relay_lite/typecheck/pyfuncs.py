"""Calling a module's Python functions. They are callbacks that take and give numpy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import UnknownNameError, suggestion
from relay_lite.ir.expr import Call
from relay_lite.ir.types import FuncType, TensorType, TupleType, Type, dim_names, forgetting
from relay_lite.runtime.container import ADT
from relay_lite.runtime.foreign import has_dlpack
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.typecheck.marshalling import Boundary, Callback, Marshaller


def find_pyfunc(pyfuncs: Mapping[str, Callable[..., Any]], name: str) -> Callable[..., Any]:
    if name not in pyfuncs:
        problem = f"Python function {name!r} not found in the module's pyfuncs"
        raise UnknownNameError(problem + suggestion(str(name), pyfuncs))
    return pyfuncs[name]


def python_callback(boundary: Boundary, call: Call) -> Callback:
    """For a typed `call_py_func`. It is for the executor to check the named dimensions."""
    takes, gives = (
        forgetting(dim_names(t), t) for t in (call.args[0].checked_type, call.attrs.out_type)
    )
    name = call.attrs.func_name

    def on_arrays(*args: Any) -> Any:
        arrays = run_task(_with_arrays(args, takes))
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
