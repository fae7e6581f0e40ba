"""Reading the text format. The parser is imported on first use."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from relay_lite._walk import collector_paused
from relay_lite.errors import ArgumentError, ParseError
from relay_lite.ir.expr import Expr, Tuple
from relay_lite.ir.module import IRModule
from relay_lite.runtime.floats import in_default_mode
from relay_lite.typecheck.infer import infer_types

if TYPE_CHECKING:
    from relay_lite.text.syntax import Document

MetaTable = Mapping[str, Sequence[Any]] | None


@in_default_mode
@collector_paused()
def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: MetaTable = None,
) -> IRModule:
    """A type-checked module. Statements and an expression outside any definition become `main`.

    The text can use what `init_module` defines, and that module gains the new definitions.
    `init_meta_table` has more entries for `meta[KEY][N]`, numbered after the text's own.
    """
    from relay_lite.text.syntax import read

    if not isinstance(init_module, IRModule | None):
        raise ArgumentError(f"init_module must be an IRModule, not a {type(init_module).__name__}")
    base = IRModule() if init_module is None else init_module
    whole = base.clone()
    whole.update(read_module(read(source, source_name), base, init_meta_table))
    checked = infer_types(whole)
    base.update(checked)
    return checked


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """`parse`, under its other name."""
    return parse(source, source_name)


@in_default_mode
@collector_paused()
def parse_expr(source: str) -> Expr:
    """One expression, without inferring its types."""
    from relay_lite.text.read_program import ProgramReader, under_bindings
    from relay_lite.text.syntax import read

    document = read(source, "from_string")
    for definition in document.of_kind("function_def", "type_def"):
        raise document.error(definition, "a definition is not an expression; use relay.parse")
    bindings, result = ProgramReader(document, IRModule()).top_level()
    if result is None:
        raise ParseError("the text does not end in an expression")
    return under_bindings(bindings, result)


def read_module(document: "Document", base: IRModule, meta_table: MetaTable = None) -> IRModule:
    """What `document` itself defines, without types."""
    from relay_lite.text.read_program import ProgramReader, under_bindings

    reader = ProgramReader(document, base, meta_table)
    mod = reader.definitions()
    bindings, result = reader.top_level()
    if bindings or result is not None:
        if "main" in mod:
            stray = next(iter(document.of_kind("let", "sequenced")), document.result)
            assert stray is not None
            raise document.error(stray, "this is outside any definition, but there is a @main")
        body = under_bindings(bindings, Tuple([]) if result is None else result)
        mod.update(IRModule.from_expr(body))
    return mod
