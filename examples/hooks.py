"""Activation patching: hooks capture an activation in one run, and put it into another."""

import math
from typing import Any

import numpy as np

from relay_lite import script as R

TOKENS, WIDTH, HEADS = 16, 64, 4
Tokens = R.Tensor((TOKENS, WIDTH), "float32")


class Linear(R.Module):
    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        self.weight = rng.standard_normal((outputs, inputs), "float32") / math.sqrt(inputs)
        self.bias = rng.standard_normal(outputs, "float32") / 10

    def forward(self, x: Any) -> Any:
        return x @ self.weight.T + self.bias


class LayerNorm(R.Module):
    def __init__(self) -> None:
        self.scale, self.shift = np.ones(WIDTH, "float32"), np.zeros(WIDTH, "float32")

    def forward(self, x: Any) -> Any:
        return R.nn.layer_norm(x, self.scale, self.shift)


class Attention(R.Module):
    def __init__(self, rng: np.random.Generator) -> None:
        self.query, self.key, self.value, self.output = (Linear(rng, WIDTH, WIDTH) for _ in "qkvo")

    def forward(self, x: Any) -> Any:
        def heads(layer: Linear) -> Any:
            return layer(x).reshape(len(x), HEADS, -1).transpose(1, 0, 2)

        q, k, v = heads(self.query), heads(self.key), heads(self.value)
        weights = R.nn.softmax(q @ k.mT / math.sqrt(q.shape[-1]))
        return self.output((weights @ v).transpose(1, 0, 2).reshape(x.shape))


class MLP(R.Module):
    def __init__(self, rng: np.random.Generator) -> None:
        self.up, self.down = Linear(rng, WIDTH, 4 * WIDTH), Linear(rng, 4 * WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        return self.down(R.nn.relu(self.up(x)))


class Block(R.Module):
    def __init__(self, rng: np.random.Generator) -> None:
        self.norms, self.attention, self.mlp = [LayerNorm(), LayerNorm()], Attention(rng), MLP(rng)

    def forward(self, x: Tokens) -> Tokens:
        x = x + self.attention(self.norms[0](x))
        return x + self.mlp(self.norms[1](x))


def main() -> None:
    rng = np.random.default_rng(0)
    block = Block(rng)
    clean, corrupted = rng.standard_normal((2, TOKENS, WIDTH), "float32")
    plain, captured = R.script(block), []

    @R.pyfunc  # This hook runs as Python, between two kernels.
    def capture(module: MLP, input: Any, output: Any) -> None:
        captured.append(output)

    with block.mlp.register_forward_hook(capture):
        R.script(block)(clean)
    print(f"Captured the MLP's output, of shape {captured[0].shape}.")

    first_token = np.arange(TOKENS)[:, None] == 0

    def patch(module: MLP, input: tuple[Tokens], output: Tokens) -> Tokens:  # This one is compiled.
        return R.where(first_token, captured[0], output)

    with block.mlp.register_forward_hook(patch):
        patched, eager = R.script(block), block(corrupted)
    change = np.abs(patched(corrupted) - plain(corrupted)).max(axis=1)
    assert np.allclose(patched(corrupted), eager, atol=1e-5) and change[1:].max() < 1e-5
    print(f"Patching the MLP's output moves the result by {change[0]:.2f}, in token 0 alone.")
    print(f"Kernels: {plain.kernel_count} without the patch, and {patched.kernel_count} with it.")


if __name__ == "__main__":
    main()
