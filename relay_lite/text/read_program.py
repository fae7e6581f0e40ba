"""From syntax trees to expressions and definitions. This is where names are resolved."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relay_lite import ops
from relay_lite._walk import TailCall, Task, each, run_task
from relay_lite.errors import ArgumentError, suggestion
from relay_lite.ir import adt, expr
from relay_lite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Let, Op, Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.names import unquoted
from relay_lite.ir.records import require_shallow
from relay_lite.ir.span import Span
from relay_lite.ir.types import MAX_RANK, GlobalTypeVar
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.text import literals
from relay_lite.text.metadata import Metadata
from relay_lite.text.read_types import TypeReader
from relay_lite.text.syntax import Document, Token, Tree, plain_text

# Loosest first. All group to the left.
_LEVELS = [
    {"==": "equal", "!=": "not_equal"},
    {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
    {"+": "add", "-": "subtract"},
    {"*": "multiply", "/": "divide"},
]
_INFIX = {
    sign: (level, name) for level, names in enumerate(_LEVELS) for sign, name in names.items()
}
_REFERENCES = {"ref_create": expr.RefCreate, "ref_read": expr.RefRead, "ref_write": expr.RefWrite}
_WORDS = {"True": True, "False": False, "None": None, "nullptr": None}

Binding = tuple[Var, Expr, Span]


def defined_names(document: Document) -> tuple[dict[str, Tree], dict[str, Tree]]:
    """The definitions of a document's functions, and of its types, by name."""
    functions: dict[str, Tree] = {}
    data_types: dict[str, Tree] = {}
    for kind, found in (("function_def", functions), ("type_def", data_types)):
        for item in document.items(kind):
            token = item.children[0]
            if found.setdefault(unquoted(token.removeprefix("@")), item) is not item:
                raise document.error(token, f"{token} is defined twice")
    return functions, data_types


def under_bindings(bindings: Sequence[Binding], body: Expr) -> Expr:
    for var, value, span in reversed(bindings):
        body = Let(var, value, body, span)
    return body


def _is_record(argument: Tree) -> bool:
    """Whether it is a `meta[...]` that stands for all of a call's attributes."""
    return argument.data == "meta" and argument.children[0].startswith("meta[relay.attrs.")


def _only_wraps(tree: Tree) -> bool:
    return tree.data in ("group", "also_numbered") or (tree.data, len(tree.children)) == ("body", 1)


class ProgramReader:
    """Reads one document, in which the definitions of `base` are visible."""

    def __init__(
        self,
        document: Document,
        base: IRModule,
        meta_table: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.document, self.span, self.error = document, document.span, document.error
        self.metadata = Metadata(document, meta_table or {})
        self.function_trees, self.type_trees = defined_names(document)
        self.globals = {name: GlobalVar(name) for name in self.function_trees}
        self.globals |= {var.name_hint: var for var in base.functions}
        type_names = {name.name_hint: name for name in base.type_definitions}
        type_names |= {name: GlobalTypeVar(name) for name in self.type_trees}
        self.types = TypeReader(document, self.metadata, type_names)

        self.data_types = [self.data_type(name, tree) for name, tree in self.type_trees.items()]
        inherited = [
            t for name, t in base.type_definitions.items() if name.name_hint not in self.type_trees
        ]
        # The document's own constructors hide inherited ones of the same name.
        self.constructors: dict[str, list[list[adt.Constructor]]] = defaultdict(lambda: [[], []])
        for layer, definitions in enumerate((self.data_types, inherited)):
            for constructor in (c for definition in definitions for c in definition.constructors):
                self.constructors[constructor.name_hint][layer].append(constructor)

        self.locals: dict[str, list[Var]] = defaultdict(list)
        self.bound: list[str] = []
        self.free: dict[str, Var] = {}
        self.numbered: dict[str, Expr] = {}

    def definitions(self) -> IRModule:
        """The document's own functions and types, not yet type-checked."""
        trees = self.function_trees.items()
        functions = {self.globals[n]: run_task(self.function(t.children[1], t)) for n, t in trees}
        return IRModule(
            functions, {definition.header: definition for definition in self.data_types}
        )

    def top_level(self, visible: Sequence[Var] = ()) -> tuple[list[Binding], Expr | None]:
        """The `let`s outside any definition, and the expression that ends the document."""
        *items, last = self.document.tree.children
        statements = [t for t in items if not isinstance(t, str) and not t.data.endswith("_def")]
        with self.scope():
            for var in visible:
                self.declare(var)
            bindings = run_task(self.statements(statements))
            return bindings, None if last is None else run_task(self.expr(last))

    def data_type(self, name: str, tree: Tree) -> adt.TypeData:
        header, constructors = self.types.data_types[name], {}
        with self.types.generics(tree.children[1]) as params:
            for token, *fields in (part.children for part in tree.children[2:]):
                if (own := unquoted(token)) in constructors:
                    raise self.error(token, f"{name} has two constructors named {own}")
                constructors[own] = adt.Constructor(own, self.types.all(fields), header)
        return adt.TypeData(header, params, constructors.values(), self.span(tree.children[0]))

    # Variables.

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        depth = len(self.bound)
        yield
        while len(self.bound) > depth:
            self.locals[self.bound.pop()].pop()

    def declare(self, var: Var) -> Var:
        self.locals[var.name_hint].append(var)
        self.bound.append(var.name_hint)
        return var

    def binder(self, tree: Tree) -> Var:
        token, annotation = tree.children
        return Var(plain_text(token)[1:], self.types(annotation), self.span(token))

    def local(self, token: Token) -> Var:
        name = plain_text(token)[1:]
        if var := next(reversed(self.locals[name]), self.free.get(name)):
            return var
        raise self.error(token, f"there is no variable %{name}{suggestion(name, self.bound, '%')}")

    def statements(self, trees: Sequence[Tree]) -> Task[list[Binding]]:
        bindings: list[Binding] = []
        for tree in trees:
            match tree.data, tree.children:
                case "let", [binder, value]:
                    var = self.binder(binder)
                    literal = value
                    while _only_wraps(literal):
                        literal = literal.children[-1]
                    if literal.data == "closure":  # Only a function literal sees its own name.
                        self.declare(var)
                    bindings.append((var, (yield self.expr(value)), self.span(tree)))
                    self.declare(var)
                case "numbered", [token, value]:
                    self.numbered[token] = yield self.expr(value)
                case "free_var", [binder]:
                    var = self.binder(binder)
                    self.free[var.name_hint] = var
                case _, [effect]:
                    span = self.span(tree)
                    bindings.append((Var("_", None, span), (yield self.expr(effect)), span))
        return bindings

    # Expressions.

    def expr(self, tree: Tree) -> Task[Any]:
        span = self.span(tree)
        match tree.data, tree.children:
            case "local", [token]:
                return self.local(token)
            case "number_use", [token]:
                if token not in self.numbered:
                    raise self.error(token, f"{token} is used before it is defined")
                return self.numbered[token]
            case "call", [callee, type_args, *arguments]:
                return TailCall(self.call(callee, type_args, arguments, span))
            case "operators", parts:
                return TailCall(self.operators(parts))
            case "literal" | "tensor", _:
                return Constant((yield self.data(tree)), span)
            case "body", [*statements, result]:
                with self.scope():
                    bindings = yield self.statements(statements)
                    return under_bindings(bindings, (yield self.expr(result)))
            case "group", [body]:
                return TailCall(self.expr(body))
            case "also_numbered", [token, value]:
                self.numbered[token] = yield self.expr(value)
                return self.numbered[token]
            case "tuple", fields:
                return expr.Tuple((yield each(map(self.expr, fields))), span)
            case "projection", [whole, field]:
                return expr.TupleGetItem((yield self.expr(whole)), int(field[:20]), span)
            case "conditional", parts:
                cond, true_branch, false_branch = yield each(map(self.expr, parts))
                return expr.If(cond, true_branch, false_branch, span)
            case "closure", [function]:
                return TailCall(self.function(function, tree))
            case "match", [keyword, subject, *clauses]:
                data, arms = (yield self.expr(subject)), (yield each(map(self.clause, clauses)))
                return adt.Match(data, arms, keyword == "match", span)
            case "global_use", [token]:
                if (name := unquoted(token[1:])) not in self.globals:
                    raise self.error(
                        token, f"there is no function {token}{suggestion(name, self.globals, '@')}"
                    )
                return self.globals[name]
            case "meta", [token]:
                return self.metadata.lookup(token, (Expr,))
            case "instance", [callee, type_args]:
                return TailCall(self.call(callee, type_args, [], span))
            case "name" | "qualified", tokens:
                value = self.named(tokens)
                if isinstance(value, Op):
                    raise self.error(tree, f"{value} must be called; wrap it in a fn to pass it on")
                # Written bare, a constructor with no fields is its value, and not a function.
                is_value = tree.data == "name" and not value.inputs
                return Call(value, [], span=span) if is_value else value
        return _REFERENCES[tree.data](*(yield each(map(self.expr, tree.children))), span=span)

    def operators(self, parts: Sequence[Any]) -> Task[Expr]:
        """Terms with signs before and between them."""
        operands: list[tuple[Expr, Span]] = []
        waiting: list[Token] = []
        negations: list[Token] = []

        def apply_waiting(level: int) -> None:
            while waiting and _INFIX[waiting[-1]][0] >= level:
                (rhs, last), (lhs, first) = operands.pop(), operands.pop()
                span = first.through(last)
                operands.append(
                    (Call(ops.get(_INFIX[waiting.pop()][1]), [lhs, rhs], span=span), span)
                )

        for part in parts:
            if not isinstance(part, Token):
                span = self.span(part)
                # The sign is part of a literal, so that the least integer can be written.
                if negations and part.data == "literal":
                    span = self.span(negations.pop()).through(span)
                    value: Expr = Constant(self.scalar(part, "-"), span)
                else:
                    value = yield self.expr(part)
                while negations:
                    span = self.span(negations.pop()).through(span)
                    value = Call(ops.get("negative"), [value], span=span)
                operands.append((value, span))
            elif len(operands) == len(waiting):
                negations.append(part)
            else:
                apply_waiting(_INFIX[part][0])
                waiting.append(part)
        apply_waiting(0)
        return operands[0][0]

    def named(self, tokens: Sequence[Token]) -> adt.Constructor | Op:
        """An operator, or a constructor that may be qualified by its type."""
        *owner, name = map(unquoted, tokens)
        own, inherited = self.constructors.get(name, ([], []))
        found = (
            [c for c in own + inherited if [c.belong_to.name_hint] == owner]
            if owner
            else own or inherited
        )
        if list(tokens) == [name] and name in ops.REGISTRY:
            return ops.get(name)  # A constructor of that name is quoted or qualified.
        if len(found) > 1:
            raise self.error(
                tokens[-1], f"several types have a {name}; write {found[0].belong_to}::{name}"
            )
        if found:
            return found[0]
        what = "constructor" if owner or name[:1].isupper() else "operator"
        hint = suggestion(name, [*ops.REGISTRY, *self.constructors])
        for sigil, names in (("@", self.globals), ("%", self.bound)):
            hint = f"; did you mean {sigil}{name}?" if name in names else hint
        raise self.error(tokens[-1], f"there is no {what} {name}{hint}")

    def call(
        self, callee: Tree, type_args: Tree | None, arguments: list[Tree], span: Span
    ) -> Task[Call]:
        is_named = callee.data in ("name", "qualified")
        function = self.named(callee.children) if is_named else (yield self.expr(callee))
        record = None
        if isinstance(function, Op) and arguments and _is_record(arguments[-1]):
            *arguments, record = arguments
        args = yield each(self.expr(tree) for tree in arguments if tree.data != "attribute")
        written = [tree for tree in arguments if tree.data == "attribute"]
        if not isinstance(function, Op):
            if written:
                raise self.error(written[0], "only an operator takes attributes")
            return Call(
                function, args, None, self.types.all(type_args.children) if type_args else (), span
            )
        if type_args:
            raise self.error(type_args, "an operator takes no type arguments")
        if record is not None:
            if written:
                raise self.error(written[0], "the record that follows gives all the attributes")
            attributes = self.metadata.attributes(record.children[0], function)
            return Call(function, args, attributes, span=span)
        skipped = ("attrs_type_key", *function.declaration.ignored_attributes)
        written = [tree for tree in written if tree.children[0] not in skipped]
        try:
            return Call(
                function, args, function.declaration.from_names(self.attributes(written)), span=span
            )
        except ArgumentError as problem:
            culprits = (t for t in written if f"attribute {t.children[0]}" in str(problem))
            raise self.error(next(culprits, callee), str(problem)) from None

    def function(self, tree: Tree, whole: Tree) -> Task[Function]:
        generics, *parts, result, body = tree.children
        with self.scope(), self.types.generics(generics) as type_params:
            params = [self.declare(self.binder(part)) for part in parts if part.data == "binder"]
            attributes = self.attributes([part for part in parts if part.data == "attribute"])
            inner = yield self.expr(body)
            return Function(
                params, inner, self.types(result), type_params, attributes, self.span(whole)
            )

    def clause(self, tree: Tree) -> Task[adt.Clause]:
        with self.scope():
            return adt.Clause(
                (yield self.pattern(tree.children[0])), (yield self.expr(tree.children[1]))
            )

    def pattern(self, tree: Tree) -> Task[adt.Pattern]:
        if tree.data == "pattern_var":
            return adt.PatternVar(self.declare(self.binder(tree.children[0])))
        inner = yield each(
            self.pattern(part) for part in tree.children if not isinstance(part, str)
        )
        if tree.data == "pattern_constructor":
            constructor = self.named([part for part in tree.children if isinstance(part, Token)])
            if not isinstance(constructor, adt.Constructor):
                raise self.error(tree, f"{constructor} is an operator, not a constructor")
            return adt.PatternConstructor(constructor, inner)
        return adt.PatternTuple(inner) if tree.data == "pattern_tuple" else adt.PatternWildcard()

    # Data.

    def scalar(self, literal: Tree, sign: str = "") -> Array:
        try:
            return literals.read_scalar(sign + literal.children[0])
        except ArgumentError as problem:
            raise self.error(literal, str(problem)) from None

    def data(self, tree: Tree) -> Task[Array]:
        """A literal, or nested lists of them, as an array."""
        match tree.data, tree.children:
            case "literal", _:
                return self.scalar(tree)
            case "operators", [_, operand] if operand.data == "literal":
                return self.scalar(operand, "-")
            case "tensor", [_, *_] as items:
                rows = yield each(map(self.data, items))
                if len({(row.shape, row.dtype) for row in rows}) > 1:
                    raise self.error(tree, "a tensor's items must all have one shape and one dtype")
                if rows[0].ndim >= MAX_RANK:
                    raise self.error(tree, f"a tensor can have {MAX_RANK} axes, but no more")
                return np.stack(rows)
        raise self.error(tree, "a tensor is written as one or more numbers, or lists of them")

    def attributes(self, trees: Sequence[Tree]) -> dict[str, Any]:
        found = {}
        for token, value in (tree.children for tree in trees):
            if (name := unquoted(token)) in found:
                raise self.error(token, f"{name} is given twice")
            read = self.types.type if token.type == "OUT_TYPE" else self.attribute_value
            found[name] = run_task(read(value))
        return found

    def attribute_value(self, tree: Tree, depth: int = 0) -> Task[Any]:
        if tree.data in ("list_value", "grouped_value"):
            try:
                require_shallow(depth)
            except ArgumentError as problem:
                raise self.error(tree, str(problem)) from None
            items = yield each(self.attribute_value(item, depth + 1) for item in tree.children)
            return items[0] if tree.data == "grouped_value" and len(items) == 1 else tuple(items)
        if tree.data == "dim_value":
            return (yield self.types.dim(tree.children[0]))
        token = tree.children[-1]
        if token.type == "META":
            return self.metadata.lookup(token, (int, float, str, tuple, Device))
        try:
            if token.type == "NUMBER":
                return literals.read_number("".join(tree.children))
            if token.type == "STRING":
                return literals.read_string(plain_text(token))
        except ArgumentError as problem:
            raise self.error(tree, str(problem)) from None
        if token not in _WORDS:
            raise self.error(token, f'{token} is not a value; a string is written "{token}"')
        return _WORDS[token]
