"""Passes, each a function from a module to a new module, and the machinery that runs them."""

from relay_lite import _lazy
from relay_lite.transform.autodiff import gradient
from relay_lite.transform.common_subexpr import EliminateCommonSubexpr
from relay_lite.transform.context import PassContext
from relay_lite.transform.dead_code import DeadCodeElimination, RemoveUnusedFunctions
from relay_lite.transform.devices import PlanDevices
from relay_lite.transform.dynamic_to_static import DynamicToStatic
from relay_lite.transform.expand import CanonicalizeOps, SimplifyInference
from relay_lite.transform.fold_constant import FoldConstant
from relay_lite.transform.fold_padding import FoldExplicitPadding
from relay_lite.transform.fold_scale import (
    BackwardFoldScaleAxis,
    FoldScaleAxis,
    ForwardFoldScaleAxis,
)
from relay_lite.transform.layouts import ConvertLayout
from relay_lite.transform.manager import (
    FunctionPass,
    InferType,
    ModulePass,
    Pass,
    PrintIR,
    Sequential,
    function_pass,
    module_pass,
)
from relay_lite.transform.merge_composite import MergeComposite
from relay_lite.transform.normal_forms import (
    ToANormalForm,
    ToGraphNormalForm,
)
from relay_lite.transform.partial_eval import PartialEvaluate

__all__ = [
    "BackwardFoldScaleAxis",
    "CanonicalizeOps",
    "ConvertLayout",
    "DeadCodeElimination",
    "DynamicToStatic",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FoldExplicitPadding",
    "FoldScaleAxis",
    "ForwardFoldScaleAxis",
    "FunctionPass",
    "InferType",
    "MergeComposite",
    "ModulePass",
    "PartialEvaluate",
    "Pass",
    "PassContext",
    "PlanDevices",
    "PrintIR",
    "RemoveUnusedFunctions",
    "Sequential",
    "SimplifyInference",
    "ToANormalForm",
    "ToGraphNormalForm",
    "function_pass",
    "gradient",
    "module_pass",
]
__all__ += _lazy.borrowed(__name__)
__getattr__ = _lazy.loader(__name__)
