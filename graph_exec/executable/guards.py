"""What a graph asks of its symbolic dimensions, and the errors for sizes that do not comply.

`x + y` on shapes `(n,)` and `(m,)` is compiled once for all sizes, so each run must first check
that `n` and `m` broadcast. The conditions come from the operators' type rules. If one fails, the
same rules are applied to the actual sizes, so that the error reads as the interpreter's does.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from relay_lite.errors import RelayError, TypeCheckError
from relay_lite.graph_exec.executable.size_checks import SizeChecks
from relay_lite.ir import dims
from relay_lite.ir.dims import Size
from relay_lite.ir.expr import Call, Expr, Op
from relay_lite.ir.span import Span, located
from relay_lite.ir.types import TensorType, Type, dim_names, leaves, substitute_dims
from relay_lite.ops.conditions import Condition, below, collected
from relay_lite.ops.declaration import detached, infer_call, sized_call, type_and_conditions
from relay_lite.ops.dynamic import DynamicVariant
from relay_lite.ops.effects import Assert
from relay_lite.typecheck.shapes import wrong_shape


def symbols_in(sizes: Sequence[dims.Dim]) -> tuple[str, ...]:
    return tuple(sorted(frozenset().union(*map(dims.names, sizes))))


def symbols_of(node: Expr) -> set[str]:
    if not isinstance(node, Call):
        return set() if isinstance(node, Op) else dim_names(node.checked_type)
    types = (part.checked_type for part in (node, *node.args))
    return set(node.attrs.symbols).union(*(dim_names(t) for t in types if t.has_dynamic_dims))


@attrs.frozen(eq=False)
class Expectation:
    """The demand that a node's value, which has the shape `actual`, fits its declared type."""

    node: Expr
    declared: TensorType
    named: Mapping[str, Size]
    """What the names in the declared type stand for."""
    actual: tuple[Size, ...]

    @property
    def gaps(self) -> list[Size]:
        """The value fits if all of these are 0."""
        wanted = (dims.substitute(dim, self.named) for dim in self.declared.shape)
        gaps = (size - dim for size, dim in zip(self.actual, wanted, strict=True))
        return [gap for gap in gaps if gap != 0 and not isinstance(gap, dims.AnyDim)]

    @property
    def symbols(self) -> tuple[str, ...]:
        return symbols_in([*self.actual, *self.named.values()])

    def error(self, sizes: Mapping[str, int]) -> RelayError | None:
        if not any(dims.evaluate(gap, sizes) for gap in self.gaps):
            return None
        named = {name: dims.evaluate(size, sizes) for name, size in self.named.items()}
        shape = [dims.evaluate(size, sizes) for size in self.actual]
        return wrong_shape(self.node, shape, self.declared, named)

    def __str__(self) -> str:
        return f"{', '.join(f'{gap} = 0' for gap in self.gaps)} of ({', '.join(self.symbols)})"


@attrs.frozen(eq=False)
class SizeAssertion:
    """An `assert` whose condition depends on sizes alone. It holds if `gap` is 0."""

    op: Assert
    span: Span | None
    gap: Size

    @property
    def gaps(self) -> list[Size]:
        return [self.gap] if self.gap != 0 else []

    @property
    def symbols(self) -> tuple[str, ...]:
        return symbols_in([self.gap])

    def error(self, sizes: Mapping[str, int]) -> RelayError | None:
        return self.op.error(self.span) if dims.evaluate(self.gap, sizes) else None


@attrs.frozen
class DynamicCall:
    """A `dyn.` operator whose lists have become sizes. An error should speak of it as written."""

    variant: DynamicVariant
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
            self.variant.checked(operands, values)
        except TypeCheckError as problem:
            return TypeCheckError(located(f"{self.variant.op}: {problem}", self.span))
        return None


_Source: TypeAlias = Call | Expectation | SizeAssertion | DynamicCall


@attrs.define(eq=False, slots=False)
class Guards:
    """What a graph's sizes must satisfy before any of its kernels may run."""

    conditions: dict[Condition, Any] = attrs.Factory(dict)
    """Each condition, with the first of the `sources` that asked for it."""
    shapes: dict[tuple[Size, ...], Call] = attrs.Factory(dict)
    """The shapes of results, none of which may have more elements than a tensor can."""
    sources: list[_Source] = attrs.Factory(list)
    """What may have to explain a failure, in the program's order."""

    def __bool__(self) -> bool:
        return bool(self.conditions or self.shapes)

    def add(self, call: Call) -> None:
        """Adds what a typed call of an operator asks of its operands."""
        if not (call.attrs.symbols or any(x.checked_type.has_dynamic_dims for x in call.args)):
            return
        types = [arg.checked_type for arg in call.args]
        left, shapes = _demands(call.checked_type, *types)
        asked = (*type_and_conditions(call, types)[1], *left)
        conditions = [each for each in asked if each not in self.conditions]
        shapes = [shape for shape in shapes if shape not in self.shapes]
        if conditions or shapes:
            self.sources.append(call := detached(call))
            self.conditions.update(dict.fromkeys(conditions, call))
            self.shapes.update(dict.fromkeys(shapes, call))

    def expect(self, expectation: Expectation | SizeAssertion) -> None:
        self.sources.append(expectation)
        for gap in expectation.gaps:
            self.conditions.setdefault((gap,), expectation)

    def refuse_all(self) -> None:
        """Makes every run fail, for conditions that have turned out to contradict each other."""
        self.conditions[(1,)] = [*self.conditions.values()][-1]

    @property
    def symbols(self) -> frozenset[str]:
        askers = dict.fromkeys([*self.conditions.values(), *self.shapes.values()])
        found = (symbols_of(x) if isinstance(x, Call) else x.symbols for x in askers)
        return frozenset().union(*found)

    @functools.cached_property
    def checks(self) -> SizeChecks:
        return SizeChecks(list(self.conditions), list(self.shapes), self)

    def error(self, sizes: Mapping[str, int]) -> RelayError:
        """Says what is wrong with sizes for which the guards do not hold."""
        return next(filter(None, (self._error_of(source, sizes) for source in self.sources)))

    def _error_of(self, source: _Source, sizes: Mapping[str, int]) -> RelayError | None:
        if not isinstance(source, Call):
            return source.error(sizes)
        operands = [substitute_dims(arg.checked_type, sizes) for arg in source.args]
        try:
            infer_call(sized_call(source, sizes), operands)
        except TypeCheckError as problem:
            return problem
        own = Guards(
            {each: source for each, asker in self.conditions.items() if asker is source},
            {each: source for each, asker in self.shapes.items() if asker is source},
        )
        reason = f"{source.op}: it cannot give {source.checked_type} for {operands}"
        return None if own.checks.hold(sizes) else TypeCheckError(located(reason, source.span))


@functools.lru_cache(4096)
def _demands(result: Type, *operands: Type) -> tuple[list[Condition], list[tuple[Size, ...]]]:
    """The conditions that no size of a result is negative, and its shapes that may be huge."""
    results = [t for t in leaves(result) if t.is_exact and not t.is_static]
    given = [_unordered(t) for operand in operands for t in leaves(operand)]
    with collected() as left:
        for size in (size for t in results for size in t.shape):
            below(size, 0)
    return left, [shape for shape in map(_unordered, results) if shape not in given]


def _unordered(t: TensorType) -> tuple[Size, ...]:
    return tuple(sorted((size for size in t.exact_shape if size != 1), key=str))
