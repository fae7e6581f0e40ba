"""From a module to an image for the VM."""

from collections.abc import Iterable

import attrs

from relay_lite._progress import stage, tracked
from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.processor import processor_for
from relay_lite.graph_exec.compiler import context_of, source_of
from relay_lite.graph_exec.executable.source import ModuleSource
from relay_lite.graph_exec.graph_compilation import GraphCompilation, generator_for
from relay_lite.graph_exec.vm.bytecode import VMOp
from relay_lite.graph_exec.vm.lowering.functions import lower_module
from relay_lite.graph_exec.vm.native.emit import NativeProgramWriter
from relay_lite.graph_exec.vm.program import MachineImage, NativeCode
from relay_lite.graph_exec.vm.scalars import scalar_code
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call
from relay_lite.ir.module import IRModule
from relay_lite.ops.annotation import Annotation
from relay_lite.runtime.devices import CPU, Device
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.target import Targets
from relay_lite.transform.dead_code import RemoveUnusedFunctions
from relay_lite.transform.pipeline import default_device, pipeline

MODES = ("compiled", "bytecode")


def accelerators(mod: IRModule, default: Device) -> list[Device]:
    """The devices other than the CPU that a program may run on."""
    calls = (node for f in mod.functions.values() for node in nodes(f) if isinstance(node, Call))
    marks = (call.attrs for call in calls if isinstance(call.attrs, Annotation))
    named = {value for mark in marks for value in map(mark.__getitem__, mark.keys())}
    return sorted(
        each for each in {default, *named} if isinstance(each, Device) and not each.is_host
    )


class Compilation:
    """All that the compiler knows of a program. Only its `image` is needed to run it."""

    @stage("compiling")
    @in_default_mode
    def __init__(
        self, mod: IRModule, names: Iterable[str], targets: Targets, exec_mode: str | None
    ) -> None:
        """Under the current `PassContext`. Python can call the globals that are named."""
        if exec_mode not in (None, *MODES):
            raise ArgumentError(f"exec_mode is 'compiled' or 'bytecode', not {exec_mode!r}")
        for target in targets.by_type.values():
            generator_for(target)
        self._names, self._targets = list(names), targets
        self._mod = RemoveUnusedFunctions(self._names)(mod) if self._names else mod
        others = accelerators(self._mod, default := default_device(targets.default))
        self._mode = exec_mode or MODES[bool(others)]
        is_native = self._mode == "compiled"
        if is_native and others:
            problem = f"exec_mode='compiled' runs on the CPU alone, and {others[0]} has work"
            raise UnsupportedError(f"{problem}; use exec_mode='bytecode'")
        self.processor = processor_for(targets.by_type[CPU])
        self.bytecode, graphs = lower_module(
            self._mod, self._names, pipeline(targets.default), not is_native
        )
        self.libraries = {
            region: GraphCompilation(fused, targets, default, region.symbols)
            for region, fused in tracked(list(graphs.items()), "compiling regions")
        }
        self.translation: NativeProgramWriter | None = None
        if is_native:
            plans = {region: library.plans[default] for region, library in self.libraries.items()}
            self.translation = NativeProgramWriter(self.bytecode, plans, self.processor.machine)

    @staticmethod
    def of(source: ModuleSource) -> "Compilation":
        with context_of(source):
            return Compilation(source.read(), source.entries, source.targets, source.executor)

    def source(self) -> ModuleSource:
        return source_of(self._mod, self._targets, self._mode, self._names)

    @stage("compiling")
    @in_default_mode
    def image(self) -> MachineImage:
        native, scalars = None, {}
        if self.translation:
            tables = (field.name for field in attrs.fields(NativeCode)[1:])
            code = jit.object_code(self.translation.source, self.processor)
            native = NativeCode(code, *(getattr(self.translation, name) for name in tables))
        else:
            calls = self.bytecode.details(VMOp.SCALAR)
            scalars = {call: scalar_code(call, self.processor) for call in calls}
        regions = {region: library.image() for region, library in self.libraries.items()}
        types = list(self._mod.type_definitions.values())
        return MachineImage(self.bytecode, types, self.processor, regions, native, scalars)
