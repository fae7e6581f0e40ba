"""Deciding whether a pattern matches a node, and which node each of its parts stands for.

As in Relay, a part keeps the first way in which it matches, whatever then becomes of the rest.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from relay_lite._walk import Task, run_task
from relay_lite.dataflow_pattern import patterns
from relay_lite.dataflow_pattern.graph import ExprGraph
from relay_lite.dataflow_pattern.patterns import CallPattern, DFPattern, DominatorPattern
from relay_lite.errors import ArgumentError, TypeCheckError
from relay_lite.ir import expr as ir
from relay_lite.ir.analysis import ATOMS, nodes
from relay_lite.ir.equality import structural_equal
from relay_lite.ir.expr import Call, Expr, Function, Op
from relay_lite.ir.types import TensorType
from relay_lite.runtime.dtypes import INTEGERS

NodeMap: TypeAlias = dict[DFPattern, list[Expr]]
"""What each part matched. Only a dominator's path and a recursive pattern match several nodes."""

_COMMUTATIVE = ("add", "multiply")


def match(pattern: DFPattern, expr: Expr) -> bool:
    """Whether `pattern` matches `expr` itself. It does not search below."""
    return Matcher(ExprGraph(expr)).match(patterns.as_pattern(pattern), expr) is not None


class _MatchTrail:
    """A node map that can be taken back to an earlier state."""

    def __init__(self) -> None:
        self.node_map: NodeMap = {}
        self.trail: list[DFPattern] = []

    def add(self, pattern: DFPattern, *matched: Expr) -> None:
        self.node_map.setdefault(pattern, []).extend(matched)
        self.trail += [pattern] * len(matched)

    def undo_to(self, length: int) -> None:
        while len(self.trail) > length:
            pattern = self.trail.pop()
            self.node_map[pattern].pop()
            if not self.node_map[pattern]:
                del self.node_map[pattern]


class Matcher:
    """Tries patterns on the nodes of one graph. What it learns at one node serves at the others."""

    def __init__(self, graph: ExprGraph) -> None:
        self._graph = graph
        self._conflicts = 0
        self._misfits: set[tuple[DFPattern, Expr]] = set()
        """The failures that no conflict had a part in, which hold under any bindings."""
        self._redirecting: set[tuple[DFPattern, Expr]] = set()
        self._parents: dict[tuple[DFPattern, Expr], Expr | None] = {}
        self._leads: dict[tuple[DFPattern, Expr, Expr], bool] = {}

    def match(self, pattern: DFPattern, node: Expr) -> NodeMap | None:
        return run_task(self._afresh(pattern, node))

    def _afresh(self, pattern: DFPattern, node: Expr) -> Task[NodeMap | None]:
        bound = _MatchTrail()
        return bound.node_map if (yield self._visit(pattern, node, bound)) else None

    def _visit(self, pattern: DFPattern, node: Expr, bound: _MatchTrail) -> Task[bool]:
        """Matches one part. A failure binds nothing."""
        if (pattern, node) in self._misfits:
            return False
        if pattern in bound.node_map:
            is_same = bound.node_map[pattern][0] == node
            self._conflicts += not is_same
            return is_same
        length, conflicts = len(bound.trail), self._conflicts
        if (yield self._fits(pattern, node, bound)):
            bound.add(pattern, node)
            return True
        bound.undo_to(length)
        if conflicts == self._conflicts:
            self._misfits.add((pattern, node))
        return False

    def _visit_all(
        self, parts: Sequence[DFPattern] | None, children: Sequence[Expr], bound: _MatchTrail
    ) -> Task[bool]:
        """Matches parts in pairs. A failure binds nothing, and `None` fits any children."""
        if parts is None or len(parts) != len(children):
            return parts is None
        length = len(bound.trail)
        for part, child in zip(parts, children, strict=True):
            if not (yield self._visit(part, child, bound)):
                bound.undo_to(length)
                return False
        return True

    def _fits(self, pattern: DFPattern, node: Expr, bound: _MatchTrail) -> Task[Any]:
        match pattern, node:
            case patterns.WildcardPattern(), _:
                return pattern.pattern is None or (yield self._redirect(pattern, node, bound))
            case patterns.ConstantPattern(), ir.Constant():
                return True
            case patterns.VarPattern(name), ir.Var():
                return name in ("", node.name_hint)
            case patterns.ExprPattern(wanted), _:
                return type(wanted) is type(node) and structural_equal(wanted, node)
            case patterns.AltPattern(left, right), _:
                return (yield self._visit(left, node, bound)) or (
                    yield self._visit(right, node, bound)
                )
            case patterns.Constraint(inner), _:
                return (yield self._visit(inner, node, bound)) and self._meets(pattern, node)
            case CallPattern(), Call():
                return (yield self._call(pattern, node, bound))
            case patterns.TuplePattern(fields), ir.Tuple():
                return (yield self._visit_all(fields, node.fields, bound))
            case patterns.TupleGetItemPattern(whole, index), ir.TupleGetItem():
                is_right = index in (patterns.ANY_INDEX, node.index)
                return is_right and (yield self._visit(whole, node.tuple_value, bound))
            case patterns.FunctionPattern(params, body), Function():
                return (yield self._visit_all(params, node.params, bound)) and (
                    yield self._visit(body, node.body, bound)
                )
            case (patterns.IfPattern(), ir.If()) | (patterns.LetPattern(), ir.Let()):
                return (yield self._visit_all(pattern.children(), node.children(), bound))
            case DominatorPattern(), _:
                return (yield self._dominator(pattern, node, bound))
        return False

    def _redirect(self, pattern: DFPattern, node: Expr, bound: _MatchTrail) -> Task[Any]:
        if (pattern, node) in self._redirecting:
            raise ArgumentError("a wildcard is redirected to itself, with no node in between")
        self._redirecting.add((pattern, node))
        fits = yield self._visit_all(pattern.children(), [node], bound)
        self._redirecting.remove((pattern, node))
        return fits

    def _meets(self, constraint: DFPattern, node: Expr) -> bool:
        if isinstance(constraint, patterns.AttrPattern):
            return _has_attributes(node, constraint.attrs)
        match constraint, self._graph.type_of(node):
            case patterns.TypePattern(_, wanted), actual:
                return wanted == actual
            case patterns.DataTypePattern(_, dtype), TensorType() as tensor:
                return dtype == tensor.dtype
            case patterns.ShapePattern(_, shape), TensorType() as tensor:
                return shape == tensor.shape
        return False

    def _call(self, pattern: CallPattern, call: Call, bound: _MatchTrail) -> Task[bool]:
        for form in _equivalent_forms(pattern):
            length = len(bound.trail)
            # An integer's quotients truncate, so they cannot be regrouped.
            fits = yield self._visit(form.op, call.op, bound)
            if fits and (form is pattern or not self._is_integer(call)):
                if (yield self._visit_all(form.args, call.args, bound)):
                    return True
                if _operator_of(form) in _COMMUTATIVE and form.args:
                    if (yield self._visit_all(form.args[::-1], call.args, bound)):
                        return True
            bound.undo_to(length)
        return False

    def _is_integer(self, node: Expr) -> bool:
        with contextlib.suppress(TypeCheckError):
            return getattr(self._graph.type_of(node), "dtype", None) in INTEGERS
        return False

    def _dominator(self, pattern: DominatorPattern, node: Expr, bound: _MatchTrail) -> Task[bool]:
        if not (yield self._visit(pattern.child, node, bound)):
            return False
        if pattern.parent in bound.node_map:
            self._conflicts += 1  # Under other bindings there would be another parent.
            parent = bound.node_map[pattern.parent][0]
        else:
            parent = yield self._first_parent(pattern, node)
        if parent is None or not self._graph.dominates(node, parent):
            return False
        if not (yield self._leads_to(pattern, parent, node)):
            return False
        if not (yield self._visit(pattern.parent, parent, bound)):
            return False
        *path, _ = nodes(node, _computed_operands, skip={parent})
        for step in reversed(path):
            for part, matched in (yield self._afresh(pattern.path, step)).items():
                bound.add(part, *matched)
        return True

    def _first_parent(self, pattern: DominatorPattern, node: Expr) -> Task[Expr | None]:
        """All ways up from `node` must end in the parent, so the first way finds it."""
        if (pattern, node) not in self._parents:
            above = next(iter(_computed_operands(node)), None)
            if above is not None and not (yield self._afresh(pattern.parent, above)):
                above = yield self._first_parent(pattern, above)
            self._parents[pattern, node] = above
        return self._parents[pattern, node]

    def _leads_to(self, pattern: DominatorPattern, parent: Expr, node: Expr) -> Task[bool]:
        """Whether each way up from `node` reaches `parent`, and has only path nodes before it."""
        if (key := (pattern, parent, node)) not in self._leads:
            operands = _computed_operands(node)
            leads = bool(operands)
            for above in operands:
                if leads and above is not parent:
                    leads = bool((yield self._afresh(pattern.path, above))) and (
                        yield self._leads_to(pattern, parent, above)
                    )
            self._leads[key] = leads
        return self._leads[key]


def _computed_operands(node: Expr) -> list[Expr]:
    """Variables and constants, such as a bias, may join a dominator's path anywhere."""
    operands = node.args if isinstance(node, Call) else node.children()
    return [operand for operand in operands if not isinstance(operand, ATOMS)]


def _has_attributes(node: Expr, wanted: Mapping[str, Any]) -> bool:
    if isinstance(node, Op):
        return all(node.get_attr(key) == value for key, value in wanted.items())
    own = node.attrs if isinstance(node, Call | Function) else None
    return own is not None and all(key in own and own[key] == wanted[key] for key in wanted)


def _operator_of(pattern: DFPattern) -> str | None:
    match pattern:
        case CallPattern(patterns.ExprPattern(Op() as op)):
            return op.name
    return None


def _equivalent_forms(pattern: CallPattern) -> Iterator[CallPattern]:
    """The pattern itself; then `a * (b / c)` for `(a * b) / c`, and the other way round."""
    yield pattern
    match _operator_of(pattern), pattern.args:
        case "divide", (CallPattern(times, (a, b)) as product, c):
            if _operator_of(product) == "multiply":
                yield times(a, pattern.op(b, c))
                yield times(b, pattern.op(a, c))
        case "multiply", (left, right):
            for quotient, c in (left, right), (right, left):
                match _operator_of(quotient), quotient:
                    case "divide", CallPattern(over, (a, b)):
                        yield over(pattern.op(a, c), b)
