"""Reading the attributes that ONNX's convolutions and pools have in common."""

from collections.abc import Callable, Sequence
from typing import Any

from relay_lite.errors import UnsupportedError
from relay_lite.frontend.common import extents
from relay_lite.frontend.common.extents import Extent, are_numbers
from relay_lite.frontend.onnx.node import OnnxNode
from relay_lite.ir.expr import Expr


def for_rank(node: OnnxNode, *builders: Callable[..., Expr]) -> Callable[..., Expr]:
    """The builder for the node's count of spatial axes."""
    if not 1 <= (rank := node.rank() - 2) <= len(builders):
        raise UnsupportedError(f"{rank} spatial axes are not supported")
    return builders[rank - 1]


def auto_pad(node: OnnxNode) -> str:
    return str(node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))


def pairs_of(pads: Sequence[Extent]) -> list[tuple[Extent, Extent]]:
    """ONNX lists the amount before each axis, and then the amount after each."""
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def window_of(node: OnnxNode, sizes: Sequence[int], rank: int | None = None) -> dict[str, Any]:
    """The strides, dilation and padding.

    Automatic padding may depend on dynamic dimensions, and then needs `padded_first`.
    """
    rank = node.rank() - 2 if rank is None else rank
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    padding = node.attribute("pads", [0] * 2 * rank)
    match auto_pad(node):
        case "SAME_UPPER" | "SAME_LOWER" as side:
            axes = zip(node.shape()[2:], sizes, strides, dilations, strict=True)
            pairs = [_same_padding(n, (k - 1) * d + 1, s, side) for n, k, s, d in axes]
            padding = [before for before, _ in pairs] + [after for _, after in pairs]
        case "VALID":
            padding = [0] * 2 * rank
    return {"strides": strides, "dilation": dilations, "padding": padding}


def _same_padding(extent: Extent, reach: int, stride: int, side: str) -> tuple[Extent, Extent]:
    """What makes the output `extent / stride` long, rounded up."""
    shortfall: Extent = reach - 1
    if isinstance(extent, int) or (stride > 1 and reach > 1):
        last_start = extents.times(extents.quotient(extents.minus(extent, 1), stride), stride)
        shortfall = extents.minus(extents.plus(last_start, reach), extent)
    total = extents.larger(shortfall, 0)
    before = extents.quotient(total if side == "SAME_UPPER" else extents.plus(total, 1), 2)
    # Cropping what no window reads keeps `max` out of the formula for the output's extent.
    return before, extents.minus(total if isinstance(shortfall, int) else shortfall, before)


def padded_first(x: Expr, window: dict[str, Any], fill: Expr) -> tuple[Expr, dict[str, Any]]:
    """An operand and its window, with padding that no attribute can hold applied beforehand."""
    if are_numbers(padding := window["padding"]):
        return x, window
    widths = [(0, 0), (0, 0), *pairs_of(padding)]
    return extents.padded(x, widths, fill), window | {"padding": [0] * len(padding)}
