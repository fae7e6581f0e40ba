"""Relay's text format."""

from relay_lite.text.printer import astext, pretty_print

__all__ = ["astext", "pretty_print"]
