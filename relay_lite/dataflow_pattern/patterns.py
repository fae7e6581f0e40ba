"""The kinds of pattern, and the functions that build them.

Like expressions, patterns hash by identity: one that is used twice stands for one node.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from attrs import field, frozen
from attrs.converters import optional

from relay_lite.errors import ArgumentError
from relay_lite.ir.dims import DimLike, Shape, as_shape
from relay_lite.ir.expr import Expr, Op, as_expr
from relay_lite.ir.records import DictAttrs
from relay_lite.ir.types import Type, as_type
from relay_lite.runtime.dtypes import dtype_name

__all__ = [
    "AltPattern",
    "AttrPattern",
    "CallPattern",
    "ConstantPattern",
    "DFPattern",
    "DataTypePattern",
    "DominatorPattern",
    "ExprPattern",
    "FunctionPattern",
    "IfPattern",
    "LetPattern",
    "ShapePattern",
    "TupleGetItemPattern",
    "TuplePattern",
    "TypePattern",
    "VarPattern",
    "WildcardPattern",
    "dominates",
    "has_attr",
    "has_dtype",
    "has_shape",
    "has_type",
    "is_constant",
    "is_expr",
    "is_if",
    "is_let",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "wildcard",
]

ANY_INDEX = -1


def _binary(name: str) -> Callable[["DFPattern", "DFPattern"], "CallPattern"]:
    return lambda self, other: is_op(name)(self, other)


class DFPattern:
    """The base of all patterns. Calling one gives the pattern of a call of what it matches."""

    def children(self) -> Sequence["DFPattern"]:
        values = (getattr(self, each.name) for each in getattr(self, "__attrs_attrs__", ()))
        parts = (part for value in values for part in (value if type(value) is tuple else [value]))
        return tuple(part for part in parts if isinstance(part, DFPattern))

    def __call__(self, *args: Any) -> "CallPattern":
        """`None` alone stands for any arguments."""
        return CallPattern(self, None if args == (None,) else args)

    def __or__(self, other: "DFPattern") -> "AltPattern":
        return AltPattern(self, other)

    __add__, __sub__ = _binary("add"), _binary("subtract")
    __mul__, __truediv__ = _binary("multiply"), _binary("divide")

    def has_attr(self, attrs: Mapping[str, Any]) -> "AttrPattern":
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> "TypePattern":
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: str) -> "DataTypePattern":
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Iterable[DimLike]) -> "ShapePattern":
        return ShapePattern(self, shape)

    def dominates(self, parent: "DFPattern", path: "DFPattern | None" = None) -> "DominatorPattern":
        return DominatorPattern(parent, path or wildcard(), self)

    def optional(self, option_constructor: Callable[["DFPattern"], "DFPattern"]) -> "AltPattern":
        """This pattern, or else the one that `option_constructor` builds around it."""
        return self | option_constructor(self)

    def match(self, expr: Expr) -> bool:
        from relay_lite.dataflow_pattern.matcher import match

        return match(self, expr)

    def partition(
        self,
        expr: Expr,
        attrs: Mapping[str, Any] | None = None,
        check: Callable[[Expr], object] = lambda x: True,
    ) -> Expr:
        from relay_lite.dataflow_pattern.partitioning import partition

        return partition(self, expr, attrs, check)


def as_pattern(value: DFPattern) -> DFPattern:
    if not isinstance(value, DFPattern):
        hint = "; wrap an expression in is_expr" if isinstance(value, Expr) else ""
        raise ArgumentError(f"expected a pattern, got {type(value).__name__}{hint}")
    return value


def _as_patterns(values: Iterable[DFPattern]) -> tuple[DFPattern, ...]:
    if not isinstance(values, Iterable):
        raise ArgumentError(f"expected a list of patterns or None, got {type(values).__name__}")
    return tuple(map(as_pattern, values))


def _as_attributes(values: Mapping[str, Any]) -> DictAttrs:
    if not isinstance(values, Mapping):
        raise ArgumentError(f"expected attributes by name, got {type(values).__name__}")
    return DictAttrs(values)


@frozen(eq=False)
class WildcardPattern(DFPattern):
    """Any expression."""

    pattern: DFPattern | None = field(default=None, init=False, repr=False)

    def redirect_to(self, pat: DFPattern) -> None:
        """From now on it stands for `pat`, which may contain it: that makes a pattern recursive."""
        object.__setattr__(self, "pattern", as_pattern(pat))


@frozen(eq=False)
class ExprPattern(DFPattern):
    """What is structurally equal to `expr`."""

    expr: Expr = field(converter=as_expr)


@frozen(eq=False)
class VarPattern(DFPattern):
    """A variable of this name, or of any if it is empty."""

    name: str = field(default="", alias="name_hint")


@frozen(eq=False)
class ConstantPattern(DFPattern):
    """Any constant."""


@frozen(eq=False)
class CallPattern(DFPattern):
    op: DFPattern = field(converter=as_pattern)
    args: tuple[DFPattern, ...] | None = field(converter=optional(_as_patterns))


@frozen(eq=False)
class FunctionPattern(DFPattern):
    params: tuple[DFPattern, ...] | None = field(converter=optional(_as_patterns))
    body: DFPattern = field(converter=as_pattern)


@frozen(eq=False)
class TuplePattern(DFPattern):
    fields: tuple[DFPattern, ...] | None = field(converter=optional(_as_patterns))

    def __getitem__(self, index: int) -> DFPattern:
        return self.children()[index]

    def __len__(self) -> int:
        return len(self.children())

    def __bool__(self) -> bool:
        return True


def _index_or_any(index: int | None) -> int:
    return ANY_INDEX if index is None else index


@frozen(eq=False)
class TupleGetItemPattern(DFPattern):
    tuple: DFPattern = field(converter=as_pattern, alias="tuple_value")
    index: int = field(default=None, converter=_index_or_any)


@frozen(eq=False)
class IfPattern(DFPattern):
    cond: DFPattern = field(converter=as_pattern)
    true_branch: DFPattern = field(converter=as_pattern)
    false_branch: DFPattern = field(converter=as_pattern)


@frozen(eq=False)
class LetPattern(DFPattern):
    var: DFPattern = field(converter=as_pattern)
    value: DFPattern = field(converter=as_pattern)
    body: DFPattern = field(converter=as_pattern)


@frozen(eq=False)
class AltPattern(DFPattern):
    """What `left` matches, or else what `right` does."""

    left: DFPattern = field(converter=as_pattern)
    right: DFPattern = field(converter=as_pattern)


@frozen(eq=False)
class Constraint(DFPattern):
    """The base of the patterns that ask something more of what `pattern` matches."""

    pattern: DFPattern = field(converter=as_pattern)


@frozen(eq=False)
class TypePattern(Constraint):
    type: Type = field(converter=as_type, alias="ttype")


@frozen(eq=False)
class DataTypePattern(Constraint):
    dtype: str = field(converter=dtype_name)


@frozen(eq=False)
class ShapePattern(Constraint):
    shape: Shape = field(converter=as_shape)


@frozen(eq=False)
class AttrPattern(Constraint):
    """An operator, a call or a function with these among its attributes."""

    attrs: DictAttrs = field(converter=_as_attributes)


@frozen(eq=False)
class DominatorPattern(DFPattern):
    """A `child` in which all the uses of one `parent` meet, having passed only `path` nodes."""

    parent: DFPattern = field(converter=as_pattern)
    path: DFPattern = field(converter=as_pattern)
    child: DFPattern = field(converter=as_pattern)


def wildcard() -> WildcardPattern:
    return WildcardPattern()


def is_op(op_name: str) -> ExprPattern:
    """The operator itself. Call the result to match calls of it."""
    return ExprPattern(Op.get(op_name))


def is_var(name: str = "") -> VarPattern:
    return VarPattern(name)


def is_constant() -> ConstantPattern:
    return ConstantPattern()


def is_expr(expr: Expr) -> ExprPattern:
    return ExprPattern(expr)


def is_tuple(fields: Iterable[DFPattern] | None) -> TuplePattern:
    """`None` stands for any fields."""
    return TuplePattern(fields)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> TupleGetItemPattern:
    return TupleGetItemPattern(tuple_value, index)


def is_if(cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> IfPattern:
    return IfPattern(cond, true_branch, false_branch)


def is_let(var: DFPattern, value: DFPattern, body: DFPattern) -> LetPattern:
    return LetPattern(var, value, body)


def has_type(ttype: Type, pattern: DFPattern | None = None) -> TypePattern:
    return TypePattern(pattern or wildcard(), ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DataTypePattern:
    return DataTypePattern(pattern or wildcard(), dtype)


def has_shape(shape: Iterable[DimLike], pattern: DFPattern | None = None) -> ShapePattern:
    return ShapePattern(pattern or wildcard(), shape)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    return AttrPattern(pattern or wildcard(), attrs)


def dominates(parent: DFPattern, path: DFPattern, child: DFPattern) -> DominatorPattern:
    return DominatorPattern(parent, path, child)
