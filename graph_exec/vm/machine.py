"""The VM as users see it: an executable, and a machine that runs one on some devices."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from relay_lite import _hooks
from relay_lite._visible import visible
from relay_lite.compat.tvm.runtime_module import BenchmarkResult, Module, Timer
from relay_lite.errors import ArgumentError, RelayError, UnknownNameError, suggestion
from relay_lite.graph_exec.executable import archive
from relay_lite.graph_exec.executable import executable as graph
from relay_lite.graph_exec.executable.archive import Contents
from relay_lite.graph_exec.executable.compiled import GraphImage, assign
from relay_lite.graph_exec.executable.shipping import Shippable
from relay_lite.graph_exec.executable.source import ModuleSource
from relay_lite.graph_exec.vm.bytecode import VMOp
from relay_lite.graph_exec.vm.disassembly import disassemble
from relay_lite.graph_exec.vm.dispatch import Dispatcher
from relay_lite.graph_exec.vm.engine import CompiledClosure, Engine, ForeignEngine
from relay_lite.graph_exec.vm.native.runner import NativeRunner
from relay_lite.graph_exec.vm.program import MachineImage
from relay_lite.ir.expr import GlobalVar
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import leaves
from relay_lite.runtime import devices
from relay_lite.runtime.devices import Device
from relay_lite.runtime.ndarray import NDArray

if TYPE_CHECKING:
    from relay_lite.graph_exec.profiling.report import Profile
    from relay_lite.graph_exec.profiling.timing import TimedStep


class Executable(Shippable):
    """A module compiled for the VM, but not yet on any device."""

    _region_executable: type[graph.Executable] = graph.Executable

    def __init__(self, image: MachineImage, source: ModuleSource) -> None:
        self._image, self._source, self.exec_mode = image, source, source.executor

    @property
    def bytecode(self) -> str:
        """The disassembly: each function, and then each region with its conditions and kernels."""
        return disassemble(self._image.bytecode)

    @property
    def lib(self) -> Self:
        """Relay kept the kernels in a module of their own."""
        return self

    mod = lib

    def save(self, path: str | os.PathLike[str] | None = None) -> Any:
        """With no path it gives Relay's pair for `load_exec`, whose first part holds everything."""
        if path is None:
            return bytearray(archive.as_bytes(self._contents())), self
        return super().save(path)

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: object) -> "Executable":
        if not isinstance(bytecode, bytes | bytearray):
            raise ArgumentError(f"expected what save() gave, not a {type(bytecode).__name__}")
        pyfuncs = lib._source.pyfuncs if isinstance(lib, Executable) else {}
        if not isinstance(loaded := _hooks.unpickle(bytecode, pyfuncs, []), Executable):
            raise ArgumentError("these bytes are of a static graph; use relay.load")
        return loaded

    def _contents(self) -> Contents:
        return Contents(self._source, self._image)

    def _loaded(self, given: list[Device]) -> tuple[Engine, list[Device]]:
        image, default = self._image, self._source.default_device
        used = {device for region in image.regions.values() for device in region.code}
        assignment = assign(sorted(used or {default}), self._source.targets, given)
        types = {definition.header: definition for definition in image.data_types}
        mod = IRModule(None, types, pyfuncs=self._source.pyfuncs)
        if not image.processor.is_here:
            engine: Engine = ForeignEngine(image.bytecode, mod, image.processor)
        elif image.native:
            engine = NativeRunner(image, mod, assignment[default])
        else:
            regions = {r: self._region_executable(g, assignment) for r, g in image.regions.items()}
            engine = Dispatcher(image.bytecode, mod, regions, image.scalars)
        return engine, list(assignment.values())

    def __repr__(self) -> str:
        names = ", ".join(f"@{name}" for name in self._source.entries)
        return visible(f"<vm.Executable, {self.exec_mode}: {names}>")


class VirtualMachine(Shippable):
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
        entries = exe._image.bytecode.entries.items()
        self._functions = {name: CompiledClosure(self._engine, entry) for name, entry in entries}
        self._inputs: dict[str, tuple[tuple[Any, ...], Mapping[str, Any]]] = {}
        self._outputs: list[Any] | None = None
        self.was_recompiled = exe.was_recompiled
        self.kernel_count = sum(len(r.kernels) for r in exe._image.bytecode.details(VMOp.RUN))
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
        from relay_lite.graph_exec.profiling.timing import profile
        from relay_lite.graph_exec.vm.compiler import Compilation

        source = attrs.evolve(self.executable._source, executor="bytecode")
        machine, steps = timed_machine(Compilation.of(source).image(), source, self._given)
        return profile(lambda: machine(*args, **kwargs), [x for own in steps.values() for x in own])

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

    def _contents(self) -> Contents:
        return self.executable._contents()

    def __reduce__(self) -> tuple[Any, ...]:
        return VirtualMachine, (self.executable, self._given)

    def __copy__(self) -> Self:
        """It shares the code, and has inputs of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _inputs=dict(self._inputs))
        return twin

    def __repr__(self) -> str:
        signatures = (f"@{name}: {f.checked_type}" for name, f in self._functions.items())
        return visible(f"<VirtualMachine, {self.exec_mode}: {', '.join(signatures)}>")


def timed_machine(
    image: MachineImage, source: ModuleSource, given: list[Device]
) -> tuple[VirtualMachine, dict[GraphImage, list["TimedStep"]]]:
    """One in bytecode mode whose runs are timed, and the steps of each of its regions."""
    from relay_lite.graph_exec.profiling.timing import timed_steps

    steps = {}

    class Timed(graph.Executable):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            steps[self._image] = timed_steps(self._actions, self.devices)
            self._actions = [*steps[self._image]]

    executable = Executable(image, source)
    executable._region_executable = Timed
    return VirtualMachine(executable, given), steps


class _MachineModule(Module):
    def __init__(self, machine: VirtualMachine) -> None:
        self._machine = machine

    def _functions(self) -> dict[str, Callable[..., Any]]:
        names = "invoke", "invoke_stateful", "set_input"
        return {name: getattr(self._machine, name) for name in names}
