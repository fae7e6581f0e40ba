"""The VM under Relay's names: `VirtualMachine(relay.vm.compile(mod, "llvm"), relay.cpu())`."""

import attrs

from relay_lite.build_module import Params, Program, as_module, targets_for
from relay_lite.errors import ArgumentError
from relay_lite.graph_exec.vm.machine import Executable, VirtualMachine
from relay_lite.runtime.devices import CPU
from relay_lite.runtime.target import Targets, TargetsLike

__all__ = ["Executable", "VirtualMachine", "compile"]


def compile(
    mod: Program,
    target: TargetsLike | None = None,
    target_host: TargetsLike | None = None,
    params: Params = None,
    *,
    exec_mode: str | None = None,
) -> Executable:
    """Compiles every function of a module, under the current `PassContext`. It needs no device.

    `exec_mode` is `"compiled"`, the default on the CPU, or `"bytecode"`, which drives any device.
    """
    targets = targets_for(target, ())
    if target_host is not None:
        if list(host := Targets.of(target_host).by_type) != [CPU]:
            raise ArgumentError(f"target_host must be a CPU's target, not {target_host}")
        targets = attrs.evolve(targets, by_type={**host, **targets.by_type})
    module = as_module(mod, params)
    return Executable(module, [var.name_hint for var in module.functions], targets, exec_mode)
