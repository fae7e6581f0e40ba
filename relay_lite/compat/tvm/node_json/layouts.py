"""How Relay's JSON lays out the nodes whose fields are just ours, for the reader and the writer.

A field's kind is a class or a union, for the number of such a node; a list of one, for the number
of an array of them; or `Spelled`, for a value that is written out.
"""

import operator
from collections.abc import Callable
from typing import Any

import attrs

from relay_lite.ir import adt, dims, expr, types
from relay_lite.ir.adt import Constructor, Pattern
from relay_lite.ir.expr import Expr, Var
from relay_lite.ir.records import DictAttrs
from relay_lite.ir.span import SourceName, Span
from relay_lite.ir.types import GlobalTypeVar, Type, TypeKind, TypeVar


@attrs.frozen
class Spelled:
    read: Callable[[str], Any]


_INT, _BOOL = Spelled(int), Spelled(lambda text: bool(int(text)))
_KIND = Spelled(lambda text: TypeKind(int(text)))
_SPAN = Span | None

# The fields are in the order of the constructor's parameters.
LAYOUTS: dict[str, tuple[type, dict[str, Any]]] = {
    "GlobalVar": (expr.GlobalVar, {"name_hint": str}),
    "relay.Function": (
        expr.Function,
        {
            "params": [Var],
            "body": Expr,
            "ret_type": Type | None,
            "type_params": [TypeVar],
            "attrs": DictAttrs | None,
            "span": _SPAN,
        },
    ),
    "relay.Tuple": (expr.Tuple, {"fields": [Expr], "span": _SPAN}),
    "relay.TupleGetItem": (expr.TupleGetItem, {"tuple_value": Expr, "index": _INT, "span": _SPAN}),
    "relay.Let": (expr.Let, {"var": Var, "value": Expr, "body": Expr, "span": _SPAN}),
    "relay.If": (expr.If, {"cond": Expr, "true_branch": Expr, "false_branch": Expr, "span": _SPAN}),
    "relay.RefCreate": (expr.RefCreate, {"value": Expr, "span": _SPAN}),
    "relay.RefRead": (expr.RefRead, {"ref": Expr, "span": _SPAN}),
    "relay.RefWrite": (expr.RefWrite, {"ref": Expr, "value": Expr, "span": _SPAN}),
    "relay.Match": (
        adt.Match,
        {"data": Expr, "clauses": [adt.Clause], "complete": _BOOL, "span": _SPAN},
    ),
    "relay.Clause": (adt.Clause, {"lhs": Pattern, "rhs": Expr}),
    "relay.PatternWildcard": (adt.PatternWildcard, {}),
    "relay.PatternVar": (adt.PatternVar, {"var": Var}),
    "relay.PatternConstructor": (
        adt.PatternConstructor,
        {"constructor": Constructor, "patterns": [Pattern]},
    ),
    "relay.PatternTuple": (adt.PatternTuple, {"patterns": [Pattern]}),
    "relay.Constructor": (
        Constructor,
        {"name_hint": str, "inputs": [Type], "belong_to": GlobalTypeVar},
    ),
    "relay.TypeData": (
        adt.TypeData,
        {
            "header": GlobalTypeVar,
            "type_vars": [TypeVar],
            "constructors": [Constructor],
            "span": _SPAN,
        },
    ),
    "relay.TensorType": (types.TensorType, {"shape": [dims.Dim], "dtype": Spelled(str)}),
    "TupleType": (types.TupleType, {"fields": [Type]}),
    "FuncType": (
        types.FuncType,
        {"arg_types": [Type], "ret_type": Type, "type_params": [TypeVar]},
    ),
    "TypeCall": (types.TypeCall, {"func": Type, "args": [Type]}),
    "TypeVar": (TypeVar, {"name_hint": str, "kind": _KIND}),
    "GlobalTypeVar": (GlobalTypeVar, {"name_hint": str, "kind": _KIND}),
    "IncompleteType": (types.IncompleteType, {"kind": _KIND}),
    "relay.RefType": (types.RefType, {"value": Type}),
    "relay_lite.ObjectType": (types.ObjectType, {}),
    "tir.Any": (dims.AnyDim, {}),
    "Span": (
        Span,
        {
            "source_name": SourceName,
            "line": _INT,
            "end_line": _INT,
            "column": _INT,
            "end_column": _INT,
        },
    ),
}

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "tir.Add": operator.add,
    "tir.Sub": operator.sub,
    "tir.Mul": operator.mul,
    "tir.FloorDiv": dims.quotient,
    "tir.FloorMod": lambda a, b: a - dims.quotient(a, b) * b,
    "tir.Min": dims.smaller,
    "tir.Max": dims.larger,
}
"""The nodes of a dimension's formula. Their operands are the fields `a` and `b`."""

APPLIED = "relay_lite.Applied"
"""Any other function of dimensions, with the fields `function` and `args`."""
