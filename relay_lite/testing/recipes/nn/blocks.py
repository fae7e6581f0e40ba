"""Recipes for the operators that move pixels into channels, and back."""

from typing import Any

from relay_lite.testing.generate.graph import SOME_AXES, RandomGraph
from relay_lite.testing.recipes.movement import moved
from relay_lite.testing.registry import recipe


@recipe("nn.batch_flatten", bound=moved)
def _batch_flatten(op: Any, g: RandomGraph) -> None:
    g.add(op(), g.operand(ranks=SOME_AXES))


@recipe("nn.depth_to_space", "nn.space_to_depth", bound=moved)
def _blockwise(op: Any, g: RandomGraph) -> None:
    x, layout, side = g.operand(ranks=[4]), g.layout("HW"), g.pick([2, 2, 3, 1])
    steps = {"C": side**2} if op.op.name == "nn.depth_to_space" else {"H": side, "W": side}
    shape = tuple(n + -n % steps.get(letter, 1) for n, letter in zip(x.shape, layout, strict=True))
    x = x if shape == x.shape else g.operand([x.dtype], shape=shape)
    g.add(op(side, layout, g.pick(["DCR", "CRD", ""])), x)
