"""The one intermediate representation: types, expressions, modules and ways to walk them."""

from relay_lite.ir.equality import assert_structural_equal, structural_equal, structural_hash
from relay_lite.ir.expr import Op
from relay_lite.ir.module import IRModule
from relay_lite.ir.records import Attrs, DictAttrs

__all__ = [
    "Attrs",
    "DictAttrs",
    "IRModule",
    "Op",
    "assert_structural_equal",
    "structural_equal",
    "structural_hash",
]
