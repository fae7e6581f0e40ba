"""A module compiled once, both to be drawn and to be timed."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from relay_lite.graph_exec.compiler import Compilation
from relay_lite.graph_exec.graph_compilation import GraphCompilation
from relay_lite.graph_exec.profiling.report import KernelProfile, Profile
from relay_lite.graph_exec.profiling.timing import TimedExecutable
from relay_lite.graph_exec.vm.disassembly import disassemble
from relay_lite.ir.module import IRModule
from relay_lite.runtime.target import Targets


@attrs.frozen(eq=False)
class Part:
    """A whole program, or one region of a program for the VM."""

    graph: GraphCompilation
    region: int | None = None
    output_names: Sequence[str] = ()

    def key(self, step: int) -> str:
        """What the page calls a step."""
        return str(step) if self.region is None else f"{self.region}.{step}"


@attrs.frozen
class Timings:
    profile: Profile
    steps: Mapping[str, KernelProfile]
    """By key. One that never ran is left out."""

    @property
    def slowest(self) -> float:
        return max((step.seconds for step in self.steps.values()), default=0)


class Compiled:
    def __init__(self, mod: IRModule, targets: Targets) -> None:
        """`mod` is typed. It needs none of its devices until it is timed."""
        # Of the VM's modes, only bytecode can be timed.
        self.targets, self._program = targets, Compilation(mod, targets, vm_mode="bytecode")
        bytecode, names = self._program.bytecode, mod["main"].attrs.get("output_names", ())
        self.bytecode = disassemble(bytecode) if bytecode else ""
        self.parts = [
            Part(graph, number, () if bytecode else names)
            for number, graph in self._program.numbered_graphs()
        ]

    def timed(self, args: Sequence[Any]) -> Timings:
        executable = TimedExecutable(self._program.module(), None)
        found = executable.measure(args, {})
        steps = dict(zip(self._program.graphs.values(), executable.steps, strict=True))
        summaries = {
            part.key(n): step.summary()
            for part in self.parts
            for n, step in enumerate(steps[part.graph])
        }
        return Timings(found, {key: each for key, each in summaries.items() if each.launches})
