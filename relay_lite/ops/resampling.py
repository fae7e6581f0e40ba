"""Operators that change an image's resolution."""
