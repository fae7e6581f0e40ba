"""The VM under Relay's names: `VirtualMachine(relay.vm.compile(mod, "llvm"), relay.cpu())`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from relay_lite._visible import visible
from relay_lite.api import Params, Program, as_module, require_own_compiler, targets_for
from relay_lite.compat.tvm.runtime_module import BenchmarkResult, Module, Timer
from relay_lite.compat.tvm.saved import Exportable
from relay_lite.errors import ArgumentError, RelayError
from relay_lite.graph_exec.compiler import Compilation, compile_module, context_of
from relay_lite.graph_exec.executable import archive
from relay_lite.graph_exec.executable import executable as core
from relay_lite.graph_exec.executable.compiled import CompiledModule
from relay_lite.graph_exec.executable.container import ContainerReader
from relay_lite.graph_exec.vm.disassembly import disassemble
from relay_lite.graph_exec.vm.engine import CompiledClosure
from relay_lite.graph_exec.vm.program import VMProgram
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import leaves
from relay_lite.runtime.devices import Device, DevicesLike
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import TargetLike, TargetsLike
from relay_lite.typecheck.marshalling import Boundary, Marshaller

__all__ = ["Executable", "VirtualMachine", "compile"]


class VMExecutable(Exportable):
    """A module compiled for the VM, but not yet on any device."""

    def __init__(self, compiled: CompiledModule) -> None:
        self.compiled = compiled

    @property
    def bytecode(self) -> str:
        """The disassembly: each function, and then each region with its conditions and kernels."""
        if isinstance(program := self.compiled.control_flow, VMProgram):
            return disassemble(program.bytecode)
        with context_of(source := self.compiled.source):  # A graph has none until it is asked.
            bytecode = Compilation(source.read(), source.targets, "vm").bytecode
        assert bytecode is not None
        return disassemble(bytecode)

    @property
    def lib(self) -> Self:
        """Relay kept the kernels in a module of their own."""
        return self

    mod = lib

    def save(self, path: str | os.PathLike[str] | None = None) -> Any:
        """With no path it gives Relay's pair for `load_exec`, whose first part holds everything."""
        if path is None:
            return bytearray(archive.as_bytes(self.compiled)), self
        return super().save(path)

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: object) -> "VMExecutable":
        if not isinstance(bytecode, bytes | bytearray):
            raise ArgumentError(f"expected what save() gave, not a {type(bytecode).__name__}")
        pyfuncs = lib.compiled.source.pyfuncs if isinstance(lib, core.Shippable) else {}
        return VMExecutable(archive.read(ContainerReader.of_bytes(bytecode), pyfuncs))

    def __repr__(self) -> str:
        names = ", ".join(f"@{name}" for name in self.compiled.source.entries)
        return visible(f"<vm.Executable, {self.exec_mode}: {names}>")


Executable = VMExecutable


class _AnyButAStaticGraph(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        """What `relay.compile` gives counts as a `VirtualMachine` unless it is a static graph."""
        counts = isinstance(instance, core.Executable) and not instance.compiled.is_static_graph
        return (counts and cls is VirtualMachine) or super().__instancecheck__(instance)


class VirtualMachine(Exportable, core.Executable, metaclass=_AnyButAStaticGraph):
    """An executable on its devices. Calling it calls `main`, and `vm["name"]` is any function.

    Any `Executable` borrows the members below, so they keep their state in its own dictionary.
    """

    def __init__(
        self, exe: VMExecutable, device: DevicesLike = None, memory_cfg: object = None
    ) -> None:
        """`memory_cfg` is there for Relay's callers. Memory is always pooled."""
        if not isinstance(exe, core.Shippable):
            raise ArgumentError(f"expected what relay.vm.compile gives, not a {type(exe).__name__}")
        super().__init__(exe.compiled, device)
        vars(self)["executable"] = exe

    @functools.cached_property
    def executable(self) -> VMExecutable:
        """The compiled module, on no device."""
        return VMExecutable(self.compiled)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Given no arguments, it uses those of `set_input`."""
        if not (args or kwargs):
            args = vars(self).get("_inputs", {}).get(func_name, ())
        return self[func_name].call(args, kwargs)

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Checks the arguments, and keeps a copy for `invoke`."""
        copies = _copied(self[func_name], args, kwargs)
        self._inputs = {**vars(self).get("_inputs", {}), func_name: copies}  # Copies keep theirs.

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        self._outputs = list(leaves([self.invoke(func_name, *args, **kwargs)]))

    def get_outputs(self) -> list[NDArray]:
        """The result of `invoke_stateful`, with tuples flattened."""
        if "_outputs" not in vars(self):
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

    def __reduce__(self) -> tuple[Any, ...]:
        return VirtualMachine, (VMExecutable(self.compiled), self._given)


def _copied(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Checked arguments that nothing else holds, in the form that Python passes them."""
    if isinstance(function, CompiledClosure):
        boundary = function.engine.boundary
    else:
        boundary = Boundary(IRModule(), lambda closure: False, drives_devices=True)
    signature = function.signature
    return Marshaller(boundary).arguments(signature, signature.ordered(args, kwargs))[0]


class _MachineModule(Module):
    def __init__(self, machine: VirtualMachine) -> None:
        self._machine = machine

    def _functions(self) -> dict[str, Callable[..., Any]]:
        names = "invoke", "invoke_stateful", "set_input"
        return {name: getattr(self._machine, name) for name in names}


def compile(
    mod: Program,
    target: TargetsLike | None = None,
    target_host: "TargetLike | None" = None,
    params: Params = None,
    *,
    exec_mode: str | None = None,
) -> VMExecutable:
    """Compiles every function of a module, under the current `PassContext`. It needs no device.

    `exec_mode` is `"compiled"`, the default on the CPU, or `"bytecode"`, which drives any device.
    """
    targets = targets_for(target, (), target_host)
    module = as_module(mod, params)
    require_own_compiler(module, names := [var.name_hint for var in module.functions])
    return VMExecutable(compile_module(module, targets, exec_mode or "vm", names))
