"""What a run does in turn: stretches of kernels, copies between devices, and calls of Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.graph_exec.backends.cpu.memory import bytes_of
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.executable.results import Objects
from relay_lite.graph_exec.plan.layout import Address
from relay_lite.ir.dims import Size, evaluate


class Action:
    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        raise NotImplementedError

    def bound(self, pyfuncs: Mapping[str, Callable[..., Any]]) -> "Action":
        """The same, with the Python functions that it may call. An image holds none."""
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
    """Kernels that follow each other on one device, which is given by its position."""

    where: int
    numbers: range
    summaries: Sequence[Summary]

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        workspaces[self.where].run(self.numbers)


@attrs.frozen
class CopyAction(Action):
    source: tuple[int, Address]
    target: tuple[int, Address]
    nbytes: Size

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        nbytes = evaluate(self.nbytes, workspaces[0].sizes)
        (source, memory, offset), (target, room, start) = (
            (workspaces[where].queue, workspaces[where].table[slot], offset)
            for where, (slot, offset) in (self.source, self.target)
        )
        if target.device.is_host:
            source.read(memory, offset, bytes_of(room, start, nbytes))
        elif source.device.is_host:
            target.write(room, start, bytes_of(memory, offset, nbytes))
        else:
            source.read(memory, offset, staged := np.empty(nbytes, np.uint8))
            target.write(room, start, staged)
