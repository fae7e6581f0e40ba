"""Building HTML and SVG. Every string is escaped, unless it is `Markup` that was built here."""

import html
from collections.abc import Iterable
from typing import TypeAlias

from rich.cells import cell_len

from relay_lite._visible import visible


class Markup(str):
    """Text that has been escaped already."""


Content: TypeAlias = str | Iterable["Content"]


def columns(text: str) -> int:
    """The width of a text in a monospaced font."""
    return cell_len(visible(text))


def shortened(text: str, most: int) -> str:
    text = visible(text[: most + 1])
    return text if len(text) <= most else f"{text[: most - 1]}…"


def joined(*parts: Content) -> Markup:
    def escaped(part: Content) -> str:
        if isinstance(part, Markup):
            return part
        return html.escape(visible(part)) if isinstance(part, str) else joined(*part)

    return Markup("".join(map(escaped, parts)))


def lines(parts: Iterable[Content]) -> Markup:
    return Markup("\n".join(map(joined, parts)))


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """`class_` is `class`, and `data_step` is `data-step`. What is None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(*content)}" + f"</{name}>" * (name != "meta"))


def _attribute(value: str | float) -> str:
    return joined(value) if isinstance(value, str) else f"{value:.1f}".removesuffix(".0")
