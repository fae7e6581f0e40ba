"""The conveniences of IR nodes that need higher layers. No other module imports upward."""

from typing import Any


def call_operator(name: str, *args: Any, **attributes: Any) -> Any:
    """`x + y` and the like."""
    from relay_lite.ops import get

    return get(name).declaration(**attributes)(*args)


def find_operator(name: str) -> Any:
    from relay_lite.ops import get

    return get(name)


def to_text(node: Any) -> str:
    from relay_lite.text import pretty_print

    return pretty_print(node)


def to_file_text(node: Any, show_meta_data: bool, annotate: Any) -> str:
    from relay_lite.text import astext

    return astext(node, show_meta_data, annotate)
