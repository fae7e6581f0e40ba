"""Printing programs. Each node gets a `%N = ...;` line in the block where it runs."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from relay_lite._walk import Task, collector_paused, each, run_task
from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.ir import adt, expr
from relay_lite.ir.analysis import free_vars, use_counts
from relay_lite.ir.expr import Expr, Function, Var, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.names import KEYWORDS, quoted
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.ir.types import FuncType, Type, TypeVar, dim_names, subtypes
from relay_lite.ops import REGISTRY
from relay_lite.runtime.floats import in_default_mode
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.text import literals
from relay_lite.text.metadata import metadata_section
from relay_lite.typecheck.generics import with_type_args

_VERSION_LINE = '#[version = "0.0.5"]'
_MAX_INDENT = 40  # Without a limit, deep nesting would take quadratic space.
_INLINE_ELEMENTS = 8
_BRIEF_LINES = 60
_TYPE_PARTS = 100


def pretty_print(obj: Any) -> str:
    """A module, expression, type or pattern as text, without the contents of large constants."""
    return _TextPrinter(None, is_exact=False).document(obj)


def brief_text(obj: Any) -> str:
    """`pretty_print` without the types of nodes, and without the middle of a long program."""
    lines = _TextPrinter(lambda node: "", is_exact=False).document(obj).split("\n")
    if (hidden := len(lines) - _BRIEF_LINES) > 1:
        lines[_BRIEF_LINES // 2 : -_BRIEF_LINES // 2] = [
            f"/* {hidden:,} more lines; str() has them */"
        ]
    return "\n".join(lines)


def astext(
    obj: Any, show_meta_data: bool = True, annotate: Callable[[Expr], str] | None = None
) -> str:
    """`pretty_print`, after a version line and before the constants.

    `annotate(node)` replaces the comment that gives a node's type.
    """
    printer = _TextPrinter(annotate, is_exact=True)
    sections = [_VERSION_LINE, printer.document(obj)]
    if printer.constants:
        omitted = "/* The constants are left out; show_meta_data=True prints them. */"
        sections += ["", metadata_section(list(printer.constants)) if show_meta_data else omitted]
    return "\n".join(sections) + "\n"


class _UniqueNames:
    """Gives each variable a plain name that no other has."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._given: dict[int, str] = {}
        self._repeats: Counter[str] = Counter()

    def of(self, named: Var | TypeVar) -> str:
        if id(named) not in self._given:
            name = stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"(?a)\W", "_", named.name_hint))
            while name in self._taken or quoted(name) != name:
                self._repeats[stem] += 1
                name = f"{stem}{self._repeats[stem]}"
            self._taken.add(name)
            self._given[id(named)] = name
        return self._given[id(named)]


class _TextPrinter:
    def __init__(self, annotate: Callable[[Expr], str] | None, is_exact: bool) -> None:
        self.annotate = annotate or self.type_comment
        self.is_exact = is_exact
        """Whether the text is to be parsed, rather than only read."""
        self.constants: dict[expr.Constant, int] = {}
        self.lines: list[str] = []
        self.depth = 0
        self.numbers = itertools.count()
        self.type_names: list[str] = []
        self.constructor_names: Counter[str] = Counter()
        self.forget_names()

    def forget_names(self) -> None:
        self.variables = _UniqueNames(KEYWORDS)
        self.type_params = _UniqueNames(
            {*KEYWORDS, *literals.RESERVED_TYPE_NAMES, *self.type_names}
        )

    @in_default_mode
    @collector_paused()
    def document(self, obj: Any) -> str:
        match obj:
            case Type():
                return self.type(obj)
            case adt.Pattern():
                return run_task(self.pattern(obj))
            case adt.TypeData():
                self.data_type(obj)
            case IRModule():
                definitions = obj.type_definitions.values()
                self.type_names = [t.header.name_hint for t in definitions]
                self.constructor_names.update(
                    c.name_hint for t in definitions for c in t.constructors
                )
                for name in obj.get_global_type_vars():
                    self.data_type(obj[name])
                    self.line("")
                for var in obj.get_global_vars():
                    self.enter(obj[var])
                    run_task(self.function(obj[var], f"def @{quoted(var.name_hint)}", ""))
                    self.line("")
            case Expr():
                self.enter(obj)
                run_task(self.block(self.scopes.top, ""))
            case _:
                raise ArgumentError(f"cannot print a {type(obj).__name__} as a program")
        return "\n".join(self.lines).rstrip()

    def enter(self, root: Expr) -> None:
        self.forget_names()
        self.scopes, self.uses = Scopes(root), use_counts(root)
        self.numbered: dict[Expr, str] = {}
        for var in free_vars(root):
            self.line(f"free_var {self.binder(var)};")

    def line(self, text: str) -> None:
        self.lines.append(("  " * min(self.depth, _MAX_INDENT) + text) if text else "")

    def type(self, t: Type) -> str:
        if not self.is_exact or not t.children():
            return literals.type_text(t, self.type_params.of, _TYPE_PARTS, "...")
        # Only sharing can make a type this much larger as text. Inference finds those parts again.
        return literals.type_text(t, self.type_params.of, _TYPE_PARTS * len(list(subtypes(t))), "_")

    def type_comment(self, node: Expr) -> str:
        if (known := type_if_known(node)) is None:
            return ""
        text = literals.type_text(known, self.type_params.of, _TYPE_PARTS, "...")
        return f" /* ty={text.replace('*/', '* /').replace('/*', '/ *')} */"

    def constant(self, node: expr.Constant) -> str:
        data = as_numpy(node.data)
        if not data.ndim or (data.size <= _INLINE_ELEMENTS and not self.is_exact):
            if text := literals.tensor_text(data):
                return text
        position = self.constants.setdefault(node, len(self.constants))
        return f"meta[relay.Constant][{position}]{self.annotate(node)}"

    def constructor(self, node: adt.Constructor, qualified: bool = False) -> str:
        name = quoted(node.name_hint, reserved=REGISTRY)
        if qualified or self.constructor_names[node.name_hint] > 1:
            return f"{self.type(node.belong_to)}::{name}"
        return name

    def type_args(self, call: expr.Call) -> str:
        """The type arguments of a call, or nothing where its arguments' types imply them."""
        callee = type_if_known(call.op)
        if isinstance(callee, FuncType) and len(callee.type_params) == len(call.type_args):
            mentioned = {id(var) for arg in callee.arg_types for var in arg.free_vars}
            actual = tuple(map(type_if_known, call.args))
            # Inference would read the names in a function argument's own type as `?`.
            is_loosened = any(isinstance(t, FuncType) and dim_names(t) for t in actual)
            if mentioned >= set(map(id, callee.type_params)) and not is_loosened:
                if with_type_args(callee, call.type_args).arg_types == actual:
                    return ""
        return literals.generics_text([self.type(arg) for arg in call.type_args])

    def binder(self, var: Var) -> str:
        annotation = f": {self.type(var.type_annotation)}" if var.type_annotation else ""
        return f"%{self.variables.of(var)}{annotation}"

    def operand(self, node: Expr) -> str:
        match node:
            case Var():
                return f"%{self.variables.of(node)}"
            case expr.Constant():
                return self.constant(node)
            case expr.GlobalVar():
                return f"@{quoted(node.name_hint)}"
            case expr.Op():
                return node.name
            case adt.Constructor():
                # Unqualified, one with no fields would read as a call.
                return self.constructor(node, qualified=not node.inputs)
        return self.numbered[node]

    def numbered_lines(self, steps: list[Expr]) -> Task[None]:
        for node in steps:
            self.numbered[node] = f"%{next(self.numbers)}"
            yield self.node(node, f"{self.numbered[node]} = ", ";")

    def block(self, block: Block, before: str, after: str = "") -> Task[None]:
        in_place = block.steps[-1:] == [block.result] and self.uses[block.result] <= 1
        yield self.numbered_lines(block.steps[:-1] if in_place else block.steps)
        if in_place:
            yield self.node(block.result, before, after)
        else:
            self.line(before + self.operand(block.result) + after)

    def recursive_value(self, block: Block, start: str) -> Task[None]:
        """A function literal sees its own name only if it stands right in the `let`."""
        yield self.numbered_lines(block.steps[:-1])
        if self.uses[block.result] > 1:
            self.numbered[block.result] = f"%{next(self.numbers)}"
            start += f"{self.numbered[block.result]} = "
        yield self.node(block.result, start, ";")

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
                start = f"let {self.binder(node.var)} = "
                if isinstance(node.value, Function) and blocks[0].steps[-1:] == [node.value]:
                    yield self.recursive_value(blocks[0], start)
                else:
                    yield self.block(blocks[0], start, ";")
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
            case expr.Call(op=adt.Constructor() as constructor, args=[]):
                name, type_args = self.constructor(constructor), self.type_args(node)
                return f"{name}{type_args}{'()' * ('::' in name or bool(constructor.inputs))}"
            case expr.Call():
                arguments = parts[:-1] + literals.call_attributes(node.attrs)
                is_generic = not isinstance(node.op, expr.Op) and node.type_args
                type_args = self.type_args(node) if is_generic else ""
                return f"{parts[-1]}{type_args}({', '.join(arguments)})"
            case expr.Tuple():
                return literals.tuple_text(parts)
            case expr.TupleGetItem():
                return f"{parts[0]}.{node.index}"
        return f"{literals.REFERENCE_KEYWORDS[type(node)]}({', '.join(parts)})"

    def function(self, node: Function, before: str, after: str) -> Task[None]:
        def parameters() -> Iterator[str]:
            yield from map(self.binder, node.params)
            yield from (f"{quoted(k)}={literals.attribute_text(v)}" for k, v in node.attrs.items())

        for key, value in node.attrs.items():
            if self.is_exact and not literals.is_printable(value):
                raise UnsupportedError(f"attribute {key}, a {type(value).__name__}, has no text")
        generics = literals.generics_text([self.type_params.of(p) for p in node.type_params])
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
                return self.constructor(constructor) + (f"({', '.join(parts)})" if parts else "")
            case adt.PatternTuple():
                return literals.tuple_text(parts)
        return "_"

    def data_type(self, definition: adt.TypeData) -> None:
        self.forget_names()
        generics = literals.generics_text([self.type_params.of(p) for p in definition.type_vars])
        self.line(f"type {self.type(definition.header)}{generics} {{")
        for constructor in definition.constructors:
            fields = ", ".join(map(self.type, constructor.inputs))
            self.line(f"  {quoted(constructor.name_hint)}{f'({fields})' if fields else ''},")
        self.line("}")
