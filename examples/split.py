"""One network on two devices: `python examples/split.py [opencl or cuda]`."""

import collections
import json
import sys

import numpy as np

import relay_lite as relay
from relay_lite.testing.compare import relative_error


class Annotate(relay.ExprMutator):
    """Annotates each call of some operators with a device."""

    def __init__(self, device: relay.Device, *names: str) -> None:
        super().__init__()
        self.device, self.ops = device, [relay.op.get(name) for name in names]

    def visit_call(self, call: relay.Call) -> relay.Expr:
        rebuilt = super().visit_call(call)
        return relay.annotation.on_device(rebuilt, self.device) if call.op in self.ops else rebuilt


def main(name: str = "opencl") -> None:
    accelerator, targets = relay.device(name), {"cpu": "llvm", name: name}
    mod, params = relay.testing.resnet.get_workload(num_layers=18, image_shape=(3, 64, 64))
    image = np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)
    expected = relay.create_executor("debug", mod, params=params).evaluate()(image)

    # An annotation also places all that feeds its call, unless there is a fallback device.
    ways = {
        "all before the last pool": (Annotate(accelerator, "nn.global_avg_pool2d"), None),
        "the first pool alone": (Annotate(accelerator, "nn.max_pool2d"), relay.cpu()),
    }
    for title, (annotate, fallback) in ways.items():
        with relay.PassContext(fallback_device=fallback):
            lib = relay.build(annotate.visit(mod["main"]), targets, params=params)
        module = relay.GraphModule(lib["default"](relay.cpu(), accelerator))
        module.run(data=image)
        error = relative_error(module.get_output(0), expected)

        graph, counts = json.loads(lib.graph_json), collections.Counter[str]()
        for node, code in zip(graph["nodes"], graph["attrs"]["device_index"][1], strict=True):
            if (function := node.get("attrs", {}).get("func_name", "__nop")) != "__nop":
                kind = "copies to" if function == "__copy" else "kernels on"
                counts[f"{kind} {relay.device(code)}"] += 1
        print(f"ResNet-18 with {title} on {accelerator}")
        print(*(f"  {what:22}{count:3}" for what, count in sorted(counts.items())), sep="\n")
        if not error <= 1e-4:
            raise SystemExit(f"It DISAGREES with the interpreter, by {error:.1e}.")
        print(f"  agrees with the interpreter to {error:.1e} of the largest output")


if __name__ == "__main__":
    main(*sys.argv[1:2])
