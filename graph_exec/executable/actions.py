"""A schedule's steps as a run performs them: launch sequences of kernels, and copies.

The third kind of action, the external call, is in `external.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.graph_exec.backends.cpu.memory import bytes_of
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.executable.results import Objects
from relay_lite.graph_exec.plain_data import DEFERRED
from relay_lite.graph_exec.plan.layout import Address
from relay_lite.ir.dims import Size, evaluate
from relay_lite.runtime.dtypes import Array


class Action:
    @property
    def calls_python(self) -> bool:
        """Whether it runs a user's Python, which may write to the arrays that the run was given."""
        return False

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        raise NotImplementedError

    def bound(self, pyfuncs: Mapping[str, Callable[..., Any]]) -> "Action":
        """This action with the module's functions that it calls, which no file can hold."""
        return self


@attrs.frozen
class Summary:
    """What a profile tells of a kernel, besides its time."""

    name: str
    layers: tuple[str, ...]
    flops: Size = 0
    nbytes: Size = 0


@attrs.frozen
class Launches(Action):
    """A launch sequence: kernels that follow each other on the device at position `where`."""

    where: int
    numbers: range
    summaries: Sequence[Summary] = attrs.field(metadata=DEFERRED)

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        workspaces[self.where].run(self.numbers)


@attrs.frozen
class Place:
    """Where a tensor lies during a run, on the device at position `where`."""

    where: int
    address: Address
    nbytes: Size

    def on_host(self, workspaces: Sequence[Workspace]) -> Array:
        """Its very bytes if the host can reach them. Otherwise, an array to stage them in."""
        workspace = workspaces[self.where]
        nbytes = evaluate(self.nbytes, workspace.sizes)
        if self.is_on_host(workspaces):
            return bytes_of(*workspace.memory_at(self.address), nbytes)
        return np.empty(nbytes, np.uint8)

    def read(self, workspaces: Sequence[Workspace], target: Array) -> Array:
        workspace = workspaces[self.where]
        workspace.queue.read(*workspace.memory_at(self.address), target)
        return target

    def write(self, workspaces: Sequence[Workspace], source: Array) -> None:
        workspace = workspaces[self.where]
        workspace.queue.write(*workspace.memory_at(self.address), source)

    def is_on_host(self, workspaces: Sequence[Workspace]) -> bool:
        return workspaces[self.where].queue.device.is_host

    def contents(self, workspaces: Sequence[Workspace]) -> Array:
        """Its bytes on the host. They are copied only if they are on an accelerator."""
        staged = self.on_host(workspaces)
        return staged if self.is_on_host(workspaces) else self.read(workspaces, staged)


@attrs.frozen
class CopyAction(Action):
    source: Place
    target: Place

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        if self.target.is_on_host(workspaces):
            self.source.read(workspaces, self.target.on_host(workspaces))
        else:
            self.target.write(workspaces, self.source.contents(workspaces))
