"""The spellings of TVM 0.6, and of the versions soon after it. Later ones keep working in each."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from relay_lite import ops, runtime, transform
from relay_lite.compat.tvm import build_module, running
from relay_lite.compat.tvm.equality import nearly_equal
from relay_lite.ir import IRModule
from relay_lite.ir.analysis import free_vars, global_vars
from relay_lite.ir.expr import Expr, Function
from relay_lite.prelude import Prelude
from relay_lite.runtime import ndarray
from relay_lite.typecheck.infer import infer_types


def _with_old_keywords(function: Callable[..., Any], **newer: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{newer.get(key, key): value for key, value in kwargs.items()})

    return call


context, gpu, create_target = running.device, runtime.cuda, runtime.Target
array = _with_old_keywords(ndarray.array, ctx="device")
empty = _with_old_keywords(ndarray.empty, ctx="device")
on_device = _with_old_keywords(ops.annotation.on_device, data="body")
device_copy = _with_old_keywords(ops.device_copy, src_dev="src_device", dst_dev="dst_device")


@functools.wraps(running.create_executor)
def create_executor(*args: Any, **kwargs: Any) -> Any:
    executor = _with_old_keywords(running.create_executor, ctx="device")(*args, **kwargs)
    executor._make_executor = executor.evaluate
    return executor


def create_graph_runtime(graph_json_str: str, libmod: Any, ctx: Any) -> Any:
    from relay_lite.compat.tvm.contrib import graph_executor  # It loads LLVM.

    return graph_executor.create(graph_json_str, libmod, ctx)


@functools.wraps(build_module.build)
def build(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 4 and isinstance(args[3], Mapping | None):
        kwargs, args = {"params": args[3], **kwargs}, args[:3]
    return _with_old_keywords(build_module.build, mod="ir_mod")(*args, **kwargs)


class OldPassContext(transform.PassContext):
    """A call that has no device annotation runs on the fallback device."""

    def __init__(
        self,
        opt_level: int = 2,
        fallback_device: object = runtime.cpu(),
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        **later: Any,
    ) -> None:
        super().__init__(
            opt_level, required_pass, disabled_pass, fallback_device=fallback_device, **later
        )


@functools.wraps(build_module.build_config)
def build_config(*args: Any, **kwargs: Any) -> transform.PassContext:
    has_fallback = len(args) > 1 and isinstance(args[1], runtime.Device | str | int)
    return (OldPassContext if has_fallback else build_module.build_config)(*args, **kwargs)


class OldSequential(transform.Sequential):
    """A `Sequential` whose default level is 2."""

    def __init__(
        self,
        passes: Iterable[transform.Pass] | None = None,
        opt_level: int = 2,
        name: str = "sequential",
        required: Iterable[str] | None = None,
    ) -> None:
        super().__init__(passes, opt_level, name, required)


class _AnyModule(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, IRModule)


class OldModule(IRModule, metaclass=_AnyModule):
    """A module that infers types whenever a function is added."""

    def __init__(
        self,
        functions: Mapping[Any, Any] | None = None,
        type_definitions: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(functions, type_definitions)
        self.update(infer_types(self))

    @staticmethod
    def from_expr(expr: Any, functions: Any = None, type_defs: Any = None) -> "OldModule":
        plain = IRModule.from_expr(expr, functions, type_defs)
        (mod := OldModule()).update(infer_types(plain))
        return mod

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, Expr):
            value = _closed(value)
        (changed := self.clone())[key] = value
        # A function may call one that is still to be added.
        named = (var for function in changed.functions.values() for var in global_vars(function))
        is_whole = isinstance(value, Expr) and all(var in changed for var in named)
        self.update(infer_types(changed) if is_whole else changed)


def _closed(expr: Expr) -> Function:
    """Free variables become further parameters."""
    if not isinstance(expr, Function):
        return Function(free_vars(expr), expr)
    return attrs.evolve(expr, params=[*expr.params, *free_vars(expr)])


def alpha_equal(lhs: Any, rhs: Any) -> bool:
    return nearly_equal(lhs, rhs)


def graph_equal(lhs: Any, rhs: Any) -> bool:
    return nearly_equal(lhs, rhs, map_free_vars=True)


def scatter(data: Expr, indices: Expr, updates: Expr, axis: int) -> Expr:
    return ops.scatter_elements(data, indices, updates, axis)


def scatter_add(data: Expr, indices: Expr, updates: Expr, axis: int) -> Expr:
    return ops.scatter_elements(data, indices, updates, axis, "add")


_IN_THE_PRELUDE = {"l": "List", "optional": "Option", "tree": "Tree", "z": "zero", "s": "succ"}
_IN_THE_PRELUDE |= {name.lower(): name for name in ("Cons", "Nil", "Some", "Rose")}
_IN_THE_PRELUDE |= {"double": "nat_double", "add": "nat_add"}


class OldPrelude(Prelude):
    """The prelude, whose members also have their older names, such as `cons` for `Cons`."""

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(_IN_THE_PRELUDE.get(name, name))


def add_nat_definitions(prelude: Prelude) -> None:
    prelude.mod.import_from_std("nat.rly")
