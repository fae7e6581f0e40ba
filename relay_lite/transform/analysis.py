"""Questions about programs. This module is `relay.analysis`."""

from relay_lite import _lazy
from relay_lite.ir.analysis import all_vars, bound_vars, check_constant, free_vars, post_order_visit
from relay_lite.ir.scopes import well_formed
from relay_lite.ir.type_variables import all_type_vars, bound_type_vars, free_type_vars
from relay_lite.typecheck.coverage import unmatched_cases
from relay_lite.typecheck.kinds import check_kind

__all__ = [
    "all_type_vars",
    "all_vars",
    "bound_type_vars",
    "bound_vars",
    "check_constant",
    "check_kind",
    "free_type_vars",
    "free_vars",
    "post_order_visit",
    "unmatched_cases",
    "well_formed",
]
__all__ += _lazy.borrowed(__name__)
__getattr__ = _lazy.loader(__name__)
