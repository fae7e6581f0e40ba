"""Printing programs. Each node gets a `%N = ...;` line in the block where it runs."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from relay_lite._walk import Task, each, run_task
from relay_lite.errors import ArgumentError
from relay_lite.ir import adt, expr
from relay_lite.ir.analysis import free_vars, use_counts
from relay_lite.ir.expr import Expr, Function, Var, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.types import Type, TypeVar
from relay_lite.text import literals
from relay_lite.text.metadata import metadata_section

_VERSION_LINE = '#[version = "0.0.5"]'
_KEYWORDS = {"let", "fn", "def", "if", "else", "type", "match", "extern", "free_var"}
_KEYWORDS |= {"ref", "ref_read", "ref_write"}
_MAX_INDENT = 40  # Or deep nesting would take quadratic space.


def pretty_print(obj: Any) -> str:
    """A module, expression, type or pattern as text, without the contents of large constants."""
    return _Printer(None).document(obj)


def astext(
    obj: Any, show_meta_data: bool = True, annotate: Callable[[Expr], str] | None = None
) -> str:
    """`pretty_print`, after a version line and before the constants.

    `annotate(node)` replaces the comment that gives a node's type.
    """
    printer = _Printer(annotate)
    sections = [_VERSION_LINE, printer.document(obj)]
    if printer.constants:
        omitted = "/* The constants are left out; show_meta_data=True prints them. */"
        sections += ["", metadata_section(list(printer.constants)) if show_meta_data else omitted]
    return "\n".join(sections) + "\n"


class _Printer:
    def __init__(self, annotate: Callable[[Expr], str] | None) -> None:
        self.annotate = annotate or self.type_comment
        self.constants: dict[expr.Constant, int] = {}
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[Var | TypeVar, str] = {}
        self.taken = set(_KEYWORDS)
        self.repeats: Counter[str] = Counter()
        self.numbers = itertools.count()

    def document(self, obj: Any) -> str:
        match obj:
            case Type():
                return self.type(obj)
            case adt.Pattern():
                return run_task(self.pattern(obj))
            case IRModule():
                for name in obj.get_global_type_vars():
                    self.data_type(obj[name])
                    self.line("")
                for var in obj.get_global_vars():
                    self.enter(obj[var])
                    run_task(self.function(obj[var], f"def @{var.name_hint}", ""))
                    self.line("")
            case Expr():
                self.enter(obj)
                run_task(self.block(self.scopes.top, ""))
            case _:
                raise ArgumentError(f"cannot print a {type(obj).__name__} as a program")
        return "\n".join(self.lines).rstrip()

    def enter(self, root: Expr) -> None:
        self.scopes, self.uses = Scopes(root), use_counts(root)
        self.numbered: dict[Expr, str] = {}
        for var in free_vars(root):
            self.line(f"free_var {self.binder(var)};")

    def line(self, text: str) -> None:
        self.lines.append(("  " * min(self.depth, _MAX_INDENT) + text) if text else "")

    def name(self, named: Var | TypeVar) -> str:
        """A name that is valid in the format, and that no other variable has."""
        if named not in self.names:
            name = stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"(?a)\W", "_", named.name_hint))
            while name in self.taken:
                self.repeats[stem] += 1
                name = f"{stem}{self.repeats[stem]}"
            self.taken.add(name)
            self.names[named] = name
        return self.names[named]

    def type(self, t: Type) -> str:
        return literals.type_text(t, self.name)

    def type_comment(self, node: Expr) -> str:
        known = type_if_known(node)
        is_literal = isinstance(node, expr.Constant) and literals.scalar_text(node)
        return "" if known is None or is_literal else f" /* ty={self.type(known)} */"

    def binder(self, var: Var) -> str:
        annotation = f": {self.type(var.type_annotation)}" if var.type_annotation else ""
        return f"%{self.name(var)}{annotation}"

    def operand(self, node: Expr) -> str:
        match node:
            case Var():
                return f"%{self.name(node)}"
            case expr.Constant():
                if (text := literals.scalar_text(node)) is None:
                    position = self.constants.setdefault(node, len(self.constants))
                    text = f"meta[relay.Constant][{position}]"
                return text + self.annotate(node)
            case expr.GlobalVar():
                return f"@{node.name_hint}"
            case expr.Op():
                return node.name
            case adt.Constructor():
                return node.name_hint
        return self.numbered[node]

    def steps(self, block: Block) -> Task[bool]:
        """Prints the numbered lines of a block, and says whether its result is left to print."""
        in_place = block.steps[-1:] == [block.result] and self.uses[block.result] <= 1
        for node in block.steps[:-1] if in_place else block.steps:
            self.numbered[node] = f"%{next(self.numbers)}"
            yield self.node(node, f"{self.numbered[node]} = ", ";")
        return in_place

    def block(self, block: Block, before: str, after: str = "") -> Task[None]:
        if (yield self.steps(block)):
            yield self.node(block.result, before, after)
        else:
            self.line(before + self.operand(block.result) + after)

    def indented(self, block: Block) -> Task[None]:
        self.depth += 1
        yield self.block(block, "")
        self.depth -= 1

    def node(self, node: Expr, before: str, after: str) -> Task[None]:
        blocks = self.scopes.blocks.get(node, ())
        match node:
            case Function():
                yield self.function(node, f"{before}fn ", after)
            case expr.Let() if before:
                self.line(f"{before}(")
                self.depth += 1
                yield self.node(node, "", "")
                self.depth -= 1
                self.line(f"){after}")
            case expr.Let():
                yield self.block(blocks[0], f"let {self.binder(node.var)} = ", ";")
                yield self.block(blocks[1], "")
            case expr.If():
                self.line(f"{before}if ({self.operand(node.cond)}) {{")
                yield self.indented(blocks[0])
                self.line("} else {")
                yield self.indented(blocks[1])
                self.line(f"}}{after}")
            case adt.Match():
                keyword = "match" if node.complete else "match?"
                self.line(f"{before}{keyword} ({self.operand(node.data)}) {{")
                self.depth += 1
                for clause, block in zip(node.clauses, blocks, strict=True):
                    pattern = yield self.pattern(clause.lhs)
                    self.line(f"{pattern} => {{")
                    yield self.indented(block)
                    self.line("},")
                self.depth -= 1
                self.line(f"}}{after}")
            case _:
                self.line(before + self.simple(node) + self.annotate(node) + after)

    def simple(self, node: Expr) -> str:
        """A node that fits on one line."""
        parts = [self.operand(child) for child in node.children()]
        match node:
            case expr.Call():
                arguments = parts[:-1] + literals.call_attributes(node.attrs)
                return f"{parts[-1]}({', '.join(arguments)})"
            case expr.Tuple():
                return literals.tuple_text(parts)
            case expr.TupleGetItem():
                return f"{parts[0]}.{node.index}"
        keyword = {expr.RefCreate: "ref", expr.RefRead: "ref_read", expr.RefWrite: "ref_write"}
        return f"{keyword[type(node)]}({', '.join(parts)})"

    def function(self, node: Function, before: str, after: str) -> Task[None]:
        def parameters() -> Iterator[str]:
            yield from map(self.binder, node.params)
            yield from (f"{k}={literals.attribute_text(v)}" for k, v in node.attrs.items())

        generics = literals.generics_text([self.name(param) for param in node.type_params])
        result = f" -> {self.type(node.ret_type)}" if node.ret_type else ""
        self.line(f"{before}{generics}({', '.join(parameters())}){result} {{")
        yield self.indented(self.scopes.blocks[node][0])
        self.line(f"}}{after}")

    def pattern(self, pattern: adt.Pattern) -> Task[str]:
        parts: list[str] = yield each(map(self.pattern, pattern.patterns))
        match pattern:
            case adt.PatternVar(var):
                return self.binder(var)
            case adt.PatternConstructor(constructor):
                return constructor.name_hint + (f"({', '.join(parts)})" if parts else "")
            case adt.PatternTuple():
                return literals.tuple_text(parts)
        return "_"

    def data_type(self, definition: adt.TypeData) -> None:
        generics = literals.generics_text([self.name(param) for param in definition.type_vars])
        self.line(f"type {definition.header.name_hint}{generics} {{")
        for constructor in definition.constructors:
            fields = ", ".join(map(self.type, constructor.inputs))
            self.line(f"  {constructor.name_hint}({fields})," if fields else f"  {constructor},")
        self.line("}")
