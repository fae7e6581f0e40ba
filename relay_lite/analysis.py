"""Questions about programs. This module is `relay.analysis`."""

from relay_lite.ir.analysis import all_vars, bound_vars, check_constant, free_vars, post_order_visit
from relay_lite.ir.scopes import well_formed
from relay_lite.typecheck.coverage import unmatched_cases
from relay_lite.typecheck.kinds import check_kind

__all__ = [
    "all_vars",
    "bound_vars",
    "check_constant",
    "check_kind",
    "free_vars",
    "post_order_visit",
    "unmatched_cases",
    "well_formed",
]
