"""Recipes for annotations, which give their operand unchanged and so need no bound."""

from typing import Any

from relay_lite.testing.generate.graph import RandomGraph
from relay_lite.testing.registry import recipe


@recipe("on_device")
def _on_device(op: Any, g: RandomGraph) -> None:
    x = g.operand()
    g.add(op(g.device_for(x.expr), g.one_in(3), not g.one_in(5)), x)


@recipe("device_copy")
def _device_copy(op: Any, g: RandomGraph) -> None:
    g.add(op(g.pick(g.devices), g.pick(g.devices)), g.operand())


@recipe("annotation.stop_fusion")
def _stop_fusion(op: Any, g: RandomGraph) -> None:
    g.add(op(), g.operand())
