"""From tokens to syntax trees, by recursive descent. `docs/text-format.md` gives the rules.

A rule that can nest is a task. `yield` calls it on the heap. `yield from` is cheaper but uses
Python's stack, so every cycle of rules passes through a plain `yield`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from relay_lite._walk import Task
from relay_lite.ir.names import KEYWORDS
from relay_lite.text.tokens import END, Tokens

# A keyword is a name wherever it can be nothing else.
_WORDS = frozenset({"NAME", *KEYWORDS})
_LEAVES = {
    "LOCAL": "local",
    "NUMBERED": "number_use",
    "GLOBAL": "global_use",
    "META": "meta",
    **dict.fromkeys(("NUMBER", "True", "False"), "literal"),
}
_REFERENCES = {"ref": "ref_create", "ref_read": "ref_read", "ref_write": "ref_write"}
_SUFFIXES = frozenset({"(", "[", "FIELD", "DOT"})
_INFIX = frozenset(["*", "/", "+", "-", "<", "<=", ">", ">=", "==", "!="])
_ENDINGS = frozenset(",;)]}")
_SIZES = frozenset({"NUMBER", "?", "META", *_WORDS})


class Tree:
    """What a rule has read, from the token numbered `first` to that numbered `last`."""

    __slots__ = ("children", "first", "kind", "last", "text")

    def __init__(
        self, kind: str, first: int, last: int, children: Sequence[Any] = (), text: str = ""
    ) -> None:
        self.kind = kind
        self.first = first
        self.last = last
        self.children = children
        """The kind says what each is: a tree, a list, or None."""
        self.text = text
        """The token of a leaf, or the name that a binder, an attribute and the like start with."""

    @property
    def head(self) -> "Tree":
        """Its first token alone."""
        return Tree("token", self.first, self.first, (), self.text)


class MismatchError(Exception):
    """No rule allows the token at `position`."""

    def __init__(self, position: int, expected: list[str]) -> None:
        self.position = position
        self.expected = expected
        """What could have stood there: kinds of token, or "DEFINITION", "EXPR" and "TYPE"."""


class Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.kinds, self.texts = tokens.kinds, tokens.texts
        self.at = 0
        self.missed: list[str] = []
        """What has been looked for in vain at the token numbered `missed_at`."""
        self.missed_at = 0

    # Tokens.

    def miss(self, kind: str) -> None:
        if self.missed_at == self.at:
            self.missed.append(kind)
        else:
            self.missed_at, self.missed = self.at, [kind]

    def mismatch(self, *expected: str) -> MismatchError:
        earlier = self.missed if self.missed_at == self.at else []
        return MismatchError(self.at, [*earlier, *expected])

    def accept(self, kind: str) -> bool:
        if self.kinds[self.at] == kind:
            self.at += 1
            return True
        self.miss(kind)
        return False

    def expect(self, kind: str) -> None:
        if self.kinds[self.at] != kind:
            raise self.mismatch(kind)
        self.at += 1

    def leaf(self, kind: str) -> Tree:
        at = self.at
        self.at = at + 1
        return Tree(kind, at, at, (), self.texts[at])

    def tree(self, kind: str, first: int, children: Sequence[Any]) -> Tree:
        """A tree that ends with the token just read."""
        return Tree(kind, first, self.at - 1, children, self.texts[first])

    def is_at_name(self) -> bool:
        # `inff` is a name where no number can stand.
        kind = self.kinds[self.at]
        return kind in _WORDS or (kind == "NUMBER" and self.texts[self.at].isidentifier())

    def name(self) -> Tree:
        if not self.is_at_name():
            raise self.mismatch("NAME")
        return self.leaf("name")

    def items(self, opener: str, closer: str) -> Iterator[None]:
        """Reads the punctuation of a list, and pauses where the caller must read an item."""
        self.expect(opener)
        while not self.accept(closer):
            yield
            if not self.accept(","):
                return self.expect(closer)

    def opens(self, opener: str) -> bool:
        """Whether a part that may be left out starts here."""
        self.miss(opener)
        return self.kinds[self.at] == opener

    # Definitions.

    def document(self) -> Task[tuple[list[Tree], Tree | None]]:
        """The definitions and statements, and the expression that ends them."""
        self.at = int(self.kinds[0] == "VERSION")
        items: list[Tree] = []
        while (kind := self.kinds[first := self.at]) != END:
            if kind == "def":
                self.at += 1
                self.expect("GLOBAL")
                name = self.tree("name", first + 1, ())
                items.append(self.tree("function_def", first, (name, (yield self.function()))))
            elif kind in ("type", "extern"):
                items.append((yield self.type_definition()))
            elif self.is_at_binding():
                items.append((yield self.binding()))
            else:
                self.miss("DEFINITION")
                value = yield self.expr()
                if self.accept(END):
                    return items, value
                self.expect(";")
                items.append(self.tree("sequenced", first, (value,)))
        return items, None

    def type_definition(self) -> Task[Tree]:
        first, is_extern = self.at, self.accept("extern")
        if self.kinds[self.at] == "NAME" and self.texts[self.at].startswith("type"):
            name = self.leaf("name")  # After `extern`, the keyword needs no space behind it.
            name.text = name.text.removeprefix("type")
        else:
            self.expect("type")
            name = self.name()
        generics, constructors = self.generics(), []
        for _ in self.items("{", "}") if not is_extern and self.opens("{") else ():
            constructor = self.name()
            fields = (yield from self.types("(", ")")) if self.opens("(") else []
            constructors.append((constructor, fields))
        return self.tree("type_def", first, (name, generics, constructors))

    def generics(self) -> list[Tree]:
        return [self.name() for _ in self.items("[", "]")] if self.opens("[") else []

    def function(self) -> Task[Tree]:
        first, generics, params, attributes = self.at, self.generics(), [], []
        for _ in self.items("(", ")"):
            if self.kinds[self.at] == "LOCAL":
                params.append((yield from self.binder()))
            else:
                self.miss("LOCAL")
                attributes.append((yield from self.attribute()))
        result = (yield self.type()) if self.accept("->") else None
        body = yield from self.block()
        return self.tree("function", first, (generics, params, attributes, result, body))

    def binder(self) -> Task[Tree]:
        """Its span is that of the name."""
        at = self.at
        self.expect("LOCAL")
        annotation = (self.lone_type() or (yield self.type())) if self.accept(":") else None
        return Tree("binder", at, at, (annotation,), self.texts[at])

    # Statements. A body is flat, so that a long one makes a wide tree and not a deep one.

    def block(self) -> Task[Tree]:
        self.expect("{")
        body = yield from self.body()
        self.expect("}")
        return body

    def body(self) -> Task[Tree]:
        """With no statements, it is just its expression."""
        first = self.at
        parts: list[Tree] = []
        while True:
            while self.is_at_binding():
                parts.append((yield from self.binding()))
            start, value = self.at, self.lone_leaf() or (yield self.expr())
            if not self.accept(";"):
                return self.tree("body", first, [*parts, value]) if parts else value
            parts.append(self.tree("sequenced", start, (value,)))

    def is_at_binding(self) -> bool:
        kind = self.kinds[self.at]
        return self.kinds[self.at + 1] == "=" if kind == "NUMBERED" else kind in ("let", "free_var")

    def binding(self) -> Task[Tree]:
        kind = self.kinds[first := self.at]
        self.at += 1
        binder = None if kind == "NUMBERED" else (yield from self.binder())
        if kind == "free_var":
            self.accept(";")
            return self.tree("free_var", first, (binder,))
        self.expect("=")
        value = yield self.bound_value() if self.is_at_binding() else self.expr()
        self.expect(";")
        return self.tree("let" if binder else "numbered", first, (binder, value))

    def bound_value(self) -> Task[Tree]:
        """A value that starts with a binding of its own, and has no brackets around it."""
        kind = self.kinds[first := self.at]
        if kind == "NUMBERED":
            self.at += 2
            return self.tree("also_numbered", first, ((yield self.expr()),))
        parts = []
        while kind == "let" and self.is_at_binding():
            parts.append((yield from self.binding()))
        return self.tree("body", first, [*parts, (yield self.expr())])

    # Expressions.

    def lone_leaf(self) -> Tree | None:
        """An expression that is one token. Most operands are, and they need no task."""
        if self.kinds[self.at + 1] in _ENDINGS and (kind := _LEAVES.get(self.kinds[self.at])):
            return self.leaf(kind)
        return None

    def expr(self) -> Task[Tree]:
        """Terms and signs are listed as they come. The reader applies precedence."""
        kinds, first, parts = self.kinds, self.at, []
        while True:
            while (kind := kinds[self.at]) == "-":
                parts.append(self.leaf("sign"))
            start = self.at
            if kind in _LEAVES:
                term = self.leaf(_LEAVES[kind])
            else:
                term = self.named() if kind == "NAME" else (yield from self.compound_term())
            while (kind := kinds[self.at]) in _SUFFIXES:
                term = yield from self.with_suffix(term, start)
            if kind not in _INFIX:
                return self.tree("operators", first, [*parts, term]) if parts else term
            parts += term, self.leaf("sign")

    def named(self) -> Tree:
        name = self.leaf("name")
        if self.kinds[self.at] != "::":
            return name
        self.at += 1
        return self.tree("qualified", name.first, (name, self.name()))

    def with_suffix(self, term: Tree, first: int) -> Task[Tree]:
        kinds, type_args = self.kinds, None
        if kinds[self.at] == "FIELD":
            return self.tree("projection", first, (term, self.leaf("field")))
        if kinds[self.at] == "DOT":
            self.at += 1
            raise self.mismatch("FIELD")
        if kinds[self.at] == "[":
            type_args = self.tree("type_args", self.at, (yield from self.types("[", "]")))
        args, attributes = [], []
        for _ in self.items("(", ")") if kinds[self.at] == "(" else ():
            if kinds[self.at + 1] == "=" and kinds[self.at] in _WORDS:
                while self.is_at_name():  # Relay leaves out some of the commas between these.
                    attributes.append((yield from self.attribute()))
                self.miss("NAME")
            else:
                args.append(self.lone_leaf() or (yield self.expr()))
        return self.tree("call", first, (term, type_args, args, attributes))

    def compound_term(self) -> Task[Tree]:
        kind = self.kinds[first := self.at]
        parts: list[Tree] = []
        match kind:
            case "(":
                return (yield from self.parenthesized())
            case "{":
                return self.tree("group", first, ((yield from self.block()),))
            case "[":
                for _ in self.items("[", "]"):
                    parts.append(self.lone_leaf() or (yield self.expr()))
                return self.tree("tensor", first, parts)
            case "if":
                return (yield from self.conditional())
            case "fn":
                self.at += 1
                return self.tree("closure", first, ((yield from self.function()),))
            case "match" | "match?":
                self.at += 1
                parts.append((yield self.expr()))
                for _ in self.items("{", "}"):
                    start, pattern = self.at, (yield self.pattern())
                    self.expect("=>")
                    parts.append(self.tree("clause", start, (pattern, (yield from self.body()))))
                return self.tree("match", first, parts)
            case "ref" | "ref_read" | "ref_write":
                self.at += 1
                for mark in "(," if kind == "ref_write" else "(":
                    self.expect(mark)
                    parts.append((yield self.expr()))
                self.expect(")")
                return self.tree(_REFERENCES[kind], first, parts)
        if kind not in _WORDS:
            raise self.mismatch("EXPR")
        return self.named()

    def parenthesized(self) -> Task[Tree]:
        first = self.at
        self.at += 1
        if self.accept(")"):
            return self.tree("tuple", first, ())
        fields = [(yield from self.body())]
        if fields[0].kind == "body" or not self.opens(","):
            self.expect(")")
            return self.tree("group", first, fields)
        for _ in self.items(",", ")"):
            fields.append(self.lone_leaf() or (yield self.expr()))
        return self.tree("tuple", first, fields)

    def conditional(self) -> Task[Tree]:
        first = self.at
        self.at += 1
        self.expect("(")
        condition = self.lone_leaf() or (yield self.expr())
        self.expect(")")
        true_branch = yield from self.block()
        self.expect("else")
        false_branch = yield self.conditional() if self.opens("if") else self.block()
        return self.tree("conditional", first, (condition, true_branch, false_branch))

    def pattern(self) -> Task[Tree]:
        kind = self.kinds[first := self.at]
        if kind == "_":
            return self.leaf("wildcard")
        if kind == "LOCAL":
            return (yield from self.binder())
        if kind != "(" and not self.is_at_name():
            raise self.mismatch("LOCAL", "NAME", "(", "_")
        constructor = None if kind == "(" else self.named()
        if constructor and constructor.kind == "name":
            self.miss("::")
        parts = []
        for _ in self.items("(", ")") if self.opens("(") else ():
            parts.append((yield self.pattern()))
        return self.tree("pattern", first, (constructor, parts))

    # Attributes.

    def attribute(self) -> Task[Tree]:
        name = self.name()
        self.expect("=")
        value = yield self.type() if name.text == "out_type" else self.value()
        return self.tree("attribute", name.first, (value,))

    def value(self) -> Task[Tree]:
        kind = self.kinds[first := self.at]
        if kind in ("[", "("):
            items = []
            for _ in self.items(kind, "]" if kind == "[" else ")"):
                is_number = self.kinds[self.at] == "NUMBER"
                items.append(self.leaf("number") if is_number else (yield self.value()))
            return self.tree("list_value" if kind == "[" else "grouped_value", first, items)
        if kind in ("NUMBER", "STRING", "META") or kind in _WORDS:
            return self.leaf("word" if kind in _WORDS else kind.lower())
        if self.accept("-"):
            self.expect("NUMBER")
            return Tree("number", first, first + 1, (), "-" + self.texts[first + 1])
        if not self.accept("{"):
            raise self.mismatch("NUMBER", "STRING", "True", "False", "NAME", "[", "(")
        dim = yield self.dim()
        self.expect("}")
        return self.tree("dim_value", first, (dim,))

    # Types.

    def types(self, opener: str, closer: str) -> Task[list[Tree]]:
        found = []
        for _ in self.items(opener, closer):
            found.append(self.lone_type() or (yield self.type()))
        return found

    def lone_type(self) -> Tree | None:
        """A type that is one name, which needs no task."""
        if self.kinds[self.at] != "NAME" or self.kinds[self.at + 1] == "[":
            return None
        name = self.leaf("name")
        self.miss("[")
        return name

    def type(self) -> Task[Tree]:
        match self.kinds[first := self.at]:
            case "Tensor":
                self.at += 1
                self.expect("[")
                sizes = []
                for _ in self.items("(", ")"):
                    sizes.append(self.lone_size() or (yield self.dim()))
                self.expect(",")
                dtype = self.name()
                self.expect("]")
                return self.tree("tensor_type", first, (sizes, dtype))
            case "(":
                return self.tree("tuple_type", first, (yield from self.types("(", ")")))
            case "fn":
                self.at += 1
                generics, params = self.generics(), (yield from self.types("(", ")"))
                self.expect("->")
                return self.tree("function_type", first, (generics, *params, (yield self.type())))
            case "ref":
                self.at += 1
                self.expect("(")
                content = yield self.type()
                self.expect(")")
                return self.tree("ref_type", first, (content,))
            case "_" | "META":
                return self.leaf("hole")
        if not self.is_at_name():
            raise self.mismatch("TYPE")
        name = self.leaf("name")
        if not self.opens("["):
            return name
        return self.tree("type_call", first, (yield from self.types("[", "]")))

    def lone_size(self) -> Tree | None:
        """A dimension that is one token, which needs no task."""
        if self.kinds[self.at + 1] in _ENDINGS and self.kinds[self.at] in _SIZES:
            return self.size()
        return None

    def size(self) -> Tree:
        kind = self.kinds[self.at]
        return self.leaf("name" if kind in _WORDS else kind.lower())

    def dim(self, signs: str = "+-") -> Task[Tree]:
        """A sum of products, or with the signs `*/`, a product of factors."""
        first = self.at
        result: Tree = yield self.dim("*/") if signs == "+-" else self.dim_factor()
        while self.accept(signs[0]) or self.accept(signs[1]):
            sign = self.texts[self.at - 1]
            operand = yield self.dim("*/") if signs == "+-" else self.dim_factor()
            result = Tree("dim_binary", first, self.at - 1, (result, operand), sign)
        return result

    def dim_factor(self) -> Task[Tree]:
        first = self.at
        if self.accept("-"):
            return self.tree("dim_negated", first, ((yield self.dim_factor()),))
        if self.accept("("):
            inner: Tree = yield self.dim()
            self.expect(")")
            return inner
        if self.kinds[first] not in _SIZES:
            raise self.mismatch("NUMBER", "NAME", "?")
        if (size := self.size()).kind != "name" or not self.opens("("):
            return size
        args = []
        for _ in self.items("(", ")"):
            args.append((yield self.dim()))
        return self.tree("dim_call", first, args)
