"""How values look while a gradient is recorded.

Each float tensor is a *dual*: itself, and a cell for its adjoint. The cell also says whether
anything has been added to it, since a zero that stood for nothing would turn an infinite derivative
into NaN. Each function also takes the *tape*, which holds a closure that runs all the backward
steps so far. Neither needs a data type, so a gradient needs no module unless its function does.
"""

import itertools
from collections.abc import Container, Iterable

import numpy as np

from relay_lite._walk import post_order
from relay_lite.ir import expr, types
from relay_lite.ir.adt import Constructor, TypeData
from relay_lite.ir.builders import ScopeBuilder
from relay_lite.ir.expr import Constant, Expr, Function, Tuple, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import FuncType, GlobalTypeVar, RefType, TupleType, Type
from relay_lite.ops.creation import ZerosLike
from relay_lite.transform.autodiff.tuples import is_float

_NOTHING, _BOOL = TupleType([]), types.scalar_type("bool")
TAPE = RefType(FuncType([], _NOTHING))


def fresh_name(wanted: str, taken: Container[str]) -> str:
    numbered = (f"{wanted}{n}" for n in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)


def new_cell(value: Expr) -> Expr:
    """A cell with no adjoint yet. The value in it is a placeholder, which costs nothing."""
    return expr.RefCreate(Tuple([Constant(np.False_), value]))


def is_reached(content: Expr) -> Expr:
    return expr.TupleGetItem(content, 0)


def adjoint(content: Expr) -> Expr:
    return expr.TupleGetItem(content, 1)


def adjoint_or_zeros(content: Expr) -> Expr:
    return expr.If(is_reached(content), adjoint(content), ZerosLike()(adjoint(content)))


def add_to(cell: Expr, term: Expr) -> Expr:
    content = expr.RefRead(cell)
    total = expr.If(is_reached(content), adjoint(content) + term, term)
    return expr.RefWrite(cell, Tuple([Constant(np.True_), total]))


def new_tape() -> Expr:
    return expr.RefCreate(Function([], Tuple([]), _NOTHING))


def record(step: Expr, tape: Var, scope: ScopeBuilder) -> None:
    """Adds a step to the tape. It tail-calls the earlier steps, so a long tape takes no stack."""
    earlier, body = scope.let("earlier", expr.RefRead(tape)), ScopeBuilder()
    body.let("_", step)
    body.ret(earlier())
    scope.let("_", expr.RefWrite(tape, Function([], body.get(), _NOTHING)))


class DualTypes:
    """Translates types. A data type whose own fields change gets a dual version in the module."""

    def __init__(self, mod: IRModule) -> None:
        self._mod, self._known = mod, dict[Type, Type]()
        self._headers: dict[Type, GlobalTypeVar] = {}
        self._undefined: list[GlobalTypeVar] = []
        definitions = mod.type_definitions.values()
        self._names = {each.header.name_hint for each in definitions}
        self._names |= {made.name_hint for each in definitions for made in each.constructors}

    def __call__(self, t: Type) -> Type:
        if t not in self._known:
            self._known[t] = types.map_type(t, self._changed)
            while self._undefined:
                self._define_dual(self._mod[self._undefined.pop()])
        return self._known[t]

    def constructor(self, made: Constructor) -> Constructor:
        header = self(made.belong_to)
        assert isinstance(header, GlobalTypeVar)
        position = self._mod[made.belong_to].constructors.index(self._mod.get_constructor(made.tag))
        return self._mod[header].constructors[position]

    def _changed(self, t: Type) -> Type:
        if isinstance(t, FuncType):
            return FuncType([*t.arg_types, TAPE], t.ret_type, t.type_params)
        if isinstance(t, GlobalTypeVar):
            if t not in self._headers:
                held: Iterable[Type] = post_order(t, self._field_parts)
                if not any(is_float(part) or isinstance(part, FuncType) for part in held):
                    return self._headers.setdefault(t, t)
                self._headers[t] = GlobalTypeVar(self._dual_name(t.name_hint))
                self._undefined.append(t)
            return self._headers[t]
        return TupleType([t, RefType(TupleType([_BOOL, t]))]) if is_float(t) else t

    def _field_parts(self, t: Type) -> Iterable[Type]:
        made = self._mod[t].constructors if isinstance(t, GlobalTypeVar) else ()
        return (part for each in made for field in each.inputs for part in types.subtypes(field))

    def _define_dual(self, definition: TypeData) -> None:
        header = self._headers[definition.header]
        constructors = [
            Constructor(
                self._dual_name(made.name_hint),
                [types.map_type(field, self._changed) for field in made.inputs],
                header,
            )
            for made in definition.constructors
        ]
        self._mod[header] = TypeData(header, definition.type_vars, constructors, definition.span)

    def _dual_name(self, name: str) -> str:
        self._names.add(fresh := fresh_name(f"{name}_dual", self._names))
        return fresh
