"""Between Python's integers and the unary numbers of `nat.rly`."""

from relay_lite.errors import ArgumentError, UnknownNameError
from relay_lite.ir.adt import Constructor
from relay_lite.ir.expr import Expr
from relay_lite.ir.types import GlobalTypeVar
from relay_lite.prelude import Prelude
from relay_lite.runtime.container import ConstructorValue

__all__ = ["count", "make_nat_expr", "make_nat_value"]


def count(prelude: Prelude, n: ConstructorValue) -> int:
    """The number that a program returned."""
    (zero, succ), total = _constructors(prelude), 0
    while getattr(n, "tag", None) == succ.tag:
        n, total = n.fields[0], total + 1
    if getattr(n, "tag", None) != zero.tag:
        raise ArgumentError(f"expected a nat, got {n!r}")
    return total


def make_nat_value(prelude: Prelude, n: int) -> ConstructorValue:
    """A number to pass to a program."""
    zero, succ = _constructors(prelude)
    value = ConstructorValue(zero.tag, (), zero)
    for _ in _steps(n):
        value = ConstructorValue(succ.tag, (value,), succ)
    return value


def make_nat_expr(prelude: Prelude, n: int) -> Expr:
    zero, succ = _constructors(prelude)
    expr = zero()
    for _ in _steps(n):
        expr = succ(expr)
    return expr


def _constructors(prelude: Prelude) -> tuple[Constructor, ...]:
    if GlobalTypeVar("nat") not in prelude.mod:
        raise UnknownNameError('the module has no nat; call its import_from_std("nat.rly")')
    return prelude.mod.get_type("nat")[1:]


def _steps(n: int) -> range:
    if n < 0:
        raise ArgumentError(f"a nat cannot be {n}")
    return range(n)
