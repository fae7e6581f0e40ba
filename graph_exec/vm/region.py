"""A straight run of tensor operators, which the graph executor's machinery fuses and plans."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from relay_lite.errors import RelayError, TypeCheckError
from relay_lite.graph_exec.vm.bytecode import symbols_in
from relay_lite.ir import dims
from relay_lite.ir.dims import MAX_ELEMENTS, Size
from relay_lite.ir.expr import Call, Expr, Op, Var
from relay_lite.ir.span import Span, located
from relay_lite.ir.types import TensorType, dim_names, leaves, substitute_dims
from relay_lite.ops import conditions
from relay_lite.ops.conditions import Condition
from relay_lite.ops.declaration import detached, infer_call, sized_call
from relay_lite.ops.dynamic import DynamicVariant


@attrs.frozen
class Origin:
    """A `dyn.` operator whose lists have become sizes. An error should speak of it as written."""

    twin: DynamicVariant
    operands: Sequence[TensorType]
    lists: Sequence[Sequence[Size]]
    span: Span | None

    def error(self, sizes: Mapping[str, int]) -> RelayError | None:
        rows = *self.lists, *(t.exact_shape for t in self.operands)
        if not sizes.keys() >= set(symbols_in([size for row in rows for size in row])):
            return None
        operands: Any = [substitute_dims(t, sizes) for t in self.operands]
        values = [[dims.evaluate(size, sizes) for size in row] for row in self.lists]
        try:
            self.twin.checked(operands, values)
        except TypeCheckError as problem:
            return TypeCheckError(located(f"{self.twin.op}: {problem}", self.span))
        return None


@attrs.define(eq=False)
class Guards:
    """What a region's sizes must satisfy before any of its kernels may run."""

    conditions: dict[Condition, Call] = attrs.Factory(dict)
    shapes: dict[tuple[Size, ...], Call] = attrs.Factory(dict)
    """None may have more elements than a tensor can."""
    calls: list[Call] = attrs.Factory(list)
    """Those that asked for any of it, in order."""
    origin: Origin | None = None
    """What the first calls stand for, if that is another operator."""

    def add(self, call: Call) -> None:
        """`call` is typed, as are its operands."""
        if not (call.attrs.symbols or any(x.checked_type.has_dynamic_dims for x in call.args)):
            return
        call = detached(call)
        results = [t for t in leaves(call.checked_type) if t.is_exact and not t.is_static]
        given = [_unordered(t) for arg in call.args for t in leaves(arg.checked_type)]
        with conditions.collected() as left:
            infer_call(call, [arg.checked_type for arg in call.args])
            for size in (size for t in results for size in t.shape):
                conditions.below(size, 0)
        before = len(self.conditions), len(self.shapes)
        for condition in left:
            self.conditions.setdefault(condition, call)
        for shape in (shape for shape in map(_unordered, results) if shape not in given):
            self.shapes.setdefault(shape, call)
        if before != (len(self.conditions), len(self.shapes)):
            self.calls.append(call)

    def hold(self, sizes: Mapping[str, int]) -> bool:
        def value(size: Size) -> int:
            return dims.evaluate(size, sizes)

        return all(0 in map(value, condition) for condition in self.conditions) and all(
            dims.evaluate(dims.product(value(size) or 1 for size in shape), {}) <= MAX_ELEMENTS
            for shape in self.shapes
        )

    def error(self, sizes: Mapping[str, int]) -> RelayError:
        """The type rules say what is wrong, as they would for these sizes in any executor."""
        if self.origin and (own_error := self.origin.error(sizes)):
            return own_error
        for call in self.calls:
            try:
                operands = [substitute_dims(arg.checked_type, sizes) for arg in call.args]
                infer_call(sized_call(call, sizes), operands)
            except TypeCheckError as problem:
                return problem
            own = Guards(
                {each: call for each, asker in self.conditions.items() if asker is call},
                {each: call for each, asker in self.shapes.items() if asker is call},
            )
            if not own.hold(sizes):
                break
        reason = f"{call.op}: it cannot give {call.checked_type} for {operands}"
        return TypeCheckError(located(reason, call.span))

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*map(symbols_of, self.calls))


def _unordered(t: TensorType) -> tuple[Size, ...]:
    return tuple(sorted((size for size in t.exact_shape if size != 1), key=str))


def symbols_of(node: Expr) -> set[str]:
    if not isinstance(node, Call):
        return set() if isinstance(node, Op) else dim_names(node.checked_type)
    types = (part.checked_type for part in (node, *node.args))
    return set(node.attrs.symbols).union(*(dim_names(t) for t in types if t.has_dynamic_dims))


@attrs.frozen(eq=False)
class Region:
    symbols: tuple[str, ...]
    guards: Guards
    inputs: Sequence[Var]
    outputs: Sequence[TensorType]
    kernels: Sequence[str]
    """The operators of each."""
    always_fails: bool

    @property
    def status_word(self) -> int:
        """Which of a native run's words has what `run_loops` gave. It is 0 if a guard failed."""
        return len(self.symbols) + len(self.inputs) + len(self.outputs)

    def __str__(self) -> str:
        params = ", ".join([*self.symbols, *(str(var.checked_type) for var in self.inputs)])
        lines = [f"({params}) -> ({', '.join(map(str, self.outputs))})"]
        for condition, call in self.guards.conditions.items():
            lines.append(f"require {' or '.join(f'{gap} = 0' for gap in condition)}, for {call.op}")
        return "\n  ".join([*lines, *(f"kernel {kernel}" for kernel in self.kernels)])
