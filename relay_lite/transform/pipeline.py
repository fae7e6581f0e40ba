"""The passes between a user's program and its kernels."""

import copy

from relay_lite.transform.channels_last import ConvertToChannelsLast
from relay_lite.transform.common_subexpr import EliminateCommonSubexpr
from relay_lite.transform.dead_code import DeadCodeElimination, RemoveUnusedFunctions
from relay_lite.transform.expand import ExpandComposites
from relay_lite.transform.fold_constant import FoldConstant
from relay_lite.transform.fold_scale import FoldScaleAxis
from relay_lite.transform.fuse import FuseOps
from relay_lite.transform.inline import InlineEverything
from relay_lite.transform.manager import Pass, PassInfo, Sequential
from relay_lite.transform.simplify import RecognizeLayerNorm, SimplifyExpr


def _from_level(opt_level: int, step: Pass) -> Pass:
    """Public passes keep Relay's levels, but here the default level gets the fastest code."""
    result = copy.copy(step)
    result.info = PassInfo(step.info.name, opt_level)
    return result


OPTIMIZE = Sequential(
    [
        InlineEverything(),
        _from_level(0, RemoveUnusedFunctions()),
        ExpandComposites(),
        FoldConstant(),
        _from_level(2, EliminateCommonSubexpr()),
        _from_level(1, SimplifyExpr()),
        RecognizeLayerNorm(),
        _from_level(2, FoldScaleAxis()),
        ConvertToChannelsLast(),
        _from_level(2, SimplifyExpr()),
        FoldConstant(),
        DeadCodeElimination(),
        FuseOps(),  # Last: the passes above do not look inside kernels.
    ],
    name="optimize",
)
