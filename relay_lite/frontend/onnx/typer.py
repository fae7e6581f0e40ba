"""Giving expressions their types as the importer builds them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import attrs

from relay_lite.frontend.onnx.folding import fold_in_carrier, given_sizes
from relay_lite.frontend.onnx.idioms import recognize_softmax
from relay_lite.ir.dims import Dim
from relay_lite.ir.expr import Expr, Let, Var, typed
from relay_lite.ir.span import Span
from relay_lite.ir.types import Type
from relay_lite.transform.fold_constant import FOLDING
from relay_lite.transform.rewrite import Rewriter


@attrs.frozen
class Typer:
    """Calling it types and folds dataflow. Control flow is built whole, and then `declared`."""

    _rewriter: Rewriter
    measured: set[Dim]
    """The dimensions that some tensor has, which are therefore not negative."""
    span: Span | None = None

    @staticmethod
    def new() -> "Typer":
        measured: set[Dim] = set()
        rules = *given_sizes(measured), *FOLDING, fold_in_carrier, recognize_softmax
        return Typer(Rewriter(rules), measured)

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

    @contextlib.contextmanager
    def block(self) -> Iterator[Callable[[Expr], bool]]:
        """Gives a test, for use afterwards, of whether a node was typed before the block."""
        done, within = self._rewriter.done, set[Expr]()
        before = len(done)
        yield lambda node: node in done and node not in within
        within.update(itertools.islice(reversed(done), len(done) - before))
