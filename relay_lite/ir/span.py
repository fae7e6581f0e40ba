"""Where a node came from."""

import attrs


@attrs.frozen
class SourceName:
    """A file's name, or that of a node in an imported model."""

    name: str


@attrs.frozen
class Span:
    """A stretch of source. Line 0 means that the source has no lines."""

    source_name: SourceName
    line: int = 0
    end_line: int = 0
    column: int = 0
    end_column: int = 0

    def __str__(self) -> str:
        name = self.source_name.name
        return f"{name}:{self.line}:{self.column}" if self.line else name


def located(message: str, span: Span | None) -> str:
    """`message`, headed by the place that it is about."""
    return message if span is None else f"{span}: {message}"
