"""What a correct executor may give: the interpreter's result, and the room that rounding leaves."""

# Importing a family registers its rules.
from relay_lite.testing.oracle import elements, sums

__all__ = ["elements", "sums"]
