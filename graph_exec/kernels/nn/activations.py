"""Activations. float16 is computed in float32."""

import math

from relay_lite.graph_exec.kernels.elementwise import attribute_value, mapped_over
from relay_lite.graph_exec.kernels.registry import compose, schedule
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.rows import Fold
from relay_lite.graph_exec.kernels.tools.statistics import elements_of, softmax_of_row
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Tensor
from relay_lite.graph_exec.loops.functions import exp, log1p
from relay_lite.graph_exec.loops.values import select
from relay_lite.ir.types import TensorType
from relay_lite.ops.nn.activations import LeakyRelu, LogSoftmax, Relu, Softmax


@compose.register
def _relu(op: Relu, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    return mapped_over(result, lambda value: select(value < 0, 0, value), x)


@compose.register
def _leaky_relu(op: LeakyRelu, k: KernelBuilder, result: TensorType, x: Tensor) -> Tensor:
    alpha = attribute_value(op.alpha, x.dtype)
    return mapped_over(result, lambda value: select(value > 0, value, value * alpha), x)


@schedule.register
def _softmax(op: Softmax, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    for row in k.rows(x.shape, op.axis):
        softmax_of_row(row, out, x)


@schedule.register
def _log_softmax(op: LogSoftmax, k: KernelBuilder, out: Sink, x: Tensor) -> None:
    for row in k.rows(x.shape, op.axis):
        element = elements_of(row, x)
        peak = row.reduce(Fold.GREATEST, -math.inf, element)
        # Beside the peak's own 1, a small sum of the others would round away.
        peaks = row.sum(lambda i: element(i).eq(peak).converted(peak.dtype))
        others = row.sum(lambda i: select((gap := element(i) - peak).eq(0), 0, exp(gap)))
        log_total = log1p(others + (peaks - 1))
        for index in row:
            out[index] = element(index) - peak - log_total
