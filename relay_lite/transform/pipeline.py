"""The passes between a user's program and its kernels."""

import copy

from relay_lite.runtime.devices import Device
from relay_lite.transform.common_subexpr import EliminateCommonSubexpr
from relay_lite.transform.dead_code import DeadCodeElimination, RemoveUnusedFunctions
from relay_lite.transform.devices import InsertCopies
from relay_lite.transform.expand import ExpandComposites
from relay_lite.transform.fold_constant import FoldConstant
from relay_lite.transform.fold_scale import FoldScalesIntoConstants
from relay_lite.transform.fuse import FuseKernels
from relay_lite.transform.inline import InlineEverything
from relay_lite.transform.layouts import ConvertToChannelsLast
from relay_lite.transform.manager import Pass, PassContext, PassInfo, Sequential
from relay_lite.transform.marks import FixMarks
from relay_lite.transform.simplify import RecognizeLayerNorm, SimplifyExactly


def _from_level(opt_level: int, step: Pass) -> Pass:
    """Public passes keep Relay's levels, but here the default level gets the fastest code."""
    result = copy.copy(step)
    result.info = PassInfo(step.info.name, opt_level)
    return result


def pipeline(default: Device) -> Sequential:
    """For the current context. If that has a fallback device, marks do not spread, and what is
    unmarked runs there instead of on `default`."""
    marks_spread = PassContext.current().fallback_device is None
    default = default_device(default)
    return Sequential(
        [
            FixMarks(marks_spread),
            InlineEverything(),
            _from_level(0, RemoveUnusedFunctions()),
            InsertCopies(default, marks_spread),  # Early: marks would stand in the others' way.
            ExpandComposites(),
            FoldConstant(),
            _from_level(2, EliminateCommonSubexpr()),
            _from_level(1, SimplifyExactly()),
            RecognizeLayerNorm(),
            FoldScalesIntoConstants(),
            ConvertToChannelsLast(),
            _from_level(2, SimplifyExactly()),
            FoldConstant(),
            DeadCodeElimination(),
            InsertCopies(default, False, is_again=True),  # Merging can share a node between two.
            FuseKernels(),  # Last: the passes above do not look inside kernels.
        ],
        name="optimize",
    )


def default_device(of_targets: Device) -> Device:
    return PassContext.current().fallback_device or of_targets
