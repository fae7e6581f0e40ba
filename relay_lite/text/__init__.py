"""Relay's text format, and the JSON in which it saved programs."""

from relay_lite.text.json_reader import load_json
from relay_lite.text.json_writer import save_json
from relay_lite.text.parser import fromtext, parse, parse_expr
from relay_lite.text.printer import astext, pretty_print

__all__ = ["astext", "fromtext", "load_json", "parse", "parse_expr", "pretty_print", "save_json"]
