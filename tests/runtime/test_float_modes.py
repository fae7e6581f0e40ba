"""Results do not depend on how the calling thread rounds, or on whether it flushes subnormals."""

import contextlib
import ctypes
import platform

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.graph_exec.backends.cpu import pool
from tests.graph_exec.export.test_export import ARM, needs, on_arm, output_of
from tests.helpers import parse, random

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="edits Linux's fenv_t")

# The word of a `fenv_t` that is MXCSR or FPCR, and the bits of each mode in it.
WORD, MODES = {
    "x86_64": (7, {"flush results": 0x8000, "flush operands": 0x40, "up": 0x4000, "down": 0x2000}),
    "aarch64": (0, {"flush": 1 << 24, "up": 1 << 22, "down": 1 << 23}),
}.get(platform.machine(), (0, {}))


@pytest.fixture(params=MODES)
def in_other_mode(request):
    """Gives a context manager, which also checks that the mode is still set at its end."""
    libm, bits = ctypes.CDLL(None), MODES[request.param]

    def environment():
        libm.fegetenv(words := (ctypes.c_uint32 * 16)())
        return words

    @contextlib.contextmanager
    def changed():
        usual, other = environment(), environment()
        other[WORD] |= bits
        libm.fesetenv(other)
        try:
            yield
            assert environment()[WORD] & bits == bits
        finally:
            libm.fesetenv(usual)

    return changed


def bits_of(result):
    return np.asarray(result).tobytes()


SMALL = np.concatenate([random(2**16) * np.float32(1e-38), random(2**16)])
X = relay.var("x", shape=SMALL.shape)


def test_kernels_ignore_the_mode_of_the_caller_and_of_the_thread_that_made_the_pool(
    in_other_mode, monkeypatch
):
    exe, expected = relay.compile(X / relay.const(3.0)), bits_of(SMALL / np.float32(3))
    relay.set_num_threads(3)
    monkeypatch.setattr(pool, "_current", None)
    with in_other_mode():
        results = [exe(SMALL) for _ in range(10)]
    results += [exe(SMALL) for _ in range(10)]
    assert set(map(bits_of, results)) == {expected}


ON_SCALARS = """def @main(%s: float32, %n: int32) -> float32 {
  if (%n > 0) { @main(%s * 0.9f + 1e-42f, %n - 1) } else { %s } }"""
WITH_CONSTANTS = """def @main(%x: Tensor[(4), float32]) {
  (clip(%x * 0.3f, a_min=1e-41, a_max=0.7) + 1e-38f / 7f, exp(%x)) }"""


@pytest.mark.parametrize("exec_mode", ["interpreted", "bytecode", "compiled"])
def test_scalars_ignore_the_mode(exec_mode, in_other_mode):
    expected = np.float32(1e-40)
    for _ in range(9):
        expected = expected * np.float32(0.9) + np.float32(1e-42)
    mod = parse(ON_SCALARS)
    is_compiled = exec_mode != "interpreted"
    run = (
        relay.compile(mod, exec_mode=exec_mode) if is_compiled else relay.evaluate(mod["main"], mod)
    )
    with in_other_mode():
        result = run(1e-40, 9)
    assert bits_of(result) == bits_of(expected)


def test_a_program_that_is_read_and_compiled_in_another_mode_is_the_same(
    kind, in_other_mode, monkeypatch
):
    def results():
        mod = parse(parse(WITH_CONSTANTS).astext())
        given = relay.nd.empty((4,), "float32").copyfrom(values)
        parts = relay.create_executor(kind, mod).evaluate()(given)
        return list(map(bits_of, [*parts, relay.const(1e-40).data, relay.const(0.7).data]))

    values = np.array([0, 1e-40, 0.1, -95])
    with in_other_mode():
        found = results()
    assert found == results()


@needs("cc")
@pytest.mark.parametrize(
    ("target", "compiler", "emulator"),
    [
        ("llvm", "cc", []),
        pytest.param(ARM, "aarch64-linux-gnu-gcc", ["qemu-aarch64"], marks=on_arm),
    ],
)
def test_exported_code_ignores_the_mode_and_restores_it(target, compiler, emulator, tmp_path):
    text = """def @main(%x: Tensor[(131072), float32], %s: float32) {
      (%x / 3f, if (%s > 0f) { %s / 3f } else { %s }) }"""
    relay.compile(parse(text), target=target).export_c(tmp_path / "net.o")
    (tmp_path / "main.c").write_text("""
#include <fenv.h>
#include <stdio.h>
#include "net.h"
static float x[131072], y[131072], s = 1e-38f, t;
int main(void) {
  volatile float tiny = 1e-38f, three = 3;
  fesetround(FE_UPWARD);
  net_model *model = net_new(3);
  if (!fread(x, sizeof x, 1, stdin) || net_run(model, x, &s, y, &t)) return 1;
  fwrite(y, sizeof y, 1, stdout), fwrite(&t, sizeof t, 1, stdout);
  return fegetround() != FE_UPWARD || tiny / three != 0;
}""")
    sources = tmp_path / "main.c", tmp_path / "net.o"
    # Linking with -ffast-math makes a program flush subnormals from its start.
    output_of(compiler, "-static", "-ffast-math", *sources, "-lm", "-o", tmp_path / "main")
    found = output_of(*emulator, tmp_path / "main", given=SMALL.tobytes())
    assert found == bits_of(np.append(SMALL, np.float32(1e-38)) / np.float32(3))
