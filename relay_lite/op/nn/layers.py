"""Builders of products, activations, norms and losses."""

from typing import Any

from relay_lite.ir.builders import TupleWrapper
from relay_lite.ir.expr import Call, Expr, TupleGetItem
from relay_lite.op._checked import builder
from relay_lite.ops import contraction, elementwise, losses, movement, normalization

__all__ = [
    "batch_flatten",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "cross_entropy",
    "cross_entropy_with_logits",
    "dense",
    "dropout",
    "dropout_raw",
    "group_norm",
    "instance_norm",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "lrn",
    "matmul",
    "nll_loss",
    "prelu",
    "relu",
    "softmax",
]


@builder
def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: str = "") -> Call:
    """`data @ weight.T`. Given `units`, the weight needs no type."""
    return contraction.Dense(units, out_dtype)(data, weight)


@builder
def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Call:
    """`tensor_a @ tensor_b`, where the second is a matrix."""
    if transpose_b and not transpose_a:
        return dense(tensor_a, tensor_b, units, out_dtype)
    return contraction.Matmul(units, out_dtype, transpose_a, transpose_b)(tensor_a, tensor_b)


@builder
def batch_matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Call:
    """A matrix product for each position on the first axis. By default `b` is transposed."""
    return contraction.BatchMatmul(out_dtype, transpose_a, transpose_b)(tensor_a, tensor_b)


@builder
def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Call:
    return elementwise.BiasAdd(axis)(data, bias)


@builder
def relu(data: Expr) -> Call:
    return elementwise.Relu()(data)


@builder
def leaky_relu(data: Expr, alpha: float = 0.01) -> Call:
    return elementwise.LeakyRelu(alpha)(data)


@builder
def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Call:
    """A leaky relu, with a vector of slopes along `axis`."""
    return normalization.PRelu(axis)(data, alpha)


@builder
def softmax(data: Expr, axis: int = -1) -> Call:
    return normalization.Softmax(axis)(data)


@builder
def log_softmax(data: Expr, axis: int = -1) -> Call:
    return normalization.LogSoftmax(axis)(data)


@builder
def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """The normalised data, then the mean and the variance unchanged."""
    declared = normalization.BatchNorm(axis, epsilon, center, scale)
    return TupleWrapper(declared(data, gamma, beta, moving_mean, moving_var), 3)


@builder
def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    return normalization.LayerNorm(axis, epsilon, center, scale)(data, gamma, beta)


@builder
def instance_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Normalises over all axes but the first and `axis`."""
    return normalization.InstanceNorm(axis, epsilon, center, scale)(data, gamma, beta)


@builder
def group_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Normalises over each group of the channels along `axis`, and all later axes."""
    return normalization.GroupNorm(axis, epsilon, center, scale, num_groups)(data, gamma, beta)


@builder
def lrn(
    data: Expr,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Call:
    """`data / (bias + alpha * sum(data * data) / size) ** beta`, over windows along `axis`."""
    return normalization.LocalResponseNorm(size, axis, bias, alpha, beta)(data)


@builder
def l2_normalize(data: Expr, eps: float, axis: Any = None) -> Call:
    """`data / sqrt(max(sum(data * data, axis), eps))`."""
    return normalization.L2Normalize(eps, axis)(data)


@builder
def dropout_raw(data: Expr, rate: float = 0.5) -> Call:
    """The data and a mask of ones, as at inference time."""
    return normalization.Dropout(rate)(data)


@builder
def dropout(data: Expr, rate: float = 0.5) -> TupleGetItem:
    """The identity, as at inference time."""
    return TupleGetItem(dropout_raw(data, rate), 0)


@builder
def batch_flatten(data: Expr) -> Call:
    """Merges all axes but the first."""
    return movement.BatchFlatten()(data)


@builder
def cross_entropy(predictions: Expr, targets: Expr) -> Call:
    """`-sum(log(predictions) * targets) / batch`."""
    return losses.CrossEntropy()(predictions, targets)


@builder
def cross_entropy_with_logits(predictions: Expr, targets: Expr) -> Call:
    """`-sum(predictions * targets) / batch`. It applies no softmax."""
    return losses.CrossEntropyWithLogits()(predictions, targets)


@builder
def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """Minus each target class's weighted prediction. `reduction` is `mean`, `sum` or `none`."""
    return losses.NllLoss(reduction, ignore_index)(predictions, targets, weights)
