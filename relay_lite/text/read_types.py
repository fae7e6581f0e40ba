"""From syntax trees to types."""

import contextlib
import operator
from collections import ChainMap
from collections.abc import Iterator

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import ArgumentError, suggestion
from relay_lite.ir import dims, types
from relay_lite.ir.dims import AnyDim, Dim
from relay_lite.ir.names import unquoted
from relay_lite.ir.types import GlobalTypeVar, Type, TypeVar
from relay_lite.runtime import dtypes
from relay_lite.text.metadata import Metadata
from relay_lite.text.syntax import Document, Token, Tree

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_MOST_TERMS = 256
_FEWEST_ARGUMENTS = {"min": 2, "max": 2, "select": 3, "broadcast": 2}


class TypeReader:
    def __init__(
        self, document: Document, metadata: Metadata, names: dict[str, GlobalTypeVar]
    ) -> None:
        self.error, self.metadata, self.data_types = document.error, metadata, names
        self.params: ChainMap[str, TypeVar] = ChainMap()

    def __call__(self, tree: Tree | None) -> Type | None:
        return None if tree is None else run_task(self.type(tree))

    def all(self, trees: list[Tree]) -> list[Type]:
        return run_task(each(map(self.type, trees)))

    @contextlib.contextmanager
    def generics(self, tree: Tree) -> Iterator[list[TypeVar]]:
        """Brings a list of type parameters into scope."""
        own: dict[str, TypeVar] = {}
        for token in tree.children:
            if (name := unquoted(token)) in own:
                raise self.error(token, f"type parameter {name} is listed twice")
            own[name] = TypeVar(name)
        outer, self.params = self.params, self.params.new_child(own) if own else self.params
        yield list(own.values())
        self.params = outer

    def type(self, tree: Tree) -> Task[Type]:
        match tree.data, tree.children:
            case "tensor_type", [*sizes, dtype]:
                shape = yield each(map(self.dim, sizes))
                if dtype not in dtypes.ALL:
                    raise self.error(dtype, f"unknown dtype {dtype}{suggestion(dtype, dtypes.ALL)}")
                try:
                    return types.TensorType(shape, dtype)
                except ArgumentError as problem:
                    raise self.error(tree, str(problem)) from None
            case "tuple_type", fields:
                return types.TupleType((yield each(map(self.type, fields))))
            case "function_type", [generics, *parts]:
                with self.generics(generics) as params:
                    *args, result = yield each(map(self.type, parts))
                return types.FuncType(args, result, params)
            case "ref_type", [content]:
                return types.RefType((yield self.type(content)))
            case "named_type", [token, None]:
                return types.as_type(self.named(token))
            case "named_type", [token, args]:
                return types.TypeCall(
                    self.named(token), (yield each(map(self.type, args.children)))
                )
        return types.IncompleteType()

    def named(self, token: Token) -> Type:
        """A quoted name is never a built-in one."""
        if token in dtypes.ALL:
            return types.scalar_type(token)
        if (name := unquoted(token)) in self.params:
            return self.params[name]
        if token == "Object":
            return types.ObjectType()
        if name not in self.data_types:
            hint = suggestion(name, [*self.params, *self.data_types, *dtypes.ALL])
            raise self.error(token, f"there is no type {name}{hint}")
        return self.data_types[name]

    def manageable(self, tree: Tree, dim: Dim) -> Dim:
        factors = (f for monomial, _ in getattr(dim, "terms", ()) for f in monomial)
        if any(dims.is_too_long(dims.of_factor(factor)) for factor in factors):
            limits = (
                f"{dims.MAX_APPLICATIONS} functions and divisions, nested {dims.MAX_NESTING} deep"
            )
            raise self.error(tree, f"a dimension can have {limits}")
        return dim

    def dim(self, tree: Tree) -> Task[Dim]:
        if tree.data == "dim_binary":
            lhs, sign, rhs = tree.children
            a, b = yield each(map(self.dim, (lhs, rhs)))
            if sign == "/" and b == 0:
                raise self.error(rhs, "a dimension is divided by 0")
            counts = [len(getattr(dim, "terms", [dim])) for dim in (a, b)]
            if (counts[0] * counts[1] if sign == "*" else sum(counts)) > _MOST_TERMS:
                raise self.error(tree, f"a dimension can have {_MOST_TERMS:,} terms")
            return self.manageable(tree, _ARITHMETIC[sign](a, b))
        if tree.data == "dim_call":
            name, *operands = tree.children
            if name not in _FEWEST_ARGUMENTS:
                known = ", ".join(_FEWEST_ARGUMENTS)
                raise self.error(name, f"a dimension can use {known}, but not {name}")
            args, count = (yield each(map(self.dim, operands))), _FEWEST_ARGUMENTS[name]
            if len(args) < count or (len(args) > count and name != "broadcast"):
                raise self.error(tree, f"{name} takes {count} arguments")
            return (
                AnyDim() if AnyDim() in args else self.manageable(tree, dims.FUNCTIONS[name](*args))
            )
        if tree.data == "dim_negated":
            negated: Dim = (yield self.dim(tree.children[1])) * -1
            return negated
        (token,) = tree.children
        if token.type == "NUMBER":
            digits = token.removesuffix("i64").removesuffix("i32")
            if not digits.isdecimal() or len(digits) > 20:
                raise self.error(token, f"{token} is not a size")
            return int(digits)
        if token.type == "ANY":
            return AnyDim()
        if token.type == "META":
            return dims.as_shape([self.metadata.lookup(token, (int, str, AnyDim))])[0]
        return dims.of_factor(unquoted(token))
