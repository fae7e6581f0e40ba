"""What Jupyter shows for a module or an expression. It has no script, id or style sheet."""

import itertools

from relay_lite._walk import post_order
from relay_lite.ir.analysis import ATOMS, global_vars
from relay_lite.ir.expr import Expr, Let, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Block, Scopes
from relay_lite.pictures import labels
from relay_lite.pictures.dataflow import dataflow
from relay_lite.pictures.drawing import FONT, svg
from relay_lite.pictures.markup import Markup, shortened, tag

MOST_NODES, MOST_NESTING = 4000, 32
_MOST_OPEN, _LONGEST_LINE = 4, 100


def html(shown: IRModule | Expr) -> str | None:
    """None if the text serves better."""
    if isinstance(shown, Expr):
        is_drawn = not isinstance(shown, ATOMS) and _size(shown, MOST_NODES)
        return str(_figure(shown, "an expression")) if is_drawn else None
    names = sorted((var.name_hint for var in shown.functions), key=lambda n: (n != "main", n))
    if not names or not _size(shown[names[0]], MOST_NODES):
        return None
    opened = [names[0], *(var.name_hint for var in global_vars(shown[names[0]]))]
    order = [name for name in dict.fromkeys(opened + names) if name in shown]
    parts, budget = list[Markup](), MOST_NODES
    for name in order:
        if not (size := _size(function := shown[name], budget)):
            rest = labels.counted(len(order) - len(parts), "more function")
            parts.append(tag("div", f"Too large to draw: {rest}. print() has the text."))
            break
        budget -= size
        known = type_if_known(function)
        heading = shortened(
            f"@{name}: {labels.short_type(known)}" if known else f"@{name}", _LONGEST_LINE
        )
        parts.append(
            tag(
                "details",
                tag("summary", heading, style="cursor:pointer;display:list-item"),
                _figure(function, f"@{name}"),
                open="" if name in opened[:_MOST_OPEN] or len(names) <= _MOST_OPEN else None,
            )
        )
    return str(tag("div", parts, style=f"font:12px/1.8 {FONT}"))


def _figure(root: Expr, name: str) -> Markup:
    picture = svg(dataflow(root), f"The dataflow of {name}")
    return tag("div", picture, style="max-height:720px;overflow:auto")


def _size(root: Expr, most: int) -> int | None:
    """None if it is too large or too deep. A huge program is not walked to its end."""
    entered = itertools.count(1)
    order = list(post_order(root, lambda node: node.children() if next(entered) <= most else ()))
    if len(order) > most:
        return None
    depths: dict[Block, int] = {}
    for node, blocks in (scopes := Scopes(root)).blocks.items():  # Outer ones come first.
        depth = depths.get(scopes.home[node], 0) + (not isinstance(node, Let))
        depths.update(dict.fromkeys(blocks, depth))
    return len(order) if max(depths.values(), default=0) <= MOST_NESTING else None
