"""A tree walker on numpy. It runs a program as written, and shares no arithmetic with the compiler.

The functions that return a `Task` are recursive functions written as generators, so they do not use
Python's stack: `yield task` is a call, and returning a `TailCall` is one that takes no space.
"""

import contextvars
from collections.abc import Mapping, Sequence
from typing import Any, cast

import attrs
import numpy as np

from relay_lite._walk import TailCall, Task, collector_paused, run_task
from relay_lite.errors import MatchError, OutOfMemoryError, RelayError
from relay_lite.interpreter.call_stack import Calls, after_call, one_deeper, with_call_stack
from relay_lite.interpreter.patterns import match_pattern
from relay_lite.ir import adt, expr
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Op, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes, only_names
from relay_lite.ir.span import located
from relay_lite.ir.types import FuncType, Type
from relay_lite.ops.declaration import evaluate_call, sized_call
from relay_lite.ops.effects import Assert, CallPyFunc
from relay_lite.runtime.container import ADT, Closure, ConstructorValue, RefValue
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.memory import free_failed_run
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.checker import constructor_function
from relay_lite.typecheck.declarations import check_operands
from relay_lite.typecheck.infer import infer_types
from relay_lite.typecheck.marshalling import Boundary, Callback, Marshaller, loosened
from relay_lite.typecheck.pyfuncs import python_callback
from relay_lite.typecheck.shapes import bind_sizes, check_value
from relay_lite.typecheck.signature import Signature

_CALLERS_ERRSTATE: contextvars.ContextVar[Any] = contextvars.ContextVar("errstate")


class Interpreter:
    """Evaluates the functions of one module, which it type-checks first."""

    @collector_paused()
    def __init__(self, mod: IRModule) -> None:
        self.mod = infer_types(mod)
        self.boundary = Boundary(self.mod, lambda closure: isinstance(closure, FunctionValue))
        self.has_dynamic_shapes = self.boundary.checks_shapes
        self._globals = {var.name_hint: self._closed(f) for var, f in self.mod.functions.items()}

    def function(self, name: str = "main") -> "FunctionValue":
        """A global function, which Python can call."""
        return self.value_of(self.mod.get_global_var(name))

    def value_of(self, atom: Expr) -> "FunctionValue":
        if isinstance(atom, GlobalVar):
            return self._globals[atom.name_hint]
        assert isinstance(atom, adt.Constructor), atom
        return self._closed(constructor_function(self.mod, atom))

    def run_operator(self, call: Call, args: Sequence[Any]) -> NDArray | ADT:
        if self.has_dynamic_shapes and not call.attrs.is_annotation:
            return evaluate_call(call, args, check_operands(call, args))
        return evaluate_call(call, args, call.checked_type)

    def run_function(
        self, function: "FunctionValue", args: Sequence[Any], calls: Calls, depth: int
    ) -> Task[Any]:
        return function.apply(args, calls, depth)

    def _closed(self, function: Function) -> "FunctionValue":
        return FunctionValue(function, {}, Scopes(function), self)


@attrs.frozen(eq=False, repr=False)
class FunctionValue(Closure):
    """A function, with the values that it uses from where it was evaluated."""

    function: Function
    captured: dict[Expr, Any]
    scopes: Scopes
    interpreter: Interpreter
    sizes: Mapping[str, int] = attrs.Factory(dict)
    """Of the dimensions that the functions around it name."""

    @property
    def checked_type(self) -> FuncType:
        return cast(FuncType, self.function.checked_type)

    def apply(self, args: Sequence[Any], calls: Calls = (), depth: int = 0) -> Task[Any]:
        kind = CheckedFrame if self.interpreter.has_dynamic_shapes else InterpreterFrame
        frame = kind(self.captured)
        frame.scopes, frame.interpreter = self.scopes, self.interpreter
        frame.calls, frame.depth = calls, depth
        frame.sizes = self._sizes_for(args) if self.interpreter.has_dynamic_shapes else self.sizes
        for position, param in enumerate(self.function.params):
            frame[param] = args[position]
        return run_block(self.scopes.blocks[self.function][0], frame)

    def _sizes_for(self, args: Sequence[Any]) -> dict[str, int]:
        sizes = dict(self.sizes)
        for arg, param in zip(args, self.function.params, strict=True):
            bind_sizes(sizes, arg, param.checked_type)
        return sizes

    @in_default_mode
    def run(self, args: Sequence[Any]) -> Any:
        """The result, for arguments that are already values of the right types."""
        outer = _CALLERS_ERRSTATE.set(np.geterr())
        try:
            with np.errstate(all="ignore"):
                result = run_task(self.apply(args))
        except _FromCallback as carrier:
            raised = carrier.args[0]
        except MemoryError as problem:
            free_failed_run(problem)
            if isinstance(problem, OutOfMemoryError):
                raise
            raise OutOfMemoryError(f"the interpreter ran out of memory: {problem}") from None
        else:
            check_value(self.function, result, self.checked_type.ret_type, self._sizes_for(args))
            return result
        finally:
            _CALLERS_ERRSTATE.reset(outer)
        try:
            raise raised  # Outside the handler, so that the carrier does not become its context.
        finally:
            del raised

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """A Python caller's arguments, checked and made into values."""
        return self._taken(Marshaller(self.interpreter.boundary), args, kwargs)[0]

    def _taken(
        self, marshaller: Marshaller, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], Type]:
        signature = Signature([param.name_hint for param in self.function.params], loosened(self))
        marshaller.sizes.update(self.sizes)
        return marshaller.arguments(signature, signature.ordered(args, kwargs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        marshaller = Marshaller(self.interpreter.boundary)
        values, result_type = self._taken(marshaller, args, kwargs)
        return marshaller.give(self.run(values), result_type)


class _FromCallback(BaseException):
    """Carries a callback's exception past what would change it: generators, and our handlers."""


def call_back(callback: Callback, args: Sequence[Any]) -> Task[Any]:
    try:
        with np.errstate(**_CALLERS_ERRSTATE.get()):
            return callback.invoke(args)
    except BaseException as problem:
        raise _FromCallback(problem) from None
    yield


class InterpreterFrame(dict[Expr, Any]):
    """The values of one call's variables and nodes."""

    __slots__ = ("calls", "depth", "interpreter", "scopes", "sizes")
    interpreter: Interpreter
    scopes: Scopes
    calls: Calls
    depth: int
    sizes: Mapping[str, int]

    def __missing__(self, atom: Expr) -> Any:
        return atom.data if type(atom) is expr.Constant else self.interpreter.value_of(atom)


class CheckedFrame(InterpreterFrame):
    """For a module with dynamic shapes: each value must fit the type of its variable or node."""

    __slots__ = ()

    def __setitem__(self, node: Expr, value: Any) -> None:
        check_value(node, value, node.checked_type, self.sizes)
        super().__setitem__(node, value)


def run_block(block: Block, frame: InterpreterFrame) -> Task[Any]:
    """Runs the nodes that belong to `block`, each once, and gives the block's result."""
    last_reads = frame.scopes.last_reads
    for node in block.steps:
        try:
            outcome = evaluate(node, frame)
        except RelayError as problem:
            raise with_call_stack(problem, frame.calls) from None
        if type(outcome) is TailCall:
            if node is block.result:
                return outcome
            outcome = yield outcome.task
        frame[node] = outcome
        for finished in last_reads.get(node, ()):
            del frame[finished]
    return frame[block.result]


def evaluate(node: Expr, frame: InterpreterFrame) -> Any:
    """The value of a node whose operands are in `frame`, or a `TailCall` that computes it."""
    match node:
        case Call():
            return evaluate_application(node, [frame[arg] for arg in node.args], frame)
        case expr.If():
            true_block, false_block = frame.scopes.blocks[node]
            taken = true_block if frame[node.cond].item() else false_block
            return TailCall(run_block(taken, frame))
        case expr.Let() if only_names(node):
            return TailCall(run_block(frame.scopes.blocks[node][0], frame))
        case expr.Let():
            return TailCall(run_let(node, frame))
        case adt.Match():
            for clause, block in zip(node.clauses, frame.scopes.blocks.get(node, ()), strict=True):
                if (bindings := match_pattern(clause.lhs, frame[node.data])) is not None:
                    for var, value in bindings.items():
                        frame[var] = value
                    return TailCall(run_block(block, frame))
            raise MatchError(located(f"no clause matches {frame[node.data]!r}", node.span))
        case Function():
            captured = {used: frame[used] for used in frame.scopes.captures[node] if used in frame}
            return FunctionValue(node, captured, frame.scopes, frame.interpreter, frame.sizes)
        case expr.Tuple():
            return ADT(0, [frame[field] for field in node.fields])
        case expr.TupleGetItem():
            return frame[node.tuple_value][node.index]
        case expr.RefCreate():
            return RefValue(frame[node.value])
        case expr.RefRead():
            return frame[node.ref]._value
    assert isinstance(node, expr.RefWrite), node
    frame[node.ref]._value = frame[node.value]
    return ADT(0, [])


def evaluate_application(call: Call, args: list[Any], frame: InterpreterFrame) -> Any:
    callee = call.op
    if isinstance(callee, Op):
        if frame.sizes and call.attrs.symbols:
            call = typed(sized_call(call, frame.sizes), call.checked_type)
        if call.attrs.is_effect:
            return evaluate_effect(call, args, frame)
        return frame.interpreter.run_operator(call, args)
    if isinstance(callee, adt.Constructor):
        return ConstructorValue(callee.tag, args, callee)
    if type(function := frame[callee]) is Callback:
        return TailCall(call_back(function, args))
    depth = frame.depth if call in frame.scopes.tails else one_deeper(frame.depth, call)
    calls = after_call(frame.calls, call)
    return TailCall(frame.interpreter.run_function(function, args, calls, depth))


def evaluate_effect(call: Call, args: Sequence[Any], frame: InterpreterFrame) -> Any:
    match call.attrs:
        case CallPyFunc():
            callback = python_callback(frame.interpreter.boundary, call)
            return TailCall(call_back(callback, args[0].fields))
        case Assert():
            if not args[0].item():
                raise call.attrs.error(call.span)
            return ADT(0, [])
    return evaluate_call(call, args)


def run_let(node: expr.Let, frame: InterpreterFrame) -> Task[Any]:
    value_block, body_block = frame.scopes.blocks[node]
    value = yield run_block(value_block, frame)
    if node.var in frame.scopes.captures.get(node.value, ()):
        value.captured[node.var] = value  # It calls itself, and could not capture that until now.
    # The body may share the value's node, which a tail call would not have recorded.
    frame[node.var] = frame[node.value] = value
    return TailCall(run_block(body_block, frame))
