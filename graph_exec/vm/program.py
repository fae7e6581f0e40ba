"""The VM's part of a compiled module, as plain data."""

from collections.abc import Mapping, Sequence

import attrs

from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.executable.compiled import ControlFlow, PythonFunctions
from relay_lite.graph_exec.executable.graph import LoadedGraph
from relay_lite.graph_exec.vm.bytecode import Bytecode, Region
from relay_lite.graph_exec.vm.engine import CompiledClosure, Engine
from relay_lite.graph_exec.vm.native.heap import HEAP
from relay_lite.graph_exec.vm.native.reader import READER
from relay_lite.graph_exec.vm.native.runner import NativeCode, NativeRunner
from relay_lite.ir.adt import TypeData
from relay_lite.ir.expr import Call
from relay_lite.ir.module import IRModule
from relay_lite.runtime.devices import Device


@attrs.frozen(eq=False)
class VMProgram(ControlFlow):
    bytecode: Bytecode
    data_types: Sequence[TypeData]
    processor: Processor
    regions: Sequence[Region]
    """For each of the module's graphs, the region that it computes."""
    native: NativeCode | None
    scalars: Mapping[Call, bytes]
    """For the dispatch loop, the object code of each operator on scalars."""

    def support(self, triple: str) -> dict[str, bytes]:
        return {"heap": HEAP.code(triple), "reader": READER.code(triple)} if self.native else {}

    def load(
        self, graphs: Sequence[LoadedGraph], pyfuncs: PythonFunctions, device: Device
    ) -> dict[str, CompiledClosure]:
        mod = IRModule(None, {each.header: each for each in self.data_types}, pyfuncs=pyfuncs)
        by_region = dict(zip(self.regions, graphs, strict=True))
        if self.native:
            engine: Engine = NativeRunner(self.bytecode, mod, by_region, self.native, device)
        else:
            from relay_lite.graph_exec.vm.dispatch import Dispatcher  # It imports the operators.

            engine = Dispatcher(self.bytecode, mod, by_region, self.scalars)
        return {name: CompiledClosure(engine, code) for name, code in self.bytecode.entries.items()}
