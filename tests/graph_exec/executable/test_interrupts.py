"""Ctrl-C stops a long run between its kernels, and a run that goes on is none the worse."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.errors import OutOfRangeError

SIZE, KERNELS = 2**15, 128
X = np.random.default_rng(0).permutation(SIZE).astype("int32")


@pytest.fixture(
    scope="module",
    params=[(SIZE, None), ("n", "compiled"), ("n", "bytecode")],
    ids=str,
)
def run(request):
    """A straight run of slow kernels, and then one that fails if its index is out of range."""
    size, mode = request.param
    y = x = relay.var("x", shape=(size,), dtype="int32")
    for _ in range(KERNELS):
        y = relay.argsort(y)
    i = relay.var("i", shape=(1,), dtype="int32")
    exe = relay.compile(relay.Function([x, i], relay.take(y, i, mode="fast")), exec_mode=mode)
    # An even number of inversions gives the permutation back.
    assert exe(X, [7]).item() == X[7]
    return lambda index: exe(X, np.int32([index])).item()


def test_ctrl_c_stops_a_run_between_its_kernels(run):
    """Signals that wait for the end of a run are handled as one, and so would not stop this."""

    def first_press(*_):
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    before = signal.signal(signal.SIGVTALRM, first_press)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            run(0)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("is_main", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_run_that_has_paused_for_signals_names_the_kernel_that_fails(run, is_main):
    with ThreadPoolExecutor(1) as other, pytest.raises(OutOfRangeError, match="take: "):
        run(SIZE) if is_main else other.submit(run, SIZE).result()
