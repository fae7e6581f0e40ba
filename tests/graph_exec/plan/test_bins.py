"""Sharing memory among buffers whose sizes depend on the run."""

import itertools
import random

from relay_lite.graph_exec.plan.arena import plan_bins
from relay_lite.ir import dims

N, M = dims.as_shape(["n", "m"])


def test_each_buffer_has_a_bin_to_itself_that_is_large_enough_in_every_run():
    rng, sizes = random.Random(0), [N, 3 * M, N * M, (N + 1) // 2 * 8, N + 500, 2 * N, M * M]
    starts = [rng.randrange(40) for _ in range(80)]
    buffers = [(rng.choice(sizes), first, first + rng.randrange(5)) for first in starts]
    chosen, bins = plan_bins(buffers)
    placed = list(zip(chosen, buffers, strict=True))
    for (one, a), (other, b) in itertools.combinations(placed, 2):
        assert one != other or a[2] < b[1] or b[2] < a[1]
    for n, m in itertools.product((0, 1, 127, 9000), repeat=2):
        for number, (nbytes, _, _) in placed:
            assert dims.evaluate(bins[number] - nbytes, {"n": n, "m": m}) >= 0


def test_a_chain_of_strided_layers_needs_two_bins_though_their_sizes_cannot_be_compared():
    maps = [((N - 1) // 2**k + 1) * ((M - 1) // 2**k + 1) * 2**k for k in range(1, 30)]
    _, bins = plan_bins([(nbytes, step, step + 1) for step, nbytes in enumerate(maps)])
    assert len(bins) == 2


def test_a_bin_of_many_sizes_has_a_shallow_formula():
    sizes = dims.as_shape(f"n{k}" for k in range(100))
    _, (shared,) = plan_bins([(nbytes, step, step) for step, nbytes in enumerate(sizes)])
    assert shared.nesting == 7
