"""A functional tensor language and its compiler: `import relay_lite as relay`."""

import importlib

from relay_lite import analysis, build_module, errors, ir, op, prelude, runtime, transform
from relay_lite.build_module import build, compile, create_executor, evaluate, optimize
from relay_lite.errors import RelayError
from relay_lite.interpreter.call_stack import get_recursion_limit, set_recursion_limit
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
from relay_lite.ir.functors import ExprFunctor, ExprMutator, ExprVisitor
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
from relay_lite.op import *  # noqa: F403
from relay_lite.op._checked import no_attribute
from relay_lite.prelude import Prelude
from relay_lite.runtime import (
    ConstructorValue,
    Device,
    NDArray,
    RefValue,
    Target,
    cpu,
    device,
    get_num_threads,
    set_num_threads,
)
from relay_lite.runtime import ndarray as nd
from relay_lite.text import astext, fromtext, parse, parse_expr, pretty_print
from relay_lite.transform import PassContext, Sequential

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """What needs LLVM or onnx is imported on first use."""
    if name in ("frontend", "graph_exec", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "GraphModule":
        return importlib.import_module(f"{__name__}.graph_exec").GraphModule
    raise no_attribute(__name__, name, [*globals(), *(f"nn.{name}" for name in op.nn.__all__)])
