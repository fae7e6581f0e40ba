"""The text format: its printer and its parser."""

from relay_lite.text.parser import fromtext, parse, parse_expr
from relay_lite.text.printer import astext, pretty_print

__all__ = ["astext", "fromtext", "parse", "parse_expr", "pretty_print"]
