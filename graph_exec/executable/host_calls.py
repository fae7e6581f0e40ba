"""The steps of a graph that run between its kernels: calls of Python, assertions and entropy."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite._walk import run_task
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.executable.actions import Action
from relay_lite.graph_exec.executable.results import Objects, flattened, nested
from relay_lite.graph_exec.plan.layout import Address
from relay_lite.graph_exec.plan.schedule import HostCall, Slot, Storage
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import Type, leaves
from relay_lite.ops.effects import CallPyFunc, Entropy
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.marshalling import Boundary, Callback
from relay_lite.typecheck.pyfuncs import python_callback


@attrs.frozen(eq=False)
class HostAction(Action):
    step: HostCall
    _places: Mapping[Storage, tuple[int, Address]]
    """The position of each tensor's device, and its address there."""
    _callback: Callback | None = None

    def bound(self, pyfuncs: Mapping[str, Callable[..., Any]]) -> Action:
        if not isinstance(self.step.call.attrs, CallPyFunc):
            return self
        boundary = Boundary(IRModule(pyfuncs=pyfuncs), owns=lambda closure: False)
        return attrs.evolve(self, callback=python_callback(boundary, self.step.call))

    @functools.cached_property
    def _types(self) -> list[Type]:
        return [t for arg in self.step.call.args for t in leaves(arg.checked_type)]

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        for workspace in workspaces:
            workspace.raise_any_failure()
        given = [
            objects[part] if isinstance(part, Slot) else NDArray(self._read(part, t, workspaces))
            for part, t in zip(self.step.arguments, self._types, strict=True)
        ]
        for part, value in zip(self.step.results, self.respond(given), strict=True):
            if isinstance(part, Slot):
                objects[part] = value
            elif part.nbytes:
                where, (slot, offset) = self._places[part]
                workspaces[where].queue.write(workspaces[where].table[slot], offset, value._array)

    def respond(self, given: Sequence[Any]) -> list[Any]:
        """The results for the arguments, both with tuples flattened."""
        call = self.step.call
        if isinstance(call.attrs, Entropy):
            return [NDArray(call.attrs.reference())]
        if self._callback is None:
            if not given[0].item():
                raise call.attrs.error(call.span)
            return []
        args = run_task(nested(call.args[0].checked_type, iter(given)))
        return flattened(self._callback.invoke(args.fields, copies=False), call.checked_type)

    def _read(self, storage: Storage, t: Any, workspaces: Sequence[Workspace]) -> Array:
        """A copy, which Python may keep."""
        copy = np.empty(t.concrete_shape, t.dtype)
        if storage.constant is not None:
            copy[...] = storage.constant.reshape(copy.shape)
        elif storage.nbytes:
            where, (slot, offset) = self._places[storage]
            workspaces[where].queue.read(workspaces[where].table[slot], offset, copy)
        return copy
