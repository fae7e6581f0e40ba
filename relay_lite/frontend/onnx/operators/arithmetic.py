"""ONNX's elementwise operators and reductions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from relay_lite import op
from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx.extents import broadcast
from relay_lite.frontend.onnx.files import dtype_of
from relay_lite.frontend.onnx.node import Node, converts
from relay_lite.ir.expr import Constant, Expr
from relay_lite.ops.rules import normalize_axes
from relay_lite.runtime.dtypes import FLOATS

_DIRECT: dict[str, Callable[..., Expr]] = {
    "Abs": op.abs,
    "Add": op.add,
    "And": op.logical_and,
    "Ceil": op.ceil,
    "Cos": op.cos,
    "Div": op.divide,
    "Equal": op.equal,
    "Erf": op.erf,
    "Exp": op.exp,
    "Floor": op.floor,
    "Greater": op.greater,
    "GreaterOrEqual": op.greater_equal,
    "Identity": lambda x: x,
    "IsNaN": op.isnan,
    "Less": op.less,
    "LessOrEqual": op.less_equal,
    "Log": op.log,
    "Mul": op.multiply,
    "Neg": op.negative,
    "Not": op.logical_not,
    "Or": op.logical_or,
    "Relu": op.nn.relu,
    "Sigmoid": op.sigmoid,
    "Sin": op.sin,
    "Sqrt": op.sqrt,
    "Sub": op.subtract,
    "Tanh": op.tanh,
    "Where": op.where,
    "Xor": op.logical_xor,
}
_VARIADIC = {"Max": op.maximum, "Min": op.minimum, "Sum": op.add}
_REDUCTIONS: dict[str, Callable[..., Expr]] = {
    "ReduceMax": op.max,
    "ReduceMean": op.mean,
    "ReduceMin": op.min,
    "ReduceProd": op.prod,
    "ReduceSum": op.sum,
}


@converts(*_DIRECT)
def _direct(node: Node) -> Expr:
    return _DIRECT[node.op_type](*node.inputs)


@converts(*_VARIADIC)
def _variadic(node: Node) -> Expr:
    return functools.reduce(_VARIADIC[node.op_type], node.inputs)


@converts("Reciprocal")
def _reciprocal(node: Node) -> Expr:
    return node.scalar(1) / node[0]


@converts("Pow")
def _power(node: Node) -> Expr:
    """The exponent may have another dtype, and the result has the base's."""
    is_plain = node.dtype(0) == node.dtype(1) and node.dtype() in FLOATS
    if isinstance(exponent := node[1], Constant) and node.dtype() in FLOATS:
        with np.errstate(over="ignore"):
            is_plain = is_plain or np.array_equal(
                np.array(exponent.data, node.dtype()), exponent.data
            )
    dtype = node.dtype() if is_plain else "float64"
    return op.power(node[0].astype(dtype), node[1].astype(dtype)).astype(node.dtype())


@converts("Cast")
def _cast(node: Node) -> Expr:
    for float8_only in ("saturate", "round_mode"):
        node.attribute(float8_only)
    return node[0].astype(dtype_of(node.attribute("to"), "the result"))


@converts("Clip")
def _clip(node: Node) -> Expr:
    result = node[0]
    for position, name, limit in ((1, "min", op.maximum), (2, "max", op.minimum)):
        bound = node.optional(position)
        if (number := node.attribute(name)) is not None:
            bound = node.scalar(number)
        if bound is not None:
            result = limit(bound, result)  # With the bound first, its test for NaN folds away.
    return result


@converts("LeakyRelu")
def _leaky_relu(node: Node) -> Expr:
    return op.nn.leaky_relu(node[0], node.attribute("alpha", 0.01))


@converts("HardSigmoid", "HardSwish")
def _hard_sigmoid(node: Node) -> Expr:
    is_swish = node.op_type == "HardSwish"
    alpha, beta = node.attribute("alpha", 1 / 6 if is_swish else 0.2), node.attribute("beta", 0.5)
    gate = op.clip(node[0] * node.scalar(alpha) + node.scalar(beta), 0, 1)
    return node[0] * gate if is_swish else gate


@converts("Gelu")
def _gelu(node: Node) -> Expr:
    x, number = node[0], node.scalar
    match node.attribute("approximate", "none"):
        case "none":
            gate = op.erf(x * number(math.sqrt(0.5)))
        case "tanh":
            gate = op.tanh((x + x * x * x * number(0.044715)) * number(math.sqrt(2 / math.pi)))
        case other:
            raise UnsupportedError(f"approximate={other!r} is not supported")
    return x * number(0.5) * (gate + number(1))


@converts("Dropout")
def _dropout(node: Node) -> list[Expr]:
    for training_only in ("ratio", "seed"):
        node.attribute(training_only)
    if np.any(node.known(2, "training_mode")):
        raise UnsupportedError("training mode is not supported")
    mask = Constant(np.ones((), "bool" if node.opset >= 10 else node.dtype()))
    return [node[0], broadcast(mask, node.shape())]


@converts(*_REDUCTIONS)
def _reduce(node: Node) -> Expr:
    axes, keepdims = node.numbers(1, "axes"), node.attribute("keepdims", 1)
    if node.attribute("noop_with_empty_axes", 0) and not axes:
        return node[0]
    data = node[0]
    if node.op_type in ("ReduceMax", "ReduceMin") and 0 in node.shape():
        # ONNX gives the extreme of no elements a value: the one that any element would beat.
        nothing = -math.inf if node.op_type == "ReduceMax" else math.inf
        reduced = normalize_axes(axes, node.rank()) or range(node.rank())
        shape = [1 if axis in reduced else extent for axis, extent in enumerate(node.shape())]
        data = broadcast(node.scalar(nothing > 0 if node.dtype() == "bool" else nothing), shape)
    if node.op_type == "ReduceMean" and node.dtype() not in (
        *FLOATS,
        "uint64",
    ):  # Lest the sum wrap.
        return op.mean(data.astype("int64"), axes or None, keepdims).astype(node.dtype())
    return _REDUCTIONS[node.op_type](data, axes or None, keepdims)


@converts("ArgMax", "ArgMin")
def _position(node: Node) -> Expr:
    find = op.argmax if node.op_type == "ArgMax" else op.argmin
    axis, keepdims = node.attribute("axis", 0), node.attribute("keepdims", 1)
    last = node.attribute("select_last_index", 0)
    return find(node[0], axis, keepdims, select_last_index=last).astype("int64")
