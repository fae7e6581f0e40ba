"""Matrix multiplications, each of which is brought into the form of a batch of them."""

from relay_lite.graph_exec.kernels.registry import schedule
from relay_lite.graph_exec.kernels.tools.builder import KernelBuilder
from relay_lite.graph_exec.kernels.tools.matmul import oriented
from relay_lite.graph_exec.kernels.tools.tensors import Sink, Tensor
from relay_lite.ir.dims import product
from relay_lite.ops.nn.matmuls import BatchMatmul, Linear


@schedule.register
def _matmul(op: Linear, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    a, b = oriented(a, op.transpose_a), oriented(b, op.transpose_b)
    m, (depth, n) = product(a.shape[:-1]), b.shape
    k.matmul(out.reshaped(1, m, n), a.reshaped(1, m, depth), b.reshaped(1, depth, n))


@schedule.register
def _batch_matmul(op: BatchMatmul, k: KernelBuilder, out: Sink, a: Tensor, b: Tensor) -> None:
    k.matmul(out, oriented(a, op.transpose_a), oriented(b, op.transpose_b))
