"""Lowerings of the operators that change an image's resolution."""
