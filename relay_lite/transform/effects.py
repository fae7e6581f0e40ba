"""Pinning effects in place, so that other passes are free to move, merge and drop what is pure.

A shared node runs where its uses put it, so changing a use could move or lose an effect. Once each
effect is the value of a `let` or the result of a block, nothing else decides when it runs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from relay_lite._walk import post_order
from relay_lite.ir import expr
from relay_lite.ir.adt import Constructor, Match
from relay_lite.ir.analysis import nodes
from relay_lite.ir.expr import Call, Expr, Function, Let, Op, Var, typed
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes, operands
from relay_lite.ir.types import FuncType, GlobalTypeVar, TupleType, Type, is_dynamic
from relay_lite.transform.contents import contents
from relay_lite.transform.manager import FunctionPass, Pass, PassContext, PassInfo, is_primitive
from relay_lite.transform.rewrite import rebuilt

_ON_REFERENCES = expr.RefCreate | expr.RefRead | expr.RefWrite


def is_effect(node: Expr) -> bool:
    """Whether the node itself, apart from its children, may reach outside itself or never end."""
    if isinstance(node, Call) and isinstance(node.op, Op):
        return bool(node.attrs.is_effect)
    if isinstance(node, Call):
        return not (isinstance(node.op, Constructor) or is_primitive(node.op))
    return isinstance(node, _ON_REFERENCES)


def can_fail(node: Expr) -> bool:
    """Whether a pure node may itself raise an error, and so must not leave its branch."""
    if isinstance(node, Call) and isinstance(node.op, Op):
        has_conditions = node.attrs.symbols or any(is_dynamic(x.checked_type) for x in node.args)
        return bool(node.attrs.can_fail or has_conditions)
    return isinstance(node, Match) and not node.complete


class Purity:
    """Tells whether evaluating an expression is free of effects, and remembers the answers."""

    def __init__(self, assumed: bool = False) -> None:
        self._assumed = assumed
        self._known: dict[Expr, bool] = {}

    @staticmethod
    def within(function: Function, mod: IRModule) -> "Purity":
        """The test for a global function's parts. Its calls are pure if none reaches an effect."""
        return Purity(not may_have_effects(function, mod))

    def __call__(self, root: Expr) -> bool:
        if self._assumed:
            return True
        for node in nodes(root, skip=self._known):
            self._known[node] = isinstance(node, Function) or (
                not is_effect(node) and all(self._known[child] for child in node.children())
            )
        return self._known[root]


def may_have_effects(function: Function, mod: IRModule) -> bool:
    """Whether a global function, or one that it reaches, has an effect other than a call, or its
    arguments can bring a function. If not, all that it can call is pure."""

    def callees(caller: Function) -> list[Function]:
        return [mod[var] for var in contents(caller).globals]

    def parts(t: Type) -> Iterable[Type]:
        if isinstance(t, GlobalTypeVar):
            return [field for constructor in mod[t].constructors for field in constructor.inputs]
        return t.children()

    given: Type = TupleType([param.checked_type for param in function.params])
    if any(isinstance(t, FuncType) for t in post_order(given, parts)):
        return True
    return any(map(_has_direct_effect, post_order(function, callees)))


def _has_direct_effect(function: Function) -> bool:
    """Whether it has an effect other than a call of a function."""
    found = contents(function)
    return found.has(_ON_REFERENCES) or any(getattr(k, "is_effect", False) for k in found.kinds)


def pure_pass(
    name: str, opt_level: int, transform: Callable[[Function, IRModule], Function]
) -> Pass:
    """A pass over each function that may treat every node outside a `let` value as pure."""

    def run(function: Function, mod: IRModule, context: PassContext) -> Function:
        result = transform(pinned := pinned_if_need_be(function, mod), mod)
        return function if result is pinned else result

    return FunctionPass(PassInfo(name, opt_level), run)


def pinned_if_need_be(function: Function, mod: IRModule) -> Function:
    return pin_effects(function) if may_have_effects(function, mod) else function


def pin_effects(function: Function) -> Function:
    """Binds each effect with a `let`, in the order that it runs. Doing so twice changes nothing."""
    if not (contents(function).has(Call) or _has_direct_effect(function)):
        return function
    order = list(nodes(function))
    if not any(map(is_effect, order)):
        return function
    scopes = Scopes(function)
    let_of = {blocks[0]: node for node, blocks in scopes.blocks.items() if isinstance(node, Let)}
    effectful: set[Block] = set()
    bindings: dict[Block, list[tuple[Var, Expr]]] = defaultdict(list)
    final_effects: dict[Block, Expr] = {}
    uses: dict[Expr, Expr] = {}

    def result_of(block: Block) -> Expr:
        return final_effects.get(block, uses[block.result])

    def after_bindings(block: Block, body: Expr) -> Expr:
        for var, value in reversed(bindings[block]):
            body = typed(Let(var, value, body, value.span), body.checked_type)
        return body

    def with_blocks(node: Expr, blocks: tuple[Block, ...]) -> Expr:
        bodies = [
            after_bindings(block, result_of(block)) for block in blocks[isinstance(node, Let) :]
        ]
        match node:
            case Let():
                # The body can use what the value's block computes, so that is bound outside.
                inner = rebuilt(node, [node.var, result_of(blocks[0]), *bodies])
                return after_bindings(blocks[0], inner)
            case Function():
                return rebuilt(node, [*node.params, *bodies])
            case Match():
                parts = [uses[node.data]]
                for clause, body in zip(node.clauses, bodies, strict=True):
                    parts += [*clause.lhs.variables(), body]
                return rebuilt(node, parts)
        return rebuilt(node, [*(uses[operand] for operand in operands(node)), *bodies])

    for node in order:
        blocks = scopes.blocks.get(node, ())
        uses[node] = with_blocks(node, blocks)
        if is_effect(node) or (effectful.intersection(blocks) and not isinstance(node, Function)):
            home = scopes.home[node]
            effectful.add(home)
            if node is not home.result:
                var = typed(Var("effect", node.checked_type, node.span), node.checked_type)
                bindings[home].append((var, uses[node]))
                uses[node] = var
            elif home in let_of:
                final_effects[home], uses[node] = uses[node], let_of[home].var
    result = uses[function]
    assert isinstance(result, Function)
    return result
