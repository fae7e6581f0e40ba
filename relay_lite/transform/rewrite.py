"""The one rewrite driver. It owns traversal, sharing, the fixed point, types and spans.

A rule takes a typed node whose children are already rewritten, and gives a replacement or None.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar, cast

import attrs

from relay_lite._walk import Task, run_task
from relay_lite.errors import TypeCheckError
from relay_lite.ir import expr
from relay_lite.ir.adt import Match
from relay_lite.ir.analysis import ATOMS, nodes
from relay_lite.ir.expr import Call, Expr, Function, Let, Op, Tuple, Var, type_if_known, typed
from relay_lite.ir.span import Span
from relay_lite.ir.types import FuncType, TensorType, TupleType, Type, is_dynamic
from relay_lite.ops.declaration import infer_call
from relay_lite.transform.manager import is_primitive
from relay_lite.typecheck.unify import Unifier

Rule: TypeAlias = Callable[[Expr], Expr | None]
_Node = TypeVar("_Node", bound=Expr)


def rewrite(
    function: Function,
    *rules: Rule,
    substitute: Mapping[Expr, Expr] | None = None,
    inline: Callable[[Var, Expr], bool] | None = None,
    shared: set[Expr] | None = None,
) -> Function:
    """Applies `rules` throughout `function`, except inside kernels, until none applies.

    A node that is a key of `substitute` is first exchanged for its value. A `let` disappears where
    `inline(var, rewritten value)` holds. `shared` gains the replacement of each node in it, so
    that rules can ask whether a node has other users.
    """
    rewriter = Rewriter(rules, substitute or {}, inline, set() if shared is None else shared)
    return rebuilt(function, [*function.params, rewriter(function.body)])


@attrs.define
class Rewriter:
    """`rewrite` for one expression after another. It remembers what it has done, so a front end
    can type and simplify each node as it builds it."""

    rules: Sequence[Rule]
    substitute: Mapping[Expr, Expr] = attrs.Factory(dict)
    inline: Callable[[Var, Expr], bool] | None = None
    shared: set[Expr] = attrs.Factory(set)
    done: dict[Expr, Expr] = attrs.Factory(dict)

    def __call__(self, root: Expr, span: Span | None = None) -> Expr:
        if root in self.done:
            return self.done[root]
        return run_task(self.visit(completed(root, span)))

    def visit(self, node: Expr) -> Task[Expr]:
        done = self.done
        result: Expr
        if node in done:
            return done[node]
        if node in self.substitute:
            result = yield self.visit(completed(self.substitute[node], node.span))
        elif isinstance(node, ATOMS) or is_primitive(node):
            result = node
        elif isinstance(node, Let) and (yield self.try_to_inline(node)):
            result = yield self.visit(node.body)
        else:
            children, is_changed = [], False
            for child in node.children():
                children.append(new := done[child] if child in done else (yield self.visit(child)))
                is_changed = is_changed or new is not child
            result = rebuilt(node, children) if is_changed else node
            for rule in self.rules:
                if (replacement := rule(result)) is not None:
                    result = yield self.visit(completed(replacement, node.span))
                    break
            else:
                result = _with_the_old_types(node, result) if is_changed else result
        if node in self.shared:
            self.shared.add(result)
        done[node] = done[result] = result
        return result

    def try_to_inline(self, let: Let) -> Task[bool]:
        if self.inline is None:
            return False
        value = yield self.visit(let.value)
        is_recursive = let.var in self.done
        loses_shapes = value.checked_type != let.var.checked_type and is_dynamic(value.checked_type)
        if is_recursive or loses_shapes or conflicts(value, let.var.checked_type):
            return False
        if not self.inline(let.var, value):
            return False
        self.done[let.var] = value
        self.shared.add(value)
        return True


def completed(root: _Node, span: Span | None = None) -> _Node:
    """Gives the nodes just built on typed ones their types, and `span` if they have none."""
    for node in nodes(root, _untyped_children) if type_if_known(root) is None else ():
        if not isinstance(node, ATOMS) or isinstance(node, Var):
            if node.span is None:
                object.__setattr__(node, "span", span)
            typed(node, _type_from_children(node))
    return root


def _untyped_children(node: Expr) -> list[Expr]:
    return [x for x in node.children() if type(x) is not Op and type_if_known(x) is None]


def rebuilt(node: _Node, children: Sequence[Expr]) -> _Node:
    """A typed node with other children, or `node` itself if they are its own."""
    is_changed = is_refined = False
    for old, new in zip(node.children(), children, strict=True):
        if old is not new:
            is_changed, before, after = True, type_if_known(old), type_if_known(new)
            is_refined = is_refined or (before is not after and before != after)
    if not is_changed:
        return node
    result, t = node.with_children(children), node.checked_type
    # Inlining and folding can reveal a dimension that was dynamic.
    is_open = t.has_dynamic_dims and not (isinstance(t, TensorType) and t.is_exact)
    is_refined = is_refined or (is_open and isinstance(node, Call))
    return cast(_Node, _retyped(node, result) if is_refined else typed(result, t))


def _retyped(node: Expr, result: Expr) -> Expr:
    """Gives the new node its type, where its children's may tell more than those of the old one."""
    # A size that turns out not to fit is an error only if this runs, so it is hidden again.
    match result:
        case Call(op=Op()):
            try:
                return typed(result, _type_from_children(result))
            except TypeCheckError:
                result = _hiding_sizes(node, result)
        case Tuple() | expr.TupleGetItem():
            return typed(result, _type_from_children(result))
        case Let(var, value, body):
            if conflicts(value, var.checked_type):
                result = result.with_children([var, _seen_as(node.children()[1], value), body])
            return typed(result, type_if_known(body) or node.checked_type)
        case Function(_, body) if conflicts(body, node.checked_type.children()[-1]):
            result = _hiding_sizes(node, result)
    return typed(result, node.checked_type)


def conflicts(value: Expr, wanted: Type) -> bool:
    """Whether some dimension of the value is not the wanted one in any run."""
    given = type_if_known(value)
    if given is None or given == wanted or getattr(given, "type_params", None):
        return False
    return not Unifier().unify(given, wanted)


def ascribed(value: Expr, t: Type) -> Expr:
    """`let %sized: t = value; %sized`."""
    var = typed(Var("sized", t, value.span), t)
    return typed(Let(var, value, var, value.span), t)


def _seen_as(old: Expr, new: Expr) -> Expr:
    t = type_if_known(old)
    return ascribed(new, t) if t and is_dynamic(t) and t != type_if_known(new) else new


def _hiding_sizes(old: Expr, new: Expr) -> Expr:
    children = tuple(map(_seen_as, old.children(), new.children()))
    return new if children == tuple(new.children()) else new.with_children(children)


def _with_the_old_types(old: Expr, new: Expr) -> Expr:
    """Outside dataflow a `?` must stay: other branches, writes and calls may bring other sizes."""
    is_call = isinstance(new, Call) and not isinstance(new.op, Op)
    others = expr.If, Match, expr.RefCreate, expr.RefWrite
    if new is old or not (is_call or isinstance(new, others)):
        return new
    return typed(_hiding_sizes(old, new), new.checked_type)


def _type_from_children(node: Expr) -> Type:
    match node:
        case Call(op=Op()):
            return infer_call(node, [arg.checked_type for arg in node.args])
        case Call():
            return node.op.checked_type.children()[-1]
        case Tuple():
            return TupleType([field.checked_type for field in node.fields])
        case expr.TupleGetItem():
            return node.tuple_value.checked_type.children()[node.index]
        case Function():
            return FuncType([param.checked_type for param in node.params], node.body.checked_type)
        case Let():
            return node.body.checked_type
    assert isinstance(node, Var) and node.type_annotation, f"a rule built an untyped {node}"
    return node.type_annotation
