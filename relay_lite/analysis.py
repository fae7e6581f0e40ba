"""Questions about programs. This module is `relay.analysis`."""

from relay_lite.ir.analysis import all_vars, bound_vars, check_constant, free_vars, post_order_visit
from relay_lite.ir.scopes import well_formed

__all__ = [
    "all_vars",
    "bound_vars",
    "check_constant",
    "free_vars",
    "post_order_visit",
    "well_formed",
]
