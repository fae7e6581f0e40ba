"""A functional tensor language and its compiler: `import relay_lite as relay`.

Importing it loads the IR. Operators, passes, executors, LLVM and onnx each load on first use.
"""

import importlib
from typing import TYPE_CHECKING

from relay_lite import _start, errors, ir, runtime
from relay_lite.errors import RelayError
from relay_lite.ir import (
    IRModule,
    adt,
    assert_structural_equal,
    expr,
    structural_equal,
    structural_hash,
)
from relay_lite.ir import types as ty
from relay_lite.ir.adt import (
    Clause,
    Constructor,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from relay_lite.ir.builders import ScopeBuilder, TupleWrapper, bind, const, var
from relay_lite.ir.dims import AnyDim as Any
from relay_lite.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relay_lite.ir.functors import (
    ExprFunctor,
    ExprMutator,
    ExprVisitor,
    TypeFunctor,
    TypeMutator,
    TypeVisitor,
)
from relay_lite.ir.span import SourceName, Span
from relay_lite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    ObjectType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
    scalar_type,
)
from relay_lite.runtime import (
    ConstructorValue,
    Device,
    NDArray,
    RefValue,
    Target,
    cpu,
    cuda,
    device,
    get_num_threads,
    load_param_dict,
    opencl,
    save_param_dict,
    set_num_threads,
    target,
)
from relay_lite.runtime import ndarray as nd

if TYPE_CHECKING:
    from relay_lite import (
        analysis,
        backend,
        build_module,
        contrib,
        dataflow_pattern,
        extend,
        frontend,
        instrument,
        loops,
        op,
        prelude,
        script,
        testing,
        transform,
        vm,
    )
    from relay_lite.build_module import (
        build,
        build_config,
        compile,
        create_executor,
        evaluate,
        optimize,
    )
    from relay_lite.frontend.session import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
    )
    from relay_lite.graph_exec.graph_module import GraphModule
    from relay_lite.interpreter import get_recursion_limit, set_recursion_limit
    from relay_lite.loading import load
    from relay_lite.op import *  # noqa: F403
    from relay_lite.prelude import Prelude
    from relay_lite.runtime.weights import load_weights
    from relay_lite.text import (
        astext,
        fromtext,
        load_json,
        parse,
        parse_expr,
        pretty_print,
        save_json,
    )
    from relay_lite.transform import PassContext, Sequential
    from relay_lite.vm import VirtualMachine

__version__ = "0.1.0"

# Modules, and the names that they lend to this one. Any other name is looked for in `op`.
_ON_FIRST_USE = {
    "analysis": (),
    "backend": (),
    "build_module": ("build", "build_config", "compile", "create_executor", "evaluate", "optimize"),
    "contrib": (),
    "dataflow_pattern": (),
    "extend": (),
    "frontend": (),
    "frontend.session": (
        "ExecutionMode",
        "GraphOptimizationLevel",
        "InferenceSession",
        "SessionOptions",
        "get_available_providers",
    ),
    "graph_exec.graph_module": ("GraphModule",),
    "loading": ("load",),
    "instrument": (),
    "interpreter": ("get_recursion_limit", "set_recursion_limit"),
    "loops": (),
    "op": (),
    "prelude": ("Prelude",),
    "runtime.weights": ("load_weights",),
    "script": (),
    "testing": (),
    "text": ("astext", "fromtext", "load_json", "parse", "parse_expr", "pretty_print", "save_json"),
    "transform": ("PassContext", "Sequential"),
    "vm": ("VirtualMachine",),
}
_HOMES = {name: module for module, names in _ON_FIRST_USE.items() for name in names}
_AT_ONCE = {name for name in globals() if name[0] != "_"} - {"importlib", "TYPE_CHECKING"}
_UNLISTED = {"interpreter", "loading", "text"}  # Only the names that they lend are public.


def __dir__() -> list[str]:
    operators = importlib.import_module(f"{__name__}.op").__all__
    names = {*_AT_ONCE, *_ON_FIRST_USE, *_HOMES, *operators} - _UNLISTED
    return sorted(filter(str.isidentifier, names))


def __getattr__(name: str) -> object:
    if name == "__all__":  # It has the operators, which load on first use.
        return __dir__()
    if name in _ON_FIRST_USE:
        return importlib.import_module(f"{__name__}.{name}")
    if name.startswith("_"):
        raise errors.no_attribute(__name__, name, ())
    home = importlib.import_module(f"{__name__}.{_HOMES.get(name, 'op')}")
    if name not in home.__all__:
        raise errors.no_attribute(
            __name__, name, [*__dir__(), *(f"nn.{n}" for n in home.nn.__all__)]
        )
    globals()[name] = getattr(home, name)
    return globals()[name]
