"""The VM as users see it: an executable, and a machine that runs one on some devices."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from relay_lite._progress import stage, tracked
from relay_lite.errors import (
    ArgumentError,
    RelayError,
    UnknownNameError,
    UnsupportedError,
    suggestion,
)
from relay_lite.graph_exec import executable as graph
from relay_lite.graph_exec.backends.cpu.processor import host, processor_for
from relay_lite.graph_exec.library import Library, assign, back_end
from relay_lite.graph_exec.vm.bytecode import Opcode
from relay_lite.graph_exec.vm.disassembly import disassemble
from relay_lite.graph_exec.vm.dispatch import Dispatcher
from relay_lite.graph_exec.vm.engine import CompiledClosure, Engine
from relay_lite.graph_exec.vm.lowering.functions import lower_module
from relay_lite.graph_exec.vm.native.runner import NativeCode, NativeRunner
from relay_lite.graph_exec.vm.region import Region
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, GlobalVar
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import leaves
from relay_lite.ops.annotation import Annotation
from relay_lite.runtime import devices
from relay_lite.runtime.devices import CPU, Device
from relay_lite.runtime.module import BenchmarkResult, Module, Timer, no_saved_code
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import Targets
from relay_lite.transform.dead_code import RemoveUnusedFunctions
from relay_lite.transform.manager import PassContext
from relay_lite.transform.pipeline import default_device, pipeline

if TYPE_CHECKING:
    from relay_lite.graph_exec.profiling.report import Profile

MODES = ("compiled", "bytecode")


def accelerators(mod: IRModule, default: Device) -> list[Device]:
    """The devices other than the CPU that a program may run on."""
    calls = (node for f in mod.functions.values() for node in nodes(f) if isinstance(node, Call))
    marks = (call.attrs for call in calls if isinstance(call.attrs, Annotation))
    named = {value for mark in marks for value in map(mark.__getitem__, mark.keys())}
    return sorted(
        each for each in {default, *named} if isinstance(each, Device) and not each.is_host
    )


class Executable:
    """A module compiled for the VM, but not yet on any device."""

    _region_executable: type[graph.Executable] = graph.Executable

    @stage("compiling")
    def __init__(
        self, mod: IRModule, names: Iterable[str], targets: Targets, exec_mode: str | None
    ) -> None:
        """Python can call the globals that are named."""
        if exec_mode not in (None, *MODES):
            raise ArgumentError(f"exec_mode is 'compiled' or 'bytecode', not {exec_mode!r}")
        for target in targets.by_type.values():
            back_end(target)
        names, self._context = list(names), PassContext.current()
        self._targets, self._default = targets, default_device(targets.default)
        self._mod = RemoveUnusedFunctions(names)(mod) if names else mod
        others = accelerators(self._mod, self._default)
        self.exec_mode = exec_mode or MODES[bool(others)]
        is_native = self.exec_mode == "compiled"
        if is_native and others:
            problem = f"exec_mode='compiled' runs on the CPU alone, and {others[0]} has work"
            raise UnsupportedError(f"{problem}; use exec_mode='bytecode'")
        self._processor = processor_for(targets.by_type[CPU]) if CPU in targets.by_type else host()
        self._bytecode = lower_module(self._mod, names, pipeline(targets.default), not is_native)
        self._regions: list[Region] = self._bytecode.details(Opcode.RUN)
        self._libraries = {
            region: Library(region.fused, targets, self._default, region.symbols)
            for region in tracked(self._regions, "compiling regions")
            if region.fused is not None
        }
        self._native: NativeCode | None = None
        if is_native:
            kernels: Any = {
                r: library.code[self._default] for r, library in self._libraries.items()
            }
            self._native = NativeCode(self._bytecode, kernels, self._processor)

    @property
    def bytecode(self) -> str:
        """The disassembly: each function, and then each region with its conditions and kernels."""
        return disassemble(self._bytecode)

    def save(self) -> NoReturn:
        no_saved_code("Executable.save")

    @staticmethod
    def load_exec(bytecode: object, lib: object) -> NoReturn:
        no_saved_code("Executable.load_exec")

    def _loaded(self, given: list[Device]) -> tuple[Engine, list[Device]]:
        used = {device for library in self._libraries.values() for device in library.code}
        assignment = assign(sorted(used or {self._default}), self._targets, given)
        if self._native:
            engine: Engine = NativeRunner(self._native, self._mod, assignment[self._default])
        else:
            executables = {
                r: self._region_executable(each, assignment) for r, each in self._libraries.items()
            }
            engine = Dispatcher(self._bytecode, self._mod, executables, self._processor)
        return engine, list(assignment.values())

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("an executable holds native code; copy or pickle its module instead")

    def __repr__(self) -> str:
        names = ", ".join(f"@{name}" for name in self._bytecode.entries)
        return f"<vm.Executable, {self.exec_mode}: {names}>"


class VirtualMachine:
    """An executable on its devices. Calling it calls `main`, and `vm["name"]` is any function.

    Any number of threads may call it at once, and a callback may call it again.
    """

    def __init__(
        self,
        exe: Executable,
        device: Device | Iterable[Device] | None = None,
        memory_cfg: object = None,
    ) -> None:
        """`memory_cfg` is there for Relay's callers. Memory is always pooled."""
        if not isinstance(exe, Executable):
            raise ArgumentError(f"expected what relay.vm.compile gives, not a {type(exe).__name__}")
        self.executable, self.exec_mode = exe, exe.exec_mode
        self._given = devices.listed(device)
        self._engine, self.devices = exe._loaded(self._given)
        entries = exe._bytecode.entries.items()
        self._functions = {name: CompiledClosure(self._engine, entry) for name, entry in entries}
        self._inputs: dict[str, tuple[tuple[Any, ...], Mapping[str, Any]]] = {}
        self._outputs: list[Any] | None = None
        self.kernel_count = sum(len(region.kernels) for region in exe._regions)
        """How many kernels the program's text has. A run may launch each any number of times."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getitem__(self, name: str | GlobalVar) -> CompiledClosure:
        name = name.name_hint if isinstance(name, GlobalVar) else name
        if name not in self._functions:
            hint = suggestion(str(name), self._functions, "@")
            raise UnknownNameError(f"the executable has no function @{name}{hint}")
        return self._functions[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self["main"].call(args, kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Calls `main` for about a second, and times each kernel. It runs in bytecode mode, which
        has the same kernels; the time between them is left out."""
        from relay_lite.graph_exec.profiling.timing import profile, timed_steps

        exe, steps = self.executable, []

        class Timed(graph.Executable):
            def __init__(self, *given: Any) -> None:
                super().__init__(*given)
                steps.extend(own := timed_steps(self._actions, self.devices))
                self._actions = [*own]

        with exe._context:
            twin = Executable(exe._mod, list(self), exe._targets, "bytecode")
        twin._region_executable = Timed
        machine = VirtualMachine(twin, self._given)
        return profile(lambda: machine(*args, **kwargs), steps)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Given no arguments, it uses those of `set_input`."""
        if not (args or kwargs) and func_name in self._inputs:
            return self[func_name].call(*self._inputs[func_name])
        return self[func_name].call(args, kwargs)

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Checks the arguments, and keeps a copy for `invoke`."""
        self._inputs[func_name] = tuple(self[func_name].copied(args, kwargs)), {}

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        self._outputs = list(leaves([self.invoke(func_name, *args, **kwargs)]))

    def get_outputs(self) -> list[NDArray]:
        """The result of `invoke_stateful`, with tuples flattened."""
        if self._outputs is None:
            raise RelayError("there are no outputs until invoke_stateful has run")
        return list(self._outputs)

    @property
    def module(self) -> Module:
        return _MachineModule(self)

    def benchmark(
        self,
        device: Device,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Times a function on the arguments given, or on those of `set_input`.

        `end_to_end` also counts converting those that are given, and fetching the results.
        """

        def with_transfers() -> None:
            for result in leaves([self.invoke(func_name, *args, **kwargs)]):
                if isinstance(result, NDArray):
                    np.asarray(result)

        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        pauses = cooldown_interval_ms, repeats_to_cooldown
        timer = Timer(device, number, repeat, min_repeat_ms, limit_zero_time_iterations, *pauses)
        return timer.measure(with_transfers if end_to_end else lambda: self.invoke(func_name))

    def __reduce__(self) -> NoReturn:
        self.executable.__reduce__()

    def __repr__(self) -> str:
        signatures = (f"@{name}: {f.checked_type}" for name, f in self._functions.items())
        return f"<VirtualMachine, {self.exec_mode}: {', '.join(signatures)}>"


class _MachineModule(Module):
    def __init__(self, machine: VirtualMachine) -> None:
        self._machine = machine

    def _functions(self) -> dict[str, Callable[..., Any]]:
        names = "invoke", "invoke_stateful", "set_input"
        return {name: getattr(self._machine, name) for name in names}
