"""Exports a small convolutional network for `classify.c`, with images and the JIT's scores.

python examples/c/export.py FOLDER [TARGET]
"""

import sys
from pathlib import Path

import numpy as np

import relay_lite as relay
from relay_lite import nn


def network() -> relay.Function:
    """For any number of images. Its weights are random."""
    rng = np.random.default_rng(0)

    def weight(*shape: int) -> relay.Constant:
        return relay.const(rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:])), "float32")

    x = images = relay.var("images", shape=("batch", 3, 32, 32))
    for channels, filters in (3, 16), (16, 32):
        x = nn.relu(nn.conv2d(x, weight(filters, channels, 3, 3), padding=1))
        x = nn.max_pool2d(x, 2, 2)
    scores = nn.softmax(nn.dense(nn.batch_flatten(x), weight(10, 32 * 8 * 8)))
    return relay.Function([images], scores).with_attr("output_names", ["scores"])


def main(folder: str, target: str = "llvm") -> None:
    Path(folder).mkdir(exist_ok=True)
    relay.compile(network(), target=target).export_c(Path(folder, "convnet.o"))
    images = np.random.default_rng(1).standard_normal((3, 3, 32, 32), np.float32)
    images.tofile(Path(folder, "images.bin"))
    np.savetxt(Path(folder, "expected.txt"), relay.compile(network())(images), "%.9g")


if __name__ == "__main__":
    main(*sys.argv[1:])
