"""The gradient of plain dataflow, which is plain dataflow too."""

from collections.abc import Sequence

import attrs

from relay_lite.ir import expr
from relay_lite.ir.adt import Constructor, Match
from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Call, Expr, Function, GlobalVar, Let, Op, Tuple, Var, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, TupleType
from relay_lite.ops.creation import OnesLike
from relay_lite.transform.autodiff.duals import fresh_name
from relay_lite.transform.autodiff.sweep import Adjoints, Sweep, or_zeros
from relay_lite.transform.autodiff.tuples import float_paths, leaf, leaf_types
from relay_lite.transform.inline import InlineEverything
from relay_lite.transform.rewrite import rebuilt


def inlined(function: Function, mod: IRModule) -> Function:
    """The function as one graph, but for `let`s that pin an effect or check a shape."""
    main, former = GlobalVar("main"), GlobalVar(fresh_name("former_main", mod))
    functions = {former if var == main else var: f for var, f in mod.functions.items()}
    functions = {
        var: replaced(f, {main: former}) for var, f in {**functions, main: function}.items()
    }
    return InlineEverything()(IRModule(functions, mod.type_definitions))[main]


def obstacle(graph: Function) -> tuple[str, Expr] | None:
    """The outermost thing in an inlined function that is not dataflow, and where it is."""
    for node in reversed(list(nodes(graph.body))):
        match node:
            case expr.If():
                return "`if`", node
            case Match() | Call(op=Constructor()):
                return "data types", node
            case expr.RefCreate() | expr.RefRead() | expr.RefWrite():
                return "references", node
            case Call(op=GlobalVar(name)):
                return f"a call of @{name}, which does not inline", node
            case Call(op=callee) if not isinstance(callee, Op):
                return "a call that does not inline", node
    for end in (*graph.params, graph.body):
        if not all(isinstance(t, TensorType) for t in leaf_types(end.checked_type)):
            return f"a value of type {end.checked_type}", end
    return None


def differentiated(graph: Function) -> Function:
    params, value, bound = _lets_lifted(graph)
    paths = float_paths(value.checked_type)
    seeds: Adjoints = {path: OnesLike()(leaf(value, path)) for path in paths}
    found = Sweep(graph)(value, seeds, set(params), bound)
    body: Expr = Tuple([value, Tuple([or_zeros(p, found.get(p, {})) for p in params])])
    for var, definition in reversed(bound.items()):
        body = Let(var, definition, body)
    return Function(params, body, result_type(graph), span=graph.span)


def result_type(function: Function) -> TupleType:
    """The type that the function's gradient returns."""
    *params, result = function.checked_type.children()
    return TupleType([result, TupleType(params)])


def _lets_lifted(graph: Function) -> tuple[list[Expr], Expr, dict[Expr, Expr]]:
    """Its parameters, its body without the `let`s, and their bindings in order, since adjoints need
    them all in scope. The variables are new, so that one function can hold both graphs."""
    values: dict[Expr, Expr] = {n.var: n.value for n in nodes(graph) if isinstance(n, Let)}

    def parts(node: Expr) -> Sequence[Expr]:
        if isinstance(node, Let):
            return node.var, node.body
        return [values[node]] if node in values else node.children()

    new: dict[Expr, Expr] = {}
    for node in nodes(graph, parts):
        if isinstance(node, Var):
            new[node] = typed(attrs.evolve(node), node.checked_type)
        elif isinstance(node, Let):
            new[node] = new[node.body]
        else:
            new[node] = rebuilt(node, [new[child] for child in node.children()])
    bound = {new[var]: new[values[var]] for var in new if var in values}
    return [new[param] for param in graph.params], new[graph.body], bound
