"""Passes against the interpreter, on random programs that share effects across scopes."""

from hypothesis import given
from hypothesis import strategies as st

import relay_lite as relay
from relay_lite import transform
from relay_lite.transform.pipeline import OPTIMIZE
from tests.helpers import i32, plain

PASSES = [
    transform.FoldConstant(),
    transform.DeadCodeElimination(inline_once=True),
    transform.EliminateCommonSubexpr(),
    transform.SimplifyExpr(),
    transform.FuseOps(),
    OPTIMIZE,
]


@st.composite
def programs(draw):
    """A function of an int32. Every effect appends a digit to a log, which it also returns."""
    x, log = relay.var("x", "int32"), relay.Var("log")

    def expr(depth, visible):
        """`visible` holds what may be used again here, and gains the new node."""
        form = draw(st.integers(0, 10 if depth else 2))

        def part():
            return expr(depth - 1, visible)

        def under(var):
            return expr(depth - 1, [*visible, var])

        v, f = relay.var("v", "int32"), relay.Var("f")
        match form:
            case 0:
                return draw(st.sampled_from(visible[::-1]))
            case 1:
                node = i32(draw(st.integers(0, 2)))
            case 2:
                node = relay.RefRead(log)
            case 3 | 4:
                write = relay.RefWrite(
                    log, relay.RefRead(log) * i32(7) + i32(draw(st.integers(1, 6)))
                )
                node = relay.TupleGetItem(relay.Tuple([write, part()]), 1)
            case 5:
                node = part() - part()
            case 6:
                node = relay.If(part() < part(), part(), part())
            case 7:
                node = relay.Let(v, part(), under(v))
            case 8:
                node = relay.Let(f, relay.Function([v], under(v)), f(part()) * f(part()))
            case 9:
                node = relay.Function([v], under(v))(part())
            case _:
                pattern = relay.PatternTuple([relay.PatternWildcard(), relay.PatternVar(v)])
                node = relay.Match(relay.Tuple([part(), part()]), [relay.Clause(pattern, under(v))])
        visible.append(node)
        return node

    visible = [x]
    body = relay.Tuple([expr(4, visible), expr(3, visible), relay.RefRead(log)])
    return relay.IRModule.from_expr(relay.Function([x], relay.Let(log, relay.RefCreate(x), body)))


@given(programs(), st.integers(-2, 3))
def test_printing_and_every_pass_keep_the_meaning(mod, argument):
    def meaning(program):
        return plain(relay.create_executor(mod=program).evaluate()(argument))

    expected = meaning(mod)
    relay.assert_structural_equal(relay.parse(mod.astext()), transform.InferType()(mod))
    for step in PASSES:
        assert meaning(step(mod)) == expected, step
