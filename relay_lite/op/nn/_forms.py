"""The long forms in which Relay stores a window's attributes. The type rule rejects a misfit."""

from typing import Any


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    entries = tuple(value) if hasattr(value, "__len__") else (value,)
    return entries * rank if len(entries) == 1 else entries


def per_side(padding: Any, rank: int) -> tuple[Any, ...]:
    entries = per_axis(padding, rank)
    return entries * 2 if len(entries) == rank else entries
