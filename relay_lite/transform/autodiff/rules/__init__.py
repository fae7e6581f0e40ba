"""How each operator passes its result's adjoint back to its operands."""

# Importing a family registers its rules.
from relay_lite.transform.autodiff.rules import elementwise, movement, products, reduction, windows
from relay_lite.transform.autodiff.rules.registry import differentiate, has_rule

__all__ = [
    "differentiate",
    "elementwise",
    "has_rule",
    "movement",
    "products",
    "reduction",
    "windows",
]
