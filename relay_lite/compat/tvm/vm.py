"""The VM under Relay's names: `VirtualMachine(relay.vm.compile(mod, "llvm"), relay.cpu())`."""

from relay_lite.api import Params, Program, as_module, require_own_compiler, targets_for
from relay_lite.graph_exec.vm.compiler import Compilation
from relay_lite.graph_exec.vm.machine import Executable, VirtualMachine
from relay_lite.runtime.target import TargetLike, TargetsLike

__all__ = ["Executable", "VirtualMachine", "compile"]


def compile(
    mod: Program,
    target: TargetsLike | None = None,
    target_host: "TargetLike | None" = None,
    params: Params = None,
    *,
    exec_mode: str | None = None,
) -> Executable:
    """Compiles every function of a module, under the current `PassContext`. It needs no device.

    `exec_mode` is `"compiled"`, the default on the CPU, or `"bytecode"`, which drives any device.
    """
    targets = targets_for(target, (), target_host)
    module = as_module(mod, params)
    require_own_compiler(module, names := [var.name_hint for var in module.functions])
    compiled = Compilation(module, names, targets, exec_mode)
    return Executable(compiled.image(), compiled.source())
