"""ONNX's random operators."""

import numpy as np

from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx.extents import broadcast
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Constant, Expr


@converts("Dropout")
def _dropout(node: Node) -> list[Expr]:
    for training_only in ("ratio", "seed"):
        node.attribute(training_only)
    if np.any(node.known(2, "training_mode")):
        raise UnsupportedError("training mode is not supported")
    mask = Constant(np.ones((), "bool" if node.opset >= 10 else node.dtype()))
    return [node[0], broadcast(mask, node.shape())]
