"""Tensors of dynamic length among the language's other values.

A program has two such types. Every value of the named one has the same length, so that any two
fit. Those of the `?` one have any length, and meet only operators that do not mind.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from relay_lite import ops
from relay_lite.ir import dims
from relay_lite.ir.dims import AnyDim, Dim, Size
from relay_lite.ir.expr import Constant, Expr, Function, GlobalVar, If, Let, Tuple, Var
from relay_lite.ir.types import FuncType, TensorType, Type, map_type
from relay_lite.ops import creation
from relay_lite.ops.creation import DynamicFull
from relay_lite.ops.slicing import Concatenate, StridedSlice
from relay_lite.runtime.dtypes import NUMBERS
from relay_lite.testing.generate.dynamic_graph import ascribed

if TYPE_CHECKING:
    from relay_lite.testing.generate.language import DrawScope, Form, ProgramGenerator

_INT = TensorType((), "int32")
_NAME = "n"


def _joined(*parts: Expr) -> Expr:
    return Concatenate()(Tuple(parts))


def _reversed(x: Expr) -> Expr:
    return StridedSlice((-1,), (-(2**31),), (-1,))(x)


class Vectors:
    def __init__(self, program: "ProgramGenerator") -> None:
        self.program, self.g = program, program.g
        self.dtype = self.g.pick(["int32", "float32", self.g.pick(NUMBERS)])
        self.row = self.g.pick([(), (), (2,)])
        self.length = self.g.pick([0, 1, 2, 3, 5, 17])
        self.unknown, self.named = self.of(AnyDim()), self.of(dims.of_factor(_NAME))
        self.ruler = Var("ruler", self.named)
        """The parameter of `main` that binds the name."""

    def of(self, length: Dim) -> TensorType:
        return TensorType((length, *self.row), self.dtype)

    def shape_for(self, t: TensorType) -> tuple[int, ...]:
        """A shape that a value of the named type, or of the unknown one, may have."""
        return self.length if t == self.named else self.g.pick([0, 1, 1, 2, 3, 4, 9]), *self.row

    def filled(self, length: Size) -> Expr:
        make = self.g.pick([creation.Iota, creation.Iota, creation.Ones, creation.Zeros])
        return make((length, *self.row), self.dtype)()

    def introduce(self, t: TensorType, scope: "DrawScope", depth: int) -> Expr:
        g = self.g

        def part(kind: Type = t) -> Expr:
            return self.program.expr(kind, scope, depth)

        def counted() -> Expr:
            count = ops.reshape(ops.clip(part(_INT), 0, 4), [1])
            shape = _joined(count, Constant(np.array(self.row, "int32")))
            return DynamicFull()(part(TensorType((), self.dtype)), shape)

        def cut_to_length() -> Expr:
            size = dims.of_factor(_NAME) if is_bound else self.length
            return StridedSlice((0,), (size,))(_joined(part(self.unknown), part()))

        is_bound = (self.ruler, self.named) in scope.visible
        if depth < 0:
            if t == self.named and is_bound and g.flag():
                return self.filled(dims.of_factor(_NAME))
            return ascribed(Constant(g.data(self.shape_for(t), self.dtype, False)), t)
        ways: list[Callable[[], Expr]] = [
            lambda: (x := part()) - _reversed(x),
            lambda: part() + ops.sum(part(self.unknown), axis=0, keepdims=g.flag()),
        ]
        if t == self.named:
            ways += [lambda: part() - part(), lambda: ops.maximum(part(), part()), cut_to_length]
            # This one fails, unless the length happens to be right.
            return ascribed(part(self.unknown), t) if g.one_in(20) else g.pick(ways)()
        ways += [
            lambda: _joined(part(), part(g.pick([t, self.named]))),
            lambda: StridedSlice((g.number(-2, 1),), (2**31,), (g.number(1, 2),))(part()),
            # Without its own type, a branch of one length would not match one of another.
            lambda: ascribed(part(self.named), t),
            lambda: ascribed(counted(), t),
        ]
        return g.pick(ways)()

    def forms(self, t: Type) -> list["Form"]:
        forms: list[Form] = [self.forgotten] * (_without_sizes(t) != t)
        forms += [self.grown, self.with_own_name] * 2 * (t == self.unknown)
        return forms + [self.measured] * 3 * (t == _INT)

    def forgotten(self, t: Type, scope: "DrawScope", depth: int) -> Expr:
        """A value whose type has `?` for each size, where those sizes are wanted."""
        value, loose = self.program.expr(t, scope, depth), _without_sizes(t)
        if self.g.flag():
            return ascribed(value, loose)
        return Function([param := self.program.var(loose, "a")], param, loose)(value)

    def measured(self, t: Type, scope: "DrawScope", depth: int) -> Expr:
        x = self.program.expr(self.g.pick([self.unknown, self.unknown, self.named]), scope, depth)
        measures = [kind("int32")(x) for kind in creation.Measurement.__subclasses__()]
        return ops.sum(self.g.pick([*measures, ops.cast(x, "int32")]))

    def grown(self, t: Type, scope: "DrawScope", depth: int) -> Expr:
        """A loop that adds to a tensor in each turn."""
        program = self.program
        loop, left, state = map(program.var, [FuncType([_INT, t], t), _INT, t])
        more = program.expr(t, scope.under(left, is_body=True), depth - 1)
        onward = loop(left - 1, _joined(*self.g.shuffled([state, more])))
        turns = ops.clip(program.expr(_INT, scope, 1), self.g.number(0, 3), 5)
        step = Function([left, state], If(left > 0, onward, state), t)
        return Let(loop, step, loop(turns, program.expr(t, scope, depth)))

    def with_own_name(self, t: Type, scope: "DrawScope", depth: int) -> Expr:
        """A function that names its arguments' length, called with two lengths."""
        g, program, is_global = self.g, self.program, self.g.flag()
        callee = program.var(FuncType([t, t], t))
        # In a global, the name of main's dimension is free to mean another.
        size = dims.of_factor(_NAME if is_global else f"m_{callee.name_hint}")
        a, b = (program.var(self.of(size), "a") for _ in range(2))
        inner = program.var(self.of(size), "a")
        bodies = [
            a - b * self.filled(size),
            _joined(StridedSlice((size // 2,), (size,))(a - b), self.filled(size + 1)),
            Function([inner], inner - self.filled(size) + a)(b),
            Function([], _joined(self.filled(2 * size), a - b))(),
        ]
        function = Function([a, b], g.pick(bodies), g.pick([t, None]))
        name = GlobalVar(callee.name_hint) if is_global else callee
        args = program.many([t, g.pick([t, self.named])], scope, depth)
        calls = ascribed(_joined(*(name(x, _reversed(x)) for x in args)), t)
        if isinstance(name, Var):
            return Let(name, function, calls)
        program.mod[name] = function
        return calls


def _without_sizes(root: Type) -> Type:
    return map_type(
        root, lambda t: TensorType([AnyDim()] * t.rank, t.dtype) if isinstance(t, TensorType) else t
    )
