"""What the VM's two modes share: the closures that Python holds, and how it calls one."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import attrs

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.executable.results import copy_into, pop_out
from relay_lite.graph_exec.vm.bytecode import Bytecode, BytecodeFunction
from relay_lite.ir.expr import Expr
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, Type
from relay_lite.runtime.container import Closure
from relay_lite.runtime.floats import in_default_mode
from relay_lite.typecheck.marshalling import Boundary, Marshaller
from relay_lite.typecheck.pyfuncs import python_callback
from relay_lite.typecheck.shapes import check_value
from relay_lite.typecheck.signature import Signature
from relay_lite.typecheck.unify import Unifier

_SOME_FUNCTION = Expr()


class Engine:
    """Bytecode that is ready to run. Any number of threads may use it at once."""

    shares_tensors: bool
    """Whether the values that `call` takes and gives are the program's own, and not copies."""

    def __init__(self, bytecode: Bytecode, mod: IRModule) -> None:
        """Only the data types and the Python functions of `mod` are needed."""
        self.bytecode = bytecode
        # A cycle would keep the weights of an executable that has been dropped.
        owns = functools.partial(_owns, weakref.ref(self))
        self.boundary = Boundary(mod, owns, self.shares_tensors, not self.shares_tensors)
        self.boundary.checks_shapes = bytecode.has_dynamic_shapes
        calls = bytecode.python_calls
        self.pyfuncs = {call: python_callback(self.boundary, call) for call in calls}

    def call(
        self, closure: "CompiledClosure", args: Sequence[Any], marshaller: Marshaller
    ) -> tuple[Any, Type]:
        """The result for Python's arguments, and its type."""
        raise NotImplementedError

    def repeated(self, closure: "CompiledClosure", args: Sequence[Any]) -> Any:
        """The checked result, if the engine has a quicker way for a call like an earlier one."""
        return None

    def check_result(self, result: Any, t: Type, sizes: Mapping[str, int]) -> None:
        check_value(_SOME_FUNCTION, result, t, sizes)


def _owns(engine: weakref.ref[Engine], closure: Closure) -> bool:
    """Whether the engine may call a closure directly. One whose type is open must be checked."""
    is_own = isinstance(closure, CompiledClosure) and closure.engine is engine()
    return is_own and not closure.checked_type.has_holes


@attrs.frozen(eq=False, repr=False)
class CompiledClosure(Closure):
    """A function of a program on the VM. Python can call it, and pass it back."""

    engine: Engine
    entry: BytecodeFunction
    captures: Sequence[Any] = ()
    instance: tuple[Type, Unifier] | None = None
    """The type under which Python got it. Generic code has forgotten what that is."""

    @property
    def signature(self) -> Signature:
        declared = self.entry.signature
        assert declared is not None
        if self.instance is None:
            return declared
        t = self.instance[1].resolve(self.instance[0])
        assert isinstance(t, FuncType)
        return Signature(declared.names, t)

    @property
    def checked_type(self) -> FuncType:
        return self.signature.checked_type

    def seen_as(self, checked_type: Any, unifier: Any) -> "CompiledClosure":
        return attrs.evolve(self, instance=(checked_type, unifier))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    @in_default_mode
    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not kwargs and (result := self.engine.repeated(self, args)) is not None:
            return result
        engine, signature = self.engine, self.signature
        out = pop_out(signature.names, args, kwargs)
        unifier = self.instance[1] if self.instance and signature.checked_type.has_holes else None
        marshaller = Marshaller(engine.boundary, unifier)
        result, t = engine.call(self, signature.ordered(args, kwargs), marshaller)
        if engine.bytecode.has_dynamic_shapes:
            engine.check_result(result, marshaller.unifier.resolve(t), marshaller.sizes)
        result = marshaller.give(result, t, engine.shares_tensors)
        return result if out is None else copy_into(out, result)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a compiled function holds native code; pickle its executable")
