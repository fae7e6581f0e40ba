"""How a saved executable of format 2 holds its program, which every later release must read.

The program is JSON: a list of `nodes`, each after those that it refers to, and the number of the
`root`. A node is its kind and then its fields, in the order that `_KINDS` gives. A field is null, a
truth value, a number, a string, a list of fields, or `{"node": number}`. Types that inference can
find again are left out.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from relay_lite._walk import Task, collector_paused, each, run_task
from relay_lite.errors import ArgumentError, FileFormatError, RelayError
from relay_lite.ir import adt, dims, expr, types
from relay_lite.ir.module import IRModule
from relay_lite.ir.records import Attrs
from relay_lite.ir.span import SourceName, Span
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.immutable import immutable
from relay_lite.runtime.ndarray import NDArray, as_numpy
from relay_lite.runtime.views import View, as_view


class _Kind(NamedTuple):
    cls: type
    fields: str
    make: Callable[..., Any] | None = None
    """What takes those fields, if not the class."""


def _formula(terms: Any) -> dims.Dim:
    """By arithmetic, since another release may order the terms in another way."""

    def value(factor: Any) -> Any:
        return dims.of_factor(factor) if isinstance(factor, str) else factor

    return sum(math.prod(map(value, factors), start=scale) for factors, scale in terms)


def _with_kind(cls: type) -> Callable[..., Any]:
    return lambda *fields: cls(*fields[:-1], types.TypeKind(fields[-1]))


_KINDS = {
    "module": _Kind(IRModule, "functions type_definitions attrs"),
    "variable": _Kind(expr.Var, "name_hint type_annotation span"),
    "global": _Kind(expr.GlobalVar, "name_hint type_annot"),
    "constant": _Kind(expr.Constant, "data span"),
    "operator": _Kind(expr.Op, "name", expr.Op.get),
    "call": _Kind(expr.Call, "op args attrs type_args span"),
    "function": _Kind(expr.Function, "params body ret_type type_params attrs span"),
    "tuple": _Kind(expr.Tuple, "fields span"),
    "field": _Kind(expr.TupleGetItem, "tuple_value index span"),
    "let": _Kind(expr.Let, "var value body span"),
    "if": _Kind(expr.If, "cond true_branch false_branch span"),
    "new reference": _Kind(expr.RefCreate, "value span"),
    "read": _Kind(expr.RefRead, "ref span"),
    "write": _Kind(expr.RefWrite, "ref value span"),
    "match": _Kind(adt.Match, "data clauses complete span"),
    "clause": _Kind(adt.Clause, "lhs rhs"),
    "wildcard pattern": _Kind(adt.PatternWildcard, ""),
    "variable pattern": _Kind(adt.PatternVar, "var"),
    "constructor pattern": _Kind(adt.PatternConstructor, "constructor patterns"),
    "tuple pattern": _Kind(adt.PatternTuple, "patterns"),
    "constructor": _Kind(adt.Constructor, "name_hint inputs belong_to"),
    "data type": _Kind(adt.TypeData, "header type_vars constructors span"),
    "tensor type": _Kind(types.TensorType, "shape dtype"),
    "tuple type": _Kind(types.TupleType, "fields"),
    "function type": _Kind(types.FuncType, "arg_types ret_type type_params"),
    "reference type": _Kind(types.RefType, "value"),
    "object type": _Kind(types.ObjectType, ""),
    "type call": _Kind(types.TypeCall, "func args"),
    "type variable": _Kind(types.TypeVar, "name_hint kind", _with_kind(types.TypeVar)),
    "type name": _Kind(types.GlobalTypeVar, "name_hint kind", _with_kind(types.GlobalTypeVar)),
    "unknown type": _Kind(types.IncompleteType, "kind", _with_kind(types.IncompleteType)),
    "any size": _Kind(dims.AnyDim, ""),
    "formula": _Kind(dims.SymbolicDim, "terms", _formula),
    "applied": _Kind(dims.Applied, "function args", lambda name, args: dims.FUNCTIONS[name](*args)),
    "device": _Kind(Device, "device_type device_id"),
    "source": _Kind(SourceName, "name"),
    "span": _Kind(Span, "source_name line end_line column end_column"),
}
_NAMES = {kind.cls: name for name, kind in _KINDS.items()}
_OTHER_KINDS: dict[str, Callable[..., Any]] = {
    "map": lambda *pairs: dict(pairs),
    "attributes": lambda op, *pairs: op.declaration(**dict(pairs)),
    "float": float,  # For an infinity or a NaN, which JSON lacks.
}
"""With "tensor", whose fields are the name of a span of bytes, and those of a `View` of that."""
_ONE_NODE_EACH = types.TensorType, dims.SymbolicDim, dims.Applied, Span, SourceName


@collector_paused()
def written(mod: IRModule, store: Callable[[Array], Any]) -> dict[str, Any]:
    """`store` takes a span of bytes, and gives its name."""
    nodes: list[list[Any]] = []
    known: dict[object, tuple[object, dict[str, int]]] = {}

    def field(value: Any) -> Task[Any]:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, list | tuple):
            return (yield each(map(field, value)))
        key = (type(value), value) if isinstance(value, _ONE_NODE_EACH) else id(value)
        if key not in known:
            if (parts := _parts(value, store)) is None:
                return str(value)
            nodes.append((yield each(map(field, parts))))
            known[key] = value, {"node": len(nodes) - 1}  # No other value can now get its `id`.
        return known[key][1]

    return {"root": run_task(field(mod))["node"], "nodes": nodes}


def _parts(value: Any, store: Callable[[Array], Any]) -> list[Any] | None:
    """A node's kind and fields. A setting among a module's attributes has only its text."""
    if name := _NAMES.get(type(value)):
        return [name, *(getattr(value, field) for field in _KINDS[name].fields.split())]
    if isinstance(value, Attrs):
        declared: Any = value
        return ["attributes", declared.op, *{**declared}.items()]
    if isinstance(value, Mapping):
        return ["map", *value.items()]
    if isinstance(value, float):
        return ["float", str(value)]
    if isinstance(value, NDArray | np.ndarray):
        span, view = as_view(immutable(as_numpy(value)))
        return ["tensor", store(span), *view]
    if type(value).__module__.startswith("relay_lite."):
        return None
    raise ArgumentError(f"cannot save a program that has a {type(value).__name__}")


def span_names(program: Mapping[str, Any]) -> list[Any]:
    return list(dict.fromkeys(node[1] for node in program["nodes"] if node[0] == "tensor"))


@collector_paused()
def read(program: Mapping[str, Any], fetch: Callable[[Any], Array]) -> IRModule:
    """`fetch` gives back a span of bytes by its name."""
    made: list[Any] = []
    makers = {name: kind.make or kind.cls for name, kind in _KINDS.items()} | _OTHER_KINDS
    makers["tensor"] = lambda name, *view: NDArray(View(*view).of(fetch(name)))

    def value(field: Any) -> Any:
        if type(field) is list:
            return tuple(map(value, field))
        return made[field["node"]] if type(field) is dict else field

    try:
        for kind, *fields in program["nodes"]:
            made.append(makers[kind](*map(value, fields)))
    except RelayError:
        raise
    except (LookupError, TypeError, ValueError) as problem:
        raise FileFormatError(f"node {len(made)} of the program is malformed") from problem
    mod: IRModule = made[program["root"]]
    return mod
