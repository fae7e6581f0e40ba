"""Calling a function outside the compiled code, between a graph's kernels.

Every such function is called in one way: it gets its operands, and buffers for its results, as
arrays on the host. Assertions, entropy, a module's Python functions and native functions differ
only in what they do with those.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.executable.actions import Action, Place
from relay_lite.graph_exec.executable.results import Objects
from relay_lite.graph_exec.plan.layout import Slot
from relay_lite.ir.dims import evaluate
from relay_lite.ir.expr import Call
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, flattened, leaves, nested
from relay_lite.ops.effects import Assert, Entropy
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.native_function import NativeFunction
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.marshalling import Boundary, Callback
from relay_lite.typecheck.pyfuncs import native_function, python_callback

ExternalFunction: TypeAlias = Callable[[list[Any], list[Any]], None]
"""It takes the operands and the results, with tuples flattened. It fills each array among the
results, and puts each result that is an object in place of a `None`. It keeps no array."""


@attrs.frozen(eq=False)
class ExternalCall(Action):
    call: Call
    operands: Sequence[Place | Slot]
    results: Sequence[Place | Slot]
    function: ExternalFunction | None = None
    """It is there once the action is bound."""

    def bound(self, pyfuncs: Mapping[str, Callable[..., Any]]) -> Action:
        return attrs.evolve(self, function=_function_of(self.call, pyfuncs))

    @property
    def calls_python(self) -> bool:
        return not (
            isinstance(self.call.attrs, Assert | Entropy)
            or isinstance(self.function, NativeFunction)
        )

    @functools.cached_property
    def types(self) -> tuple[list[Any], list[Any]]:
        """The types of the operands, and those of the results."""
        call = self.call
        return [*leaves([x.checked_type for x in call.args])], [*leaves(call.checked_type)]

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        def shaped(data: Array, t: TensorType) -> Array:
            shape = [evaluate(size, workspaces[0].sizes) for size in t.exact_shape]
            return data.view(t.dtype).reshape(shape)

        assert self.function is not None
        for workspace in workspaces:
            workspace.raise_any_failure()
        operands = [
            objects[part] if isinstance(part, Slot) else shaped(part.contents(workspaces), t)
            for part, t in zip(self.operands, self.types[0], strict=True)
        ]
        results: list[Any] = [
            None if isinstance(part, Slot) else shaped(part.on_host(workspaces), t)
            for part, t in zip(self.results, self.types[1], strict=True)
        ]
        self.function(operands, results)
        for part, result in zip(self.results, results, strict=True):
            if isinstance(part, Slot):
                objects[part] = result
            elif not part.is_on_host(workspaces):
                part.write(workspaces, result)


def _function_of(call: Call, pyfuncs: Mapping[str, Callable[..., Any]]) -> ExternalFunction:
    match call.attrs:
        case Assert():
            return functools.partial(_assert, call)
        case Entropy() as op:
            return lambda operands, results: results[0].fill(op.reference())
    boundary = Boundary(IRModule(pyfuncs=pyfuncs), owns=lambda closure: False)
    python = functools.partial(_call_python, call, python_callback(boundary, call))
    return native_function(pyfuncs, call) or python


def _assert(call: Call, operands: list[Any], results: list[Any]) -> None:
    if not operands[0]:
        raise call.attrs.error(call.span)


def _call_python(call: Call, callback: Callback, operands: list[Any], results: list[Any]) -> None:
    takes = call.args[0].checked_type
    pairs = zip(operands, leaves(takes), strict=True)
    # Python gets copies, since it may keep them.
    given = (NDArray(x.copy()) if isinstance(t, TensorType) else x for x, t in pairs)
    result = callback.invoke(nested(takes, given).fields, copies=False)
    for position, value in enumerate(flattened(result, call.checked_type)):
        if results[position] is None:
            results[position] = value
        else:
            results[position][...] = value._array
