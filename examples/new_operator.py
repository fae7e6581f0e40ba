"""An operator from outside the package: its declaration, its lowering and its test recipe."""

import numpy as np

import relay_lite as relay
from relay_lite import extend
from relay_lite.errors import TypeCheckError
from relay_lite.testing import check_grad
from relay_lite.transform import gradient

DTYPES = "float32", "float64"


@extend.defop("soft_shrink", extend.Fusion.ELEMENTWISE)
class SoftShrink(extend.Operator):
    """Moves each element toward 0 by `threshold`, and no further than 0."""

    threshold: float = 0.5

    def infer(self, x):
        if x.dtype not in DTYPES or self.threshold < 0:
            raise TypeCheckError(f"cannot shrink {x} by {self.threshold}")
        return x

    def reference(self, x):
        return np.where(np.abs(x) <= self.threshold, 0, x - np.sign(x) * self.threshold)

    def gradient(self, y, dy, x):
        return [relay.where(relay.abs(x) > self.threshold, dy, relay.zeros_like(dy))]


soft_shrink = extend.builder(SoftShrink)


@extend.compose.register(SoftShrink)
def lower(op, k, result, x):
    def element(index):
        value = x[index]
        moved = extend.select(value < 0, value + op.threshold, value - op.threshold)
        return extend.select(abs(value) <= op.threshold, 0, moved)

    return extend.Tensor(k, x.shape, x.dtype, element)


@extend.recipe("soft_shrink", sensitivity=1)
def draw(declaration, graph):
    graph.add(declaration(graph.pick([0.5, 0, 0.1, 3])), graph.operand(DTYPES))


def main() -> None:
    x, data = relay.var("x", shape=(4,), dtype="float64"), np.array([-2, -0.1, 0.2, 1.25])
    function = relay.Function([x], soft_shrink(x * 2, threshold=0.25) + 1)

    text = relay.IRModule.from_expr(function).astext()
    print(text)
    for kind in ("debug", "graph", "vm"):
        result = relay.create_executor(kind, relay.parse(text)).evaluate()(data)
        print(f"{kind:8} {result.numpy()}")
    print(f"kernels  {relay.compile(function).kernel_count}")

    _, (slopes,) = relay.compile(gradient(function))(data)
    check_grad(function, [data])
    print(f"gradient {slopes.numpy()}, as finite differences give")

    cases = list(extend.generated_calls("soft_shrink", 3))
    for case in cases:
        relay.testing.assert_agree(case.mod, *case.args, opt_levels=2, targets=["llvm"])
    print(f"The executors agree on {len(cases)} generated calls.")


if __name__ == "__main__":
    main()
