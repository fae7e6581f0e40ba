"""Deciding, while a program runs, what inference could not decide of its shapes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relay_lite._visible import visible
from relay_lite.errors import TypeCheckError
from relay_lite.ir.analysis import nodes
from relay_lite.ir.dims import SymbolicDim
from relay_lite.ir.expr import Expr, Var, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.span import located
from relay_lite.ir.types import TensorType, TupleType, Type
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.arguments import fits, with_sizes_text


def has_dynamic_shapes(mod: IRModule) -> bool:
    """If not, every value of a typed module has the shape that its type says, with no check."""
    known = {type_if_known(node) for f in mod.functions.values() for node in nodes(f)}
    made = (
        each for definition in mod.type_definitions.values() for each in definition.constructors
    )
    types = (*known, *(field for constructor in made for field in constructor.inputs))
    return any(t is not None and t.has_dynamic_dims for t in types)


def _tensors(value: Any, expected: Type) -> Iterator[tuple[NDArray, TensorType]]:
    pending, seen = [(value, expected)], set()
    while pending:
        part, t = pending.pop()
        if isinstance(t, TupleType) and (id(part), id(t)) not in seen:
            seen.add((id(part), id(t)))
            pending += reversed(list(zip(part, t.fields, strict=True)))
        elif isinstance(t, TensorType):
            yield part, t


def bind_sizes(sizes: dict[str, int], argument: Any, expected: Type) -> None:
    """Gives each named dimension that has no size yet the first that the argument has for it."""
    for tensor, t in _tensors(argument, expected) if expected.has_dynamic_dims else ():
        for dim, size in zip(t.shape, tensor.shape, strict=True):
            if isinstance(dim, SymbolicDim) and dim.name:
                sizes.setdefault(dim.name, size)


def wrong_shape(
    node: Expr, shape: Sequence[int], t: TensorType, sizes: Mapping[str, int]
) -> TypeCheckError:
    what = f"%{node.name_hint}" if isinstance(node, Var) else "the result of this"
    problem = f"has shape {tuple(shape)} in this run, but must be {with_sizes_text(t, sizes)}"
    return TypeCheckError(located(visible(f"{what} {problem}"), node.span))


def check_value(node: Expr, value: Any, expected: Type, sizes: Mapping[str, int]) -> None:
    """Inference lets a dynamic dimension pass for any other. Here it must prove to be that.

    What a reference or a data value holds is checked when it is taken out.
    """
    for tensor, t in _tensors(value, expected):
        if tensor.shape != t.shape and not fits(tensor.shape, t, sizes):
            raise wrong_shape(node, tensor.shape, t, sizes)
