"""What a run does in turn: stretches of kernels, copies between devices, and calls of Python."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import attrs
import numpy as np

from relay_lite.graph_exec.backends.cpu.memory import bytes_of
from relay_lite.graph_exec.backends.interface import Workspace
from relay_lite.graph_exec.host_calls import HostAction, Objects
from relay_lite.graph_exec.library import Library
from relay_lite.graph_exec.loops.program import Buffer
from relay_lite.graph_exec.plan.placement import Address, Launch
from relay_lite.graph_exec.plan.schedule import Step, Transfer
from relay_lite.ir.dims import Size, evaluate
from relay_lite.ir.expr import Function
from relay_lite.ir.module import IRModule
from relay_lite.typecheck.crossing import Boundary


class Action(Protocol):
    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None: ...


@attrs.frozen
class Summary:
    """What a profile needs of a launch. The launch itself would keep unpacked weights alive."""

    function: Function
    buffers: Sequence[Buffer]

    @staticmethod
    def of(launch: Launch) -> "Summary":
        return Summary(launch.step.function, launch.kernel.buffers)


@attrs.frozen
class Launches:
    """Kernels that follow each other on one device, which is given by its position."""

    where: int
    numbers: range
    summaries: Sequence[Summary]

    def perform(self, workspaces: Sequence[Workspace], objects: Objects) -> None:
        workspaces[self.where].run(self.numbers)


@attrs.frozen
class Copy:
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


def actions_of(library: Library) -> Iterator[Action]:
    position = {device: number for number, device in enumerate(library.code)}
    launched = dict.fromkeys(library.code, 0)
    boundary = Boundary(IRModule(pyfuncs=library.pyfuncs), owns=lambda closure: False)
    for device, steps in itertools.groupby(
        library.schedule.steps, lambda step: step.result.device if isinstance(step, Step) else None
    ):
        if device is not None:
            first = launched[device]
            launched[device] += len(list(steps))
            launches = library.code[device].plan.launches[first : launched[device]]
            summaries = list(map(Summary.of, launches))
            yield Launches(position[device], range(first, launched[device]), summaries)
            continue
        for step in steps:
            assert not isinstance(step, Step)
            places = {
                each: (position[each.device], library.code[each.device].plan.addresses[each])
                for each in step.storages
            }
            if isinstance(step, Transfer):
                yield Copy(places[step.source], places[step.result], step.result.nbytes)
            else:
                yield HostAction(step, boundary, places)
