"""The conveniences of nodes and executables that need higher layers. No other module imports up."""

from typing import Any


def call_operator(name: str, *args: Any, **attributes: Any) -> Any:
    from relay_lite.ops import get

    return get(name).declaration(**attributes)(*args)


def call_binary(name: str, lhs: Any, rhs: Any) -> Any:
    """Either operand may be a number or an array."""
    from relay_lite.typecheck.evident import operand_beside

    return call_operator(name, operand_beside(lhs, rhs), operand_beside(rhs, lhs))


def find_operator(name: str) -> Any:
    from relay_lite.ops import get

    return get(name)


def to_text(node: Any) -> str:
    from relay_lite.text import pretty_print

    return pretty_print(node)


def to_file_text(node: Any, show_meta_data: bool, annotate: Any) -> str:
    from relay_lite.text import astext

    return astext(node, show_meta_data, annotate)


def to_brief_text(node: Any) -> str:
    from relay_lite.text.printer import brief_text

    return brief_text(node)


def to_html(node: Any) -> str | None:
    from relay_lite.pictures.notebook import html

    return html(node)


def import_from_std(mod: Any, file_name: str) -> Any:
    from relay_lite.prelude.library import import_file

    return import_file(mod, file_name)


def attrs_type_key(op: Any) -> str:
    from relay_lite.text.records import record_name

    return record_name(op)


def export_c(source: Any, path: Any, name: str | None, function: str) -> Any:
    from relay_lite.c_export import export

    return export(source, path, name, function)


def unpickle(data: bytes | bytearray, pyfuncs: Any, devices: Any) -> Any:
    """Users' pickles name this function."""
    from relay_lite.loading import from_bytes

    return from_bytes(data, pyfuncs, devices)
