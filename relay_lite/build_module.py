"""The ways to run a program. The compiler, and LLVM with it, is imported on first use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.interpreter import Interpreter
from relay_lite.ir.builders import bind, const, replaced
from relay_lite.ir.expr import Constant, Expr, Function, GlobalVar, Let, Var, as_expr, as_var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType
from relay_lite.runtime import devices
from relay_lite.runtime.target import Target
from relay_lite.transform.pipeline import OPTIMIZE
from relay_lite.typecheck.arguments import as_tensor

if TYPE_CHECKING:
    from relay_lite.graph_exec import Executable, GraphExecutorFactory

__all__ = ["bind_params_by_name", "build", "compile", "create_executor", "evaluate", "optimize"]

Params = Mapping[str, Any] | None


def _constant_for(var: Var, value: Any) -> Expr:
    """`value` as an expression that `var` can stand for. An untyped one takes an array as it is."""
    if isinstance(value, Expr) and not isinstance(value, Constant):
        return value
    if isinstance(var.type_annotation, TensorType):
        return Constant(as_tensor(value, var.type_annotation, var.name_hint))
    if isinstance(value, Constant):
        return value
    return Constant(value) if hasattr(value, "dtype") else const(value)


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func`, with the parameters that `params` names made constants. Other names are ignored."""
    if not isinstance(params, Mapping):
        raise ArgumentError(f"params must map names to tensors, but is a {type(params).__name__}")
    bound = [param for param in func.params if param.name_hint in params]
    if len({param.name_hint for param in bound}) < len(bound):
        raise ArgumentError("several parameters share a name, so they cannot be bound by name")
    return bind(func, {param: _constant_for(param, params[param.name_hint]) for param in bound})


def as_module(program: IRModule | Expr, params: Params) -> IRModule:
    """A new module, with `params` bound in its `main`."""
    if not isinstance(program, IRModule | Expr):
        raise ArgumentError(f"expected an IRModule or a function, got {type(program).__name__}")
    mod = program.clone() if isinstance(program, IRModule) else IRModule.from_expr(program)
    if params is not None and (not isinstance(params, Mapping) or params):
        mod["main"] = bind_params_by_name(mod["main"], params)
    return mod


def compile(
    mod: IRModule | Expr, params: Params = None, target: str | Target = "llvm"
) -> "Executable":
    """Compiles `main` for the graph executor, at the current `PassContext`'s level."""
    from relay_lite.graph_exec.executable import compile_graph

    return compile_graph(as_module(mod, params), Target(target))


def build(
    ir_mod: IRModule | Expr,
    target: str | Target | None = None,
    *,
    params: Params = None,
    mod_name: str = "default",
) -> "GraphExecutorFactory":
    """`compile`, for use with `GraphModule(lib[mod_name](device))`."""
    from relay_lite.graph_exec import GraphExecutorFactory

    executable = compile(ir_mod, params, target or "llvm")
    return GraphExecutorFactory(executable, mod_name, set(params or ()) - set(executable._names))


def optimize(
    mod: IRModule | Expr, target: str | Target | None = None, params: Params = None
) -> tuple[IRModule, dict[str, Any]]:
    """The fused module that `build` would lower, and its parameters: none, as all are bound."""
    Target(target or "llvm")
    return OPTIMIZE(as_module(mod, params)), {}


class Executor:
    """Evaluates expressions in a module, which it never changes."""

    def __init__(self, mod: IRModule, target: Target | None) -> None:
        self._mod, self._target = mod, target

    def evaluate(self, expr: Expr | None = None, binds: Mapping[Var, Any] | None = None) -> Any:
        """A Python callable for a function, a global or, by default, `main`; else the value.

        `binds` gives values to free variables.
        """
        entry = as_expr(GlobalVar("main") if expr is None else expr)
        is_function = isinstance(entry, Function | GlobalVar)
        if isinstance(entry, GlobalVar):
            entry = self._mod[entry]
        function = entry if isinstance(entry, Function) else Function([], entry)
        if not isinstance(binds, Mapping | None):
            raise ArgumentError(
                f"binds must map variables to values, but is a {type(binds).__name__}"
            )
        if binds:
            function = _with_bindings(function, binds)
        runnable = self._prepare(function)
        return runnable if is_function else runnable()

    def _prepare(self, function: Function) -> Any:
        mod = with_main(self._mod, function)
        return (
            Interpreter(mod).function()
            if self._target is None
            else compile(mod, None, self._target)
        )


def with_main(mod: IRModule, function: Function) -> IRModule:
    """A module whose `main` is `function`. Calls of the old `main` still reach that one."""
    functions = mod.functions
    main = GlobalVar("main")
    if functions.get(main, function) is not function:
        former = GlobalVar("main'")
        functions[former], functions[main] = functions[main], function
        functions = {var: replaced(f, {main: former}) for var, f in functions.items()}
    result = IRModule(functions, mod.type_definitions)
    result[main] = functions.get(main, function)
    return result


def _with_bindings(function: Function, binds: Mapping[Var, Any]) -> Function:
    """`function` with its body under a `let` for each of `binds`."""
    body = function.body
    for var, value in reversed(list(binds.items())):
        body = Let(var, _constant_for(as_var(var), value), body)
    return attrs.evolve(function, params=[p for p in function.params if p not in binds], body=body)


def evaluate(
    expr: Expr, mod: IRModule | None = None, binds: Mapping[Var, Any] | None = None
) -> Any:
    """The value of `expr` on the interpreter. That of a function can be called."""
    return create_executor(mod=mod).evaluate(as_expr(expr), binds)


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: devices.Device | None = None,
    target: str | Target = "llvm",
    params: Params = None,
) -> Executor:
    """`kind` is `"debug"` or `"interpreter"` for the interpreter, or `"graph"` to compile."""
    if kind not in ("debug", "interpreter", "graph"):
        raise UnsupportedError(f"there is no executor {kind!r}; use 'debug' or 'graph'")
    if device is not None:
        devices.device(device)
    checked = Target(target)
    module = as_module(IRModule() if mod is None else mod, params)
    return Executor(module, checked if kind == "graph" else None)
