"""CUDA beside PyTorch, in true float32: `python -m benchmarks.gpu`, on an idle GPU.

The weights are seeded, so nothing is downloaded. `python -m benchmarks.gpu opencl` runs the same
comparison with OpenCL against PyTorch on the CPU.
"""

import functools
import sys

import numpy as np
import torch
from torch.nn import functional

import relay_lite as relay
from benchmarks.timing import interleaved, ratio, summary
from relay_lite import nn
from relay_lite.ir.analysis import nodes
from relay_lite.runtime.devices import descriptions
from relay_lite.testing.compare import relative_error

TOLERANCE = 1e-4

IN_TORCH = {
    "add": lambda a, x, y: x + y,
    "subtract": lambda a, x, y: x - y,
    "exp": lambda a, x: x.exp(),
    "log": lambda a, x: x.log(),
    "sqrt": lambda a, x: x.sqrt(),
    "nn.relu": lambda a, x: x.relu(),
    "nn.dense": lambda a, x, w: functional.linear(x, w),
    "nn.bias_add": lambda a, x, b: x + b,
    "nn.softmax": lambda a, x: x.softmax(a.axis),
    "nn.layer_norm": lambda a, x, g, b: functional.layer_norm(x, g.shape, g, b, a.epsilon),
    "nn.batch_flatten": lambda a, x: x.flatten(1),
    "nn.batch_norm": lambda a, x, g, b, mean, var: [
        functional.batch_norm(x, mean, var, g if a.scale else None, b, eps=a.epsilon)
    ],
    "nn.conv2d": lambda a, x, w: functional.conv2d(x, w, None, a.strides, a.padding[:2]),
    "nn.max_pool2d": lambda a, x: functional.max_pool2d(x, a.pool_size, a.strides, a.padding[:2]),
    "nn.global_avg_pool2d": lambda a, x: x.mean((2, 3), keepdim=True),
}


def in_torch(function, tensors):
    """Eager PyTorch, one call for each operator. `tensors` has a value for each parameter."""
    order = [n for n in nodes(function.body) if isinstance(n, relay.Call | relay.TupleGetItem)]

    @torch.inference_mode()
    def run():
        values = {param: tensors[param.name_hint] for param in function.params}
        for node in order:
            if isinstance(node, relay.TupleGetItem):
                values[node] = values[node.tuple_value][node.index]
            else:
                values[node] = IN_TORCH[node.op.name](node.attrs, *map(values.get, node.args))
        return values[function.body]

    return run


def workloads(side):
    """Each is a name, a module and its weights."""
    x, y = (relay.var(name, shape=(side, side)) for name in "xy")
    vector = relay.var("vector", shape=(side,))
    layers = {
        "Fused chain": relay.exp(relay.sqrt(x + y) - relay.log(x + y)),
        "Softmax": nn.softmax(x),
        "Layer norm": nn.layer_norm(x, vector, vector),
        "Matrix product": nn.dense(x, y),
    }
    for name, body in layers.items():
        yield f"{name}, {side} x {side}", relay.IRModule.from_expr(body), {}
    for batch in (1, 32)[: 1 + (side > 1024)]:
        yield f"ResNet-50, batch {batch}", *relay.testing.resnet.get_workload(batch, num_layers=50)


def main(target="cuda"):
    device, rng = relay.device(target), np.random.default_rng(0)
    device.sync()
    peer = torch.device("cuda" if target == "cuda" else "cpu")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{descriptions(device.device_type)[0]}; PyTorch {torch.__version__} on {peer}\n")
    print("| Workload | relay_lite, ms | PyTorch, ms | Ratio |\n|---|---|---|---|")
    for name, mod, weights in workloads(4096 if target == "cuda" else 512):
        function = relay.transform.InferType()(mod)["main"]
        inputs = {
            p.name_hint: rng.random(p.checked_type.concrete_shape, np.float32) + 0.5
            for p in function.params
            if p.name_hint not in weights
        }
        exe = relay.compile(mod, weights, target)
        ours = functools.partial(exe, **{k: relay.nd.array(x, device) for k, x in inputs.items()})
        tensors = {k: torch.tensor(np.array(x), device=peer) for k, x in (inputs | weights).items()}
        theirs = in_torch(function, tensors)
        if (error := relative_error(ours(), theirs().cpu())) > TOLERANCE:
            raise SystemExit(f"{name} is off by {error:.1e} of the largest output")
        wait = torch.get_device_module(peer).synchronize
        times = interleaved(finished(ours, device.sync), finished(theirs, wait))
        print(f"| {name} | {' | '.join(summary(t, 3) for t in times)} | {ratio(*times):.2f} |")


def finished(start, wait):
    return lambda: (start(), wait())


if __name__ == "__main__":
    main(*sys.argv[1:2])
