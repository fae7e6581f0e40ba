"""Giving expressions their types as the importer builds them."""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.frontend.common.formulas import Formulas
from relay_lite.frontend.common.idioms import recognize_softmax
from relay_lite.ir.analysis import free_vars
from relay_lite.ir.dims import AnyDim, Dim, Size
from relay_lite.ir.expr import Call, Constant, Expr, Function, Let, Tuple, TupleGetItem, Var, typed
from relay_lite.ir.span import Span
from relay_lite.ir.types import TensorType, TupleType, Type, dim_names, forgetting
from relay_lite.ops.creation import tensor_of
from relay_lite.ops.effects import Assert
from relay_lite.ops.elementwise import Equal
from relay_lite.runtime.dtypes import Array
from relay_lite.transform.fold_constant import FOLDING
from relay_lite.transform.fold_sizes import known_sizes
from relay_lite.transform.rewrite import Rewriter


@attrs.frozen
class _Naming:
    """A tensor whose `?` dimensions have names from here on."""

    var: Var
    value: Expr


@attrs.frozen
class Typer:
    """Calling it types and folds dataflow. Control flow is built whole, and then `declared`."""

    _rewriter: Rewriter
    measured: set[Dim]
    """The dimensions that some tensor has by now, which are therefore not negative."""
    formulas: Formulas
    _fresh_names: Iterator[str]
    remembered: ChainMap[Hashable, Any] = attrs.Factory(ChainMap)
    """For use again, until the end of the branch or the loop body that is being built."""
    _namings: list[_Naming] = attrs.Factory(list)
    _guards: list[Expr] = attrs.Factory(list)
    span: Span | None = None

    @staticmethod
    def new(params: Sequence[Var]) -> "Typer":
        measured: set[Dim] = set()
        formulas = Formulas(measured)
        rules = *FOLDING, recognize_softmax, formulas
        taken = {name for p in params if p.type_annotation for name in dim_names(p.type_annotation)}
        names = (name for n in itertools.count() if (name := f"size{n}") not in taken)
        return Typer(Rewriter(rules), measured, formulas, names)

    def __call__(self, expr: Expr) -> Expr:
        return self._rewriter(expr, self.span)

    def at(self, span: Span) -> "Typer":
        return attrs.evolve(self, span=span)

    def var(self, name: str, t: Type) -> Var:
        return typed(Var(name, t, self.span), t)

    def declared(self, expr: Expr, t: Type) -> Expr:
        """`expr`, taken to have the type that inference will find. Its parts need have none."""
        self._rewriter.done[expr] = typed(expr, t)
        return expr

    def seen_as(self, value: Expr, t: Type) -> Expr:
        """A typed value with other dimensions in its type, which each run checks."""
        return value if value.checked_type == t else self.ascribed(value, t)

    def ascribed(self, expr: Expr, t: Type) -> Expr:
        var = self.var("value", t)
        return self.declared(Let(var, expr, var, self.span), t)

    def named(self, value: Expr) -> Expr:
        """A typed value with a name for each `?`, so that what follows from its shape folds."""
        if not isinstance(t := value.checked_type, TensorType) or t.is_exact:
            return value
        if value not in self.remembered:
            shape = [next(self._fresh_names) if isinstance(n, AnyDim) else n for n in t.shape]
            var = self.remembered[value] = self.var("sized", TensorType(shape, t.dtype))
            self._namings.append(_Naming(var, value))
        return self(self.remembered[value])

    def whole_numbers(self, value: Expr) -> Array | None:
        """Formulas for a small typed tensor. Each run checks those that are not proved."""
        found = self.formulas.elements(value)
        if found is None or any(x.divisor != 1 for x in found.flat):
            return known_sizes(value)
        for x in found.flat:
            if not x.is_proved:
                problem = f"its size {x.formula} overflows, rounds or divides by 0 in this run"
                self.require(x.scalar, x.formula, problem)
        return np.array([x.formula for x in found.flat], object).reshape(found.shape)

    def require(self, computed: Expr | Size, wanted: Size, problem: str) -> None:
        """Each run of the enclosing graph will check that a scalar is what the import assumed."""
        if (key := (Assert, computed, wanted)) in self.remembered or computed == wanted:
            return
        self.remembered[key] = None
        scalar = computed if isinstance(computed, Expr) else tensor_of([computed], ())
        holds = Equal()(scalar.astype("int64"), tensor_of([wanted], ()))
        remedy = "fix the inputs' dimensions with `shape=`"
        self._guards.append(self(Assert(f"{problem}; {remedy}")(holds)))

    def enclosed(self, build: Callable[[], Iterable[Expr]]) -> list[Expr]:
        """The results of a graph, a branch or a loop's step. Only a parameter can name a
        dimension, so what comes after each naming is a function, which is called at once."""
        first, first_guard, measured = len(self._namings), len(self._guards), set(self.measured)
        self.remembered.maps.insert(0, {})
        try:
            results = list(map(self, build()))
            namings, guards = self._namings[first:], self._guards[first_guard:]
        finally:
            del self._namings[first:], self._guards[first_guard:], self.remembered.maps[0]
            self.measured.intersection_update(measured)
        if not (namings or guards):
            return results
        whole = self(Tuple(results))
        t = whole.checked_type
        for guard in reversed(guards):
            whole = Let(self.var("checked", TupleType([])), guard, whole, guard.span)
        for naming in reversed(namings):
            whole = Call(Function([naming.var], whole), [naming.value], span=naming.var.span)
            t = forgetting(
                dim_names(naming.var.checked_type) - dim_names(naming.value.checked_type), t
            )
        whole = self.declared(whole, t)
        kept = {x for x in results if isinstance(x, Constant)}
        if guards and kept.issuperset(results):  # The guards run only if a result reads `whole`.
            kept.clear()
        return [x if x in kept else self(TupleGetItem(whole, n)) for n, x in enumerate(results)]

    def sources(self, expr: Expr) -> list[Var]:
        """Its free variables, but for a named tensor those of its value."""
        found = dict.fromkeys(free_vars(expr))
        for naming in reversed(self._namings):
            if naming.var in found:
                del found[naming.var]
                found |= dict.fromkeys(free_vars(naming.value))
        return list(found)

    @contextlib.contextmanager
    def block(self) -> Iterator[Callable[[Expr], bool]]:
        """Gives a test, for use afterwards, of whether a node was typed before the block."""
        done, within = self._rewriter.done, set[Expr]()
        before = len(done)
        yield lambda node: node in done and node not in within
        within.update(itertools.islice(reversed(done), len(done) - before))
