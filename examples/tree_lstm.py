"""A child-sum Tree-LSTM (Tai, Socher and Manning, 2015) over the prelude's `Tree`.

It is compiled once. Each call then takes a tree of any shape, and runs it all as native code.
"""

import time
from typing import Any

import numpy as np

import relay_lite as relay

INPUT, HIDDEN = 300, 150

MODEL = """
def @main(
  %tree: Tree[Tensor[(1, 300), float32]],
  %input: Tensor[(600, 300), float32],
  %bias: Tensor[(600), float32],
  %hidden: Tensor[(450, 150), float32],
  %forget: Tensor[(150, 150), float32]
) {
  // From the three gates, and what is kept of the children's memories: the state (h, c).
  let %cell = fn (%gates, %kept) {
    let %parts = split(%gates, indices_or_sections=3, axis=1);
    let %c = sigmoid(%parts.0) * tanh(%parts.2) + %kept;
    (sigmoid(%parts.1) * tanh(%c), %c)
  };
  let %encode = fn (%node: Tree[Tensor[(1, 300), float32]])
      -> (Tensor[(1, 150), float32], Tensor[(1, 150), float32]) {
    match (%node) {
      Rose(%x, %children) => {
        let %states = @map(%encode, %children);
        let %own = split(nn.dense(%x, %input) + %bias, indices_or_sections=[450], axis=1);
        let %add_child = fn (%sums, %child) {
          let %gate = sigmoid(%own.1 + nn.dense(%child.0, %forget));
          (%sums.0 + %child.0, %sums.1 + %gate * %child.1)
        };
        let %zero = zeros(shape=[1, 150], dtype="float32");
        match (%states) {
          Nil => %cell(%own.0, %zero),
          _ => {
            let %sums = @foldl(%add_child, (%zero, %zero), %states);
            %cell(%own.0 + nn.dense(%sums.0, %hidden), %sums.1)
          },
        }
      },
    }
  };
  %encode(%tree).0
}
"""

PRELUDE = relay.Prelude()


def random_weights() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    shapes = {
        "input": (4 * HIDDEN, INPUT),
        "bias": (4 * HIDDEN,),
        "hidden": (3 * HIDDEN, HIDDEN),
        "forget": (HIDDEN, HIDDEN),
    }
    return {name: rng.uniform(-0.1, 0.1, shape).astype("float32") for name, shape in shapes.items()}


def random_tree(rng: np.random.Generator, nodes: int) -> Any:
    """A word vector and a list of such trees. Each node hangs from a random earlier one."""
    trees: list[Any] = []
    for _ in range(nodes):
        tree = rng.standard_normal((1, INPUT), np.float32), []
        if trees:
            trees[rng.integers(len(trees))][1].append(tree)
        trees.append(tree)
    return trees[0]


def as_value(tree: Any) -> relay.ConstructorValue:
    children = PRELUDE.to_list_value([as_value(child) for child in tree[1]])
    return relay.ConstructorValue(PRELUDE.Rose.tag, [tree[0], children])


def module() -> relay.IRModule:
    return relay.parse(MODEL, "tree_lstm.rly", PRELUDE.mod.clone())


def compile_model(weights: dict[str, Any]) -> Any:
    return relay.compile(module(), params=weights)


def main() -> None:
    weights, rng = random_weights(), np.random.default_rng(1)
    encode = compile_model(weights)
    interpret = relay.create_executor(mod=module(), params=weights).evaluate()
    for nodes in (1, 10, 100, 1000):
        tree = as_value(random_tree(rng, nodes))
        start = time.perf_counter()
        state = encode(tree).numpy()
        milliseconds = 1e3 * (time.perf_counter() - start)
        error = np.abs(state - interpret(tree).numpy()).max()
        print(f"{nodes:>5} nodes: {milliseconds:6.2f} ms, within {error:.0e} of the interpreter")


if __name__ == "__main__":
    main()
