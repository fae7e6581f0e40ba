"""ONNX's activations, but for those whose function bodies serve as they are."""

import math

from relay_lite import ops as op
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.frontend.onnx.operators.elementwise import narrowed, widened
from relay_lite.ir.expr import Expr
from relay_lite.runtime.dtypes import FLOATS

_SELU_ALPHA, _SELU_GAMMA = 1.6732631921768188, 1.0507010221481323


@converts("Relu")
def _relu(node: Node) -> Expr:
    return op.nn.relu(node[0])


@converts("LeakyRelu")
def _leaky_relu(node: Node) -> Expr:
    return op.nn.leaky_relu(node[0], node.attribute("alpha", 0.01))


@converts("PRelu")
def _parametric_relu(node: Node) -> Expr:
    x, slope = node.inputs
    return op.where(op.less(x, 0), x * slope, x)


@converts("Sigmoid")
def _sigmoid(node: Node) -> Expr:
    return op.sigmoid(node[0])


@converts("HardSigmoid", "HardSwish")
def _hard_sigmoid(node: Node) -> Expr:
    x, is_swish = widened(node[0]), node.op_type == "HardSwish"
    alpha, beta = node.attribute("alpha", 1 / 6 if is_swish else 0.2), node.attribute("beta", 0.5)
    gate = op.clip(x * alpha + beta, 0, 1)
    return narrowed(node, x * gate if is_swish else gate)


@converts("Gelu")
def _gelu(node: Node) -> Expr:
    x = widened(node[0])
    match node.attribute("approximate", "none"):
        case "none":
            gate = op.erf(x * math.sqrt(0.5))
        case "tanh":
            gate = op.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
        case other:
            raise UnsupportedError(f"approximate={other!r} is not supported")
    return narrowed(node, x * 0.5 * (gate + 1))


@converts("Softplus")
def _softplus(node: Node) -> Expr:
    """log(1 + exp(x)), in a form that cannot overflow."""
    x = widened(node[0])
    return narrowed(node, op.nn.relu(x) + op.log1p(op.exp(-op.abs(x))))


@converts("Elu", "Selu", "Celu")
def _exponential_linear(node: Node) -> Expr:
    """Their bodies before opset 29 subtract 1 from exp(x), which loses a small x."""
    x, is_scaled = widened(node[0]), node.op_type == "Selu"
    alpha = node.attribute("alpha", _SELU_ALPHA if is_scaled else 1.0)
    below = op.expm1(x / alpha if node.op_type == "Celu" else x) * alpha
    result = op.where(op.less(x, 0), below, x)
    return narrowed(node, result * node.attribute("gamma", _SELU_GAMMA) if is_scaled else result)


@converts("Shrink")
def _shrink(node: Node) -> Expr:
    """Its body would truncate the attributes, for a tensor of integers."""
    x = widened(node[0]) if node.dtype() in FLOATS else node[0].astype("float64")
    bias, limit = node.attribute("bias", 0.0), node.attribute("lambd", 0.5)
    above = op.where(op.greater(x, limit), x - bias, op.zeros_like(x))
    return narrowed(node, op.where(op.less(x, -limit), x + bias, above))
