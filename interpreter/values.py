"""What the interpreter does to values, apart from running operators on them."""

from collections.abc import Sequence
from typing import Any

import attrs

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import TypeCheckError
from relay_lite.ir.adt import Pattern, PatternConstructor, PatternVar
from relay_lite.ir.dims import differ
from relay_lite.ir.expr import Call, Expr, Var
from relay_lite.ir.span import located
from relay_lite.ir.types import TensorType, TupleType, Type
from relay_lite.ops.declaration import infer_call
from relay_lite.runtime.container import ADT, ConstructorValue
from relay_lite.runtime.ndarray import NDArray


def match_pattern(root: Pattern, subject: Any) -> dict[Expr, Any] | None:
    """The variables that the pattern binds, if it fits."""
    bindings: dict[Expr, Any] = {}
    pending = [(root, subject)]
    while pending:
        pattern, value = pending.pop()
        if isinstance(pattern, PatternVar):
            bindings[pattern.var] = value
        elif isinstance(pattern, PatternConstructor) and pattern.constructor.tag != value.tag:
            return None
        elif pattern.patterns:
            pending += zip(pattern.patterns, value.fields, strict=True)
    return bindings


def check_shapes(call: Call, args: Sequence[NDArray | ADT]) -> None:
    """Applies the type rule to the actual shapes, to decide what inference could not."""

    def type_of(value: NDArray | ADT) -> Type:
        if isinstance(value, ADT):
            return TupleType([type_of(field) for field in value])
        return TensorType(value.shape, value.dtype)

    infer_call(call, [type_of(arg) for arg in args])


def check_value(node: Expr, value: Any, expected: Type) -> None:
    """Inference lets a dynamic dimension pass for a static one. Here it must prove to be that.

    What a reference or a data value holds is checked when it is taken out.
    """
    pending, seen = [(value, expected)], set()
    while pending:
        part, t = pending.pop()
        if isinstance(t, TupleType) and (id(part), id(t)) not in seen:
            seen.add((id(part), id(t)))
            pending += zip(part, t.fields, strict=True)
        elif isinstance(t, TensorType) and any(map(differ, part.shape, t.shape)):
            what = f"%{node.name_hint}" if isinstance(node, Var) else "the result of this"
            problem = f"{what} has shape {part.shape} in this run, but must be {t}"
            raise TypeCheckError(located(problem, node.span))


def owned_copy(result: Any) -> Any:
    """`result`, with tensors that the program does not also hold. References stay shared."""
    copies: dict[int, Any] = {}

    def copy(value: Any) -> Task[Any]:
        if isinstance(value, NDArray):
            return NDArray(value.numpy())
        if not isinstance(value, ADT | ConstructorValue):
            return value
        if id(value) not in copies:
            copies[id(value)] = attrs.evolve(value, fields=(yield each(map(copy, value.fields))))
        return copies[id(value)]

    return run_task(copy(result))
