"""Arguments for `main` that are more than tensors: data values, references and callbacks."""

from typing import TYPE_CHECKING, Any

from relay_lite.ir.types import FuncType, RefType, TensorType, TupleType, Type, TypeCall
from relay_lite.runtime.container import ADT, ConstructorValue, RefValue
from relay_lite.runtime.dtypes import FLOATS
from relay_lite.runtime.ndarray import NDArray
from relay_lite.testing.oracle.callbacks import Responder

if TYPE_CHECKING:
    from relay_lite.testing.generate.language import ProgramGenerator


def argument(program: "ProgramGenerator", t: Type) -> Any:
    """A value of the type, as a `Case` holds it."""
    if isinstance(t, TensorType):
        return program.data(t)
    if isinstance(t, TupleType):
        return tuple(argument(program, field) for field in t.fields)
    if isinstance(t, FuncType):
        return Responder(program.g.number(0, 999), t.ret_type)
    return _value(program, t, depth=4)


def _value(program: "ProgramGenerator", t: Type, depth: int) -> Any:
    match t:
        case TensorType():
            return NDArray(program.data(t))
        case RefType(content):
            return RefValue(_value(program, content, depth))
        case TypeCall():
            choices = program.constructors(t)
            chosen, types = program.g.pick([*choices, choices[-1]]) if depth > 0 else choices[0]
            fields = [_value(program, field, depth - 1) for field in types]
            return ConstructorValue(chosen.tag, fields, chosen)
    return ADT(0, [_value(program, field, depth) for field in t.children()])


def callback_type(program: "ProgramGenerator") -> FuncType:
    """A callback takes no floats, so that rounding cannot change what it gives."""
    g = program.g
    takes = [t for t in program.tensors if t.dtype not in FLOATS]
    gives = [t for t in program.tensors if t.is_static or not t.is_exact]
    several = TupleType([g.pick(gives) for _ in range(g.pick([0, 2]))])
    return FuncType([g.pick(takes) for _ in range(program.arity())], g.pick([*gives, several]))
