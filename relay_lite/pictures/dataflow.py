"""The diagram of an expression. It needs no types, so even an ill-typed one can be drawn."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from relay_lite._walk import Task, each, run_task
from relay_lite.ir import adt, expr
from relay_lite.ir.analysis import nodes, use_counts
from relay_lite.ir.expr import Call, Expr, Function, Op, Var
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.pictures import labels
from relay_lite.pictures.diagram import BLUE, GREEN, GREY, ORANGE, PURPLE, Box, Diagram
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.text.literals import REFERENCE_KEYWORDS
from relay_lite.transform.manager import is_primitive

_Value: TypeAlias = Box | str
"""A constant or a global has no box. It is written where it is used."""
_FLAT = Call, Op, Var, expr.Constant, expr.Tuple, expr.TupleGetItem
_KEYWORDS = REFERENCE_KEYWORDS | {expr.Tuple: "tuple"}


class _Panel:
    """A function's body, a branch or a clause, with the `let`s in it."""

    def __init__(self, outer: "_Panel | None") -> None:
        self.outer, self.diagram = outer, Diagram()
        self.values: dict[Expr, _Value] = {}
        self.captured: list[Box] = []
        """The boxes of the outer panel that it uses."""

    def terminal(self, title: str, node: Expr) -> Box:
        known = labels.type_of(node)
        details = [title, labels.full_type(known)] if known else [title]
        box = Box(title, gives=labels.short_type(known), details=details, is_terminal=True)
        return self.diagram.add(box)

    def value(self, node: Expr) -> _Value:
        match node:
            case expr.Constant():
                return labels.constant_text(as_numpy(node.data))
            case expr.GlobalVar(name):
                return f"@{name}"
            case Op(name) | adt.Constructor(name):
                return name
        between, panel = [], self
        while node not in panel.values and panel.outer:
            between.append(panel)
            panel = panel.outer
        if node not in panel.values:
            assert isinstance(node, Var), "only a variable can be free"
            panel.values[node] = panel.terminal(f"%{node.name_hint}", node)
        found = panel.values[node]
        for inner in reversed(between):
            if isinstance(found, Box):
                inner.captured.append(found)
                title = f"%{node.name_hint}" if isinstance(node, Var) else found.title
                found = inner.terminal(f"↑ {title.removeprefix('↑ ')}", node)
            inner.values[node] = found
        return found


class _DataflowDiagram:
    def __init__(self, root: Expr) -> None:
        self.scopes, self.uses = Scopes(root), use_counts(root)
        called = Counter(node.op for node in nodes(root) if isinstance(node, Call))
        self.kernels = {f for f in called if called[f] == self.uses[f] and _is_flat_kernel(f)}

    def whole(self, root: Expr) -> Task[Diagram]:
        panel, block = _Panel(None), self.scopes.top
        if isinstance(root, Function):
            block, has_many = self.scopes.blocks[root][0], len(root.params) > labels.MANY_INPUTS
            for position, param in enumerate(root.params):
                # Being a parameter is one of its uses.
                is_weight = has_many and position and self.uses[param] <= 2
                name = f"%{param.name_hint}"
                panel.values[param] = name if is_weight else panel.terminal(name, param)
        result = yield self.block(block, panel)
        self.mark_result(panel, result)
        return panel.diagram

    def mark_result(self, panel: _Panel, result: _Value) -> None:
        if isinstance(result, str):
            panel.diagram.add(Box(result, details=[result], is_terminal=True))
            return
        used = {source for box in panel.diagram.boxes for source in box.sources}
        if not panel.outer or [box for box in panel.diagram.boxes if box not in used] != [result]:
            panel.diagram.add(Box("result", sources=[result], is_terminal=True))

    def block(self, block: Block, panel: _Panel) -> Task[_Value]:
        for step in block.steps:
            if step not in self.kernels:
                panel.values[step] = yield self.step(step, panel)
        return panel.value(block.result)

    def nested(self, block: Block, outer: _Panel, bound: Sequence[Var] = ()) -> Task[_Panel]:
        panel = _Panel(outer)
        panel.values.update((var, panel.terminal(f"%{var.name_hint}", var)) for var in bound)
        self.mark_result(panel, (yield self.block(block, panel)))
        return panel

    def step(self, node: Expr, panel: _Panel) -> Task[_Value]:
        blocks = self.scopes.blocks.get(node, ())
        match node:
            case expr.Let(var):
                if isinstance(node.value, Function):  # It may call itself.
                    panel.values[var] = f"%{var.name_hint}"
                panel.values[var] = value = yield self.block(blocks[0], panel)
                if isinstance(value, Box) and not (value.is_terminal or value.gives[:1] == "%"):
                    value.gives = f"%{var.name_hint}" + f": {value.gives}" * bool(value.gives)
                result: _Value = yield self.block(blocks[1], panel)
                return result
            case Function():
                box, captions = Box("fn", color=PURPLE), [""]
                inner = [(yield self.nested(blocks[0], panel, node.params))]
            case expr.If():
                box, captions = _applied("if", [panel.value(node.cond)], PURPLE), ["then", "else"]
                inner = yield each(self.nested(block, panel) for block in blocks)
            case adt.Match():
                box = _applied("match", [panel.value(node.data)], PURPLE)
                captions = [repr(clause.lhs) for clause in node.clauses]
                pairs = zip(blocks, node.clauses, strict=True)
                inner = yield each(self.nested(b, panel, c.lhs.variables()) for b, c in pairs)
            case _:
                box, captions, inner = self.simple(node, panel), [], []
        box.panels = [(text, part.diagram) for text, part in zip(captions, inner, strict=True)]
        captured = dict.fromkeys(source for part in inner for source in part.captured)
        box.sources = [*box.sources, *(each for each in captured if each not in box.sources)]
        box.gives = labels.short_type(known := labels.type_of(node))
        if not box.details:
            about = box.title, box.note, known and labels.full_type(known), node.span
            box.details = [str(part) for part in about if part]
        return panel.diagram.add(box)

    def simple(self, node: Expr, panel: _Panel) -> Box:
        if isinstance(node, expr.TupleGetItem):
            return _applied(f".{node.index}", [panel.value(node.tuple_value)], GREY)
        if not isinstance(node, Call):
            parts = [panel.value(child) for child in node.children()]
            color = GREY if isinstance(node, expr.Tuple) else ORANGE
            return _applied(_KEYWORDS[type(node)], parts, color)
        operands = [panel.value(arg) for arg in node.args]
        if isinstance(node.op, Function) and node.op in self.kernels:
            pairs = zip(node.op.params, operands, strict=False)
            rows = labels.kernel_rows(node.op, {p: x for p, x in pairs if isinstance(x, str)})
            sources = dict.fromkeys(x for x in operands if isinstance(x, Box))
            return Box("kernel", color=BLUE, sources=list(sources), rows=rows)
        if isinstance(node.op, Op):
            declared = node.op.declaration
            color = ORANGE if declared.is_annotation or declared.is_effect else BLUE
            box = _applied(node.op.name, operands, color)
            box.details = labels.call_details(node) + [box.note] * bool(box.note)
            return box
        if isinstance(callee := panel.value(node.op), str):
            return _applied(callee, operands, GREEN)
        return _applied("call", [callee, *operands], GREEN)


def _is_flat_kernel(node: Expr) -> bool:
    """Anyone can mark a function as primitive, but rows can show only operators on parameters."""
    if not (isinstance(node, Function) and is_primitive(node)):
        return False
    return all(
        isinstance(part, _FLAT)
        and (not isinstance(part, Call) or isinstance(part.op, Op))
        and (not isinstance(part, Var) or part in node.params)
        for part in nodes(node.body)
    )


def _applied(title: str, operands: Sequence[_Value], color: str) -> Box:
    """In its note, a dot stands for an operand that comes by an edge."""
    sources = [operand for operand in operands if isinstance(operand, Box)]
    written = ", ".join(operand if isinstance(operand, str) else "•" for operand in operands)
    note = written if len(sources) < len(operands) else ""
    return Box(title, note, color, sources, keeps_order=True)


def dataflow(root: Expr) -> Diagram:
    return run_task(_DataflowDiagram(root).whole(root))
