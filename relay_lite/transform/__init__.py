"""Passes, each a function from a module to a new module, and the machinery that runs them."""

from relay_lite.transform.annotated import RewriteAnnotatedOps
from relay_lite.transform.common_subexpr import EliminateCommonSubexpr
from relay_lite.transform.dead_code import DeadCodeElimination, RemoveUnusedFunctions
from relay_lite.transform.devices import PlanDevices
from relay_lite.transform.expand import SimplifyInference
from relay_lite.transform.fold_constant import FoldConstant
from relay_lite.transform.fold_scale import FoldScaleAxis
from relay_lite.transform.fuse import FuseOps
from relay_lite.transform.manager import (
    InferType,
    Pass,
    PassContext,
    Sequential,
    function_pass,
    module_pass,
)
from relay_lite.transform.simplify import SimplifyExpr

__all__ = [
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FoldScaleAxis",
    "FuseOps",
    "InferType",
    "Pass",
    "PassContext",
    "PlanDevices",
    "RemoveUnusedFunctions",
    "RewriteAnnotatedOps",
    "Sequential",
    "SimplifyExpr",
    "SimplifyInference",
    "function_pass",
    "module_pass",
]
