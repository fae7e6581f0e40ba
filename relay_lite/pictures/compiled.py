"""A module compiled once, both to be drawn and to be timed."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from relay_lite.graph_exec.compiler import library_of, static_graph
from relay_lite.graph_exec.executable.compiled import assign
from relay_lite.graph_exec.executable.executable import Executable
from relay_lite.graph_exec.graph_compilation import GraphCompilation
from relay_lite.graph_exec.profiling.report import KernelProfile, Profile
from relay_lite.graph_exec.profiling.timing import profile
from relay_lite.graph_exec.vm.bytecode import VMOp
from relay_lite.graph_exec.vm.compiler import Compilation
from relay_lite.graph_exec.vm.disassembly import disassemble
from relay_lite.graph_exec.vm.machine import timed_machine
from relay_lite.ir.module import IRModule
from relay_lite.runtime.target import Targets


@attrs.frozen(eq=False)
class Part:
    """A static graph, or one region of a program for the VM."""

    library: GraphCompilation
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
        self.targets, self.bytecode = targets, ""
        self._program: Compilation | None = None
        if main := static_graph(mod, targets):
            names = mod["main"].attrs.get("output_names", ())
            self.parts = [Part(library_of(main, targets), output_names=names)]
            return
        # This is the mode that can be timed.
        self._program = program = Compilation(mod, ["main"], targets, "bytecode")
        self.bytecode = disassemble(program.bytecode)
        libraries = map(program.libraries.get, program.bytecode.details(VMOp.RUN))
        self.parts = [Part(library, n) for n, library in enumerate(libraries) if library]

    def timed(self, args: Sequence[Any]) -> Timings:
        if self._program:
            return self._timed_regions(self._program, args)
        image = self.parts[0].library.image()
        found = Executable(image, assign(image.code, self.targets, [])).profile(*args)
        return Timings(found, {self.parts[0].key(n): k for n, k in enumerate(found.kernels)})

    def _timed_regions(self, program: Compilation, args: Sequence[Any]) -> Timings:
        loaded, by_graph = timed_machine(image := program.image(), program.source(), [])
        parts = {part.library: part for part in self.parts}
        steps = {
            parts[program.libraries[region]].key(n): step
            for region, graph in image.regions.items()
            for n, step in enumerate(by_graph.get(graph, ()))
        }
        found = profile(lambda: loaded(*args), list(steps.values()))
        summaries = {key: step.summary() for key, step in steps.items()}
        return Timings(found, {key: each for key, each in summaries.items() if each.launches})
