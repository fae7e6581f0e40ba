"""The steps of a graph that run between its kernels: calls of Python, and assertions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from relay_lite._walk import Task, each, run_task
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.plan.placement import Address
from relay_lite.graph_exec.plan.schedule import HostCall, Slot, Storage
from relay_lite.ir.types import TensorType, TupleType, Type, leaves
from relay_lite.ops.effects import Assert
from relay_lite.runtime.container import ADT
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.crossing import Boundary
from relay_lite.typecheck.pyfuncs import python_callback

Objects: TypeAlias = dict[Slot, Any]
"""The Python objects of one run."""


class HostAction:
    def __init__(
        self, step: HostCall, boundary: Boundary, places: Mapping[Storage, tuple[int, Address]]
    ) -> None:
        """`places` has the position of each tensor's device, and its address there."""
        self.step, self._places = step, places
        is_assertion = isinstance(step.call.attrs, Assert)
        self._callback = None if is_assertion else python_callback(boundary, step.call)
        self._types = list(leaves(step.call.args[0].checked_type))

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
        if self._callback is None:
            if not given[0].item():
                raise call.attrs.error(call.span)
            return []
        args = run_task(nested(call.args[0].checked_type, iter(given)))
        return flattened(self._callback.invoke(args.fields, copies=False), call.checked_type)

    def _read(self, storage: Storage, t: TensorType, workspaces: Sequence[Workspace]) -> Array:
        """A copy, which Python may keep."""
        copy = np.empty(t.concrete_shape, t.dtype)
        if storage.constant is not None:
            copy[...] = storage.constant.reshape(copy.shape)
        elif storage.nbytes:
            where, (slot, offset) = self._places[storage]
            workspaces[where].queue.read(workspaces[where].table[slot], offset, copy)
        return copy


def nested(t: Type, parts: Iterator[Any]) -> Task[Any]:
    if not isinstance(t, TupleType):
        return next(parts)
    return ADT(0, (yield each(nested(field, parts) for field in t.fields)))


def flattened(value: Any, t: Type) -> list[Any]:
    """By the type, since an object may itself be a tuple."""
    parts, pending = [], [(value, t)]
    while pending:
        part, t = pending.pop()
        if isinstance(t, TupleType):
            pending += reversed(list(zip(part, t.fields, strict=True)))
        else:
            parts.append(part)
    return parts
