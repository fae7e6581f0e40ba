"""What the two modes have in common: the values that Python holds, and a call from Python."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import attrs

from relay_lite.errors import UnsupportedError
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.executable.results import copy_into, split_out
from relay_lite.graph_exec.vm.bytecode import Bytecode, BytecodeFunction, VMOp
from relay_lite.ir.expr import Expr
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, Type
from relay_lite.runtime.container import Closure
from relay_lite.runtime.floats import in_default_mode
from relay_lite.typecheck.arguments import in_order
from relay_lite.typecheck.marshalling import Boundary, Marshaller
from relay_lite.typecheck.pyfuncs import python_callback
from relay_lite.typecheck.shapes import check_value
from relay_lite.typecheck.unify import Unifier

_SOME_FUNCTION = Expr()


class Engine:
    """Bytecode that is ready to run. Any number of threads may use it at once."""

    shares_tensors: bool
    """Whether the values that `call` takes and gives are the program's own, and not copies."""

    def __init__(self, bytecode: Bytecode, mod: IRModule) -> None:
        """Of `mod` it needs the data types and the Python functions."""
        self.bytecode = bytecode
        # A cycle would keep the weights of an executable that has been dropped.
        owns = functools.partial(_owns, weakref.ref(self))
        self.boundary = Boundary(mod, owns, self.shares_tensors, not self.shares_tensors)
        self.boundary.checks_shapes = bytecode.has_dynamic_shapes
        calls = bytecode.details(VMOp.PYFUNC)
        self.pyfuncs = {call: python_callback(self.boundary, call) for call in calls}

    def call(
        self, closure: "CompiledClosure", args: Sequence[Any], marshaller: Marshaller
    ) -> tuple[Any, Type]:
        """The result for Python's arguments, and its type."""
        raise NotImplementedError


def _owns(engine: weakref.ref[Engine], closure: Closure) -> bool:
    """One whose type is still open must go on being checked at each call."""
    is_own = isinstance(closure, CompiledClosure) and closure.engine is engine()
    return is_own and not closure.checked_type.has_holes


class ForeignEngine(Engine):
    """For a program that is there to be saved or exported."""

    shares_tensors = False

    def __init__(self, bytecode: Bytecode, mod: IRModule, processor: Processor) -> None:
        super().__init__(bytecode, mod)
        self._processor = processor

    def call(
        self, closure: "CompiledClosure", args: Sequence[Any], marshaller: Marshaller
    ) -> NoReturn:
        raise self._processor.absence()


@attrs.frozen(eq=False, repr=False)
class CompiledClosure(Closure):
    """A function of a program on the VM. Python can call it, and pass it back."""

    engine: Engine
    entry: BytecodeFunction
    captures: Sequence[Any] = ()
    instance: tuple[Type, Unifier] | None = None
    """The type under which Python got it. Generic code has forgotten what that is."""

    @property
    def checked_type(self) -> FuncType:
        t = self.instance[1].resolve(self.instance[0]) if self.instance else self.entry.signature
        assert isinstance(t, FuncType)
        return t

    def seen_as(self, checked_type: Any, unifier: Any) -> "CompiledClosure":
        return attrs.evolve(self, instance=(checked_type, unifier))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def copied(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Checked arguments that nothing else holds, in the form that Python passes them."""
        marshaller, names = Marshaller(self.engine.boundary), self.entry.param_names
        return marshaller.arguments(self.checked_type, names, in_order(names, args, kwargs))[0]

    @in_default_mode
    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        out, kwargs = split_out(self.entry.param_names, args, kwargs)
        engine, copies = self.engine, self.engine.shares_tensors
        unifier = self.instance[1] if self.instance and self.checked_type.has_holes else None
        marshaller = Marshaller(engine.boundary, unifier)
        result, t = engine.call(self, in_order(self.entry.param_names, args, kwargs), marshaller)
        if engine.bytecode.has_dynamic_shapes:
            check_value(_SOME_FUNCTION, result, marshaller.unifier.resolve(t), marshaller.sizes)
        result = marshaller.give(result, t, copies)
        return result if out is None else copy_into(out, result)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a compiled function holds native code; pickle its VirtualMachine")
