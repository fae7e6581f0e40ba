"""The cache of compiled code on disk."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import platformdirs
import pytest

import relay_lite as relay
from relay_lite import _start, nn
from relay_lite.graph_exec.backends import cache
from relay_lite.graph_exec.backends.cpu import code, jit
from relay_lite.graph_exec.backends.eviction import TALLY
from relay_lite.graph_exec.kernels import KernelSource
from relay_lite.graph_exec.kernels.registry import compose
from relay_lite.ops.elementwise import Negative, Pointwise
from relay_lite.runtime import paging
from tests.helpers import function_of, python, random

X = random(20, 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    relay.compile(function_of(relay.abs, X))(X)  # So that the thread pool is not among the entries.
    monkeypatch.setenv("RELAY_LITE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("RELAY_LITE_CACHE_MB")
    code._microkernel.cache_clear()
    return tmp_path


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.name != TALLY]


def layer(seed=0, slope=0.5):
    weight = relay.const(random(40, 30, seed=seed))
    return function_of(lambda x: nn.leaky_relu(nn.dense(x, weight), slope), X)


def is_right(function, **options):
    return np.allclose(
        relay.compile(function, **options)(X), relay.evaluate(function)(X), atol=1e-4
    )


def test_a_feature_of_the_machine_is_part_of_the_key(folder):
    negated = function_of(relay.negative, X)
    for count, mattr in enumerate(["+neon", "+dotprod"], 1):
        relay.compile(negated, target=f"llvm -mtriple=aarch64-linux-gnu -mattr={mattr}")
        assert len(entries(folder)) == count


def test_a_warm_compile_neither_lowers_nor_runs_llvm_whatever_the_weights(monkeypatch):
    assert is_right(layer())
    monkeypatch.delattr(KernelSource, "lowered")
    monkeypatch.delattr(jit, "compile_object")
    assert is_right(layer(seed=1))


def test_the_program_the_target_and_the_compiler_are_all_in_the_key(folder, monkeypatch):
    def new_entries(function, **options):
        before = len(entries(folder))
        assert is_right(function, **options)
        return len(entries(folder)) - before

    assert new_entries(layer()) == 2  # The kernel, and its microkernel.
    assert new_entries(layer(slope=0.25)) == 1
    assert new_entries(layer(), target="llvm -fast-convolution=off")
    monkeypatch.setattr(cache, "release_digest", lambda: "another")
    assert new_entries(layer())


def test_another_process_finds_dynamic_kernels_and_their_errors(folder):
    script = """
import relay_lite as relay
x, i = relay.var("x", shape=("n", 3)), relay.var("i", shape=("m",), dtype="int64")
run = relay.compile(relay.Function([x, i], relay.take(x, i, 0, mode="fast")))
print(run([[1, 2, 3]], [0]).numpy().tolist())
try:
    run([[1, 2, 3]] * 2, [2])
except IndexError as problem:
    print(problem)"""
    first, written = python(script), {path: path.stat().st_ino for path in entries(folder)}
    assert "[[1.0, 2.0, 3.0]]" in first and "axis of size 2" in first
    assert python(script) == first
    assert {path: path.stat().st_ino for path in entries(folder)} == written


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-99] + b"?" + b[-98:], lambda b: b + b]
)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, damage):
    relay.compile(layer())
    damaged = {path: damage(path.read_bytes()) for path in entries(folder)}
    for path, data in damaged.items():
        path.write_bytes(data)
    code._microkernel.cache_clear()
    assert is_right(layer())
    assert damaged and all(path.read_bytes() != data for path, data in damaged.items())


def test_an_entry_under_another_ones_name_is_not_used(folder):
    relay.compile(layer())
    relay.compile(layer(slope=0.25))
    paths = entries(folder)
    for path, data in zip(paths[1:], [path.read_bytes() for path in paths], strict=False):
        path.write_bytes(data)
    assert is_right(layer()) and is_right(layer(slope=0.25))


def test_writers_of_one_entry_do_not_disturb_each_other(folder, monkeypatch):
    monkeypatch.setenv("RELAY_LITE_CACHE_MB", "3")

    def use(number):
        key = str(number % 300)
        return cache.cached(key, lambda: key * 2000) == key * 2000

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, [n // 4 for n in range(2400)]))


def test_it_keeps_to_its_limit_and_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setenv("RELAY_LITE_CACHE_MB", "1")
    (own := folder / "notes.txt").write_text("x" * 10_000)
    cache.cached("favourite", lambda: bytes(800))
    (favourite,) = set(entries(folder)) - {own}
    os.utime(favourite, (0, 0))
    for number in range(1500):
        assert cache.cached("favourite", pytest.fail) == bytes(800)
        cache.cached(str(number), lambda: bytes(800))
    assert own.exists()
    assert 500_000 < sum(path.stat().st_size for path in entries(folder)) <= 1_010_000


def test_a_large_entry_is_kept_and_mapped_and_only_its_owner_can_read_it(folder, monkeypatch):
    monkeypatch.setenv("RELAY_LITE_CACHE_MB", "12")
    weight = np.arange(1_250_000, dtype="float32").reshape(1000, -1)
    for key in "abc":
        cache.put(key, [weight, weight.T[::-2]])
        whole, view = cache.lookup(key)
        assert (whole == weight).all() and (view == weight.T[::-2]).all()
        assert paging.is_mapped(whole) and np.shares_memory(whole, view)
    assert [cache.lookup(key) is not None for key in "abc"] == [False, True, True]
    cache.put("too large", np.zeros(13 * 10**6, np.uint8))
    cache.put("refers to a block", view)
    assert cache.lookup("too large") is None and (cache.lookup("refers to a block") == view).all()
    assert sum(path.stat().st_size for path in entries(folder)) < 11 * 10**6
    assert {path.stat().st_mode & 0o777 for path in entries(folder)} == {0o600}


def test_using_a_large_file_keeps_it_without_changing_it(folder, monkeypatch):
    """A container would copy a file of its image to change its time."""
    monkeypatch.setenv("RELAY_LITE_CACHE_MB", "1")
    for key in "used", "idle":
        cache.put(key, bytes(400_000))
    for time, key in enumerate(["used", "idle"]):
        os.utime(folder / "compiled-code" / cache._name(key), (time, time))
    assert cache.lookup("used")
    assert (folder / "compiled-code" / cache._name("used")).stat().st_mtime == 0
    cache.put("new", bytes(400_000))
    assert cache.lookup("used") and not cache.lookup("idle")
    cache.put("large", bytes(890_000))
    assert len(entries(folder)) == 1


def test_it_can_be_off_or_unusable(folder, monkeypatch):
    monkeypatch.setenv("RELAY_LITE_CACHE_MB", "0")
    assert is_right(layer()) and not entries(folder)
    monkeypatch.setenv("RELAY_LITE_CACHE_MB", "1 GB")
    with pytest.raises(relay.RelayError, match="RELAY_LITE_CACHE_MB must be a whole number"):
        relay.compile(layer())
    monkeypatch.delenv("RELAY_LITE_CACHE_MB")
    (file := folder / "file").touch()
    monkeypatch.setenv("RELAY_LITE_CACHE_DIR", str(file))
    assert is_right(layer())


def test_a_lowering_from_outside_the_package_is_not_cached(folder):
    function = function_of(relay.negative, X)
    assert is_right(function)
    compose.register(Negative, lambda op, k, result, x: x)
    try:
        assert (relay.compile(function)(X).numpy() == X).all()
    finally:
        compose.register(Negative, compose.dispatch(Pointwise))
    assert is_right(function) and len(entries(folder)) == 1


def test_it_is_left_alone_with_no_home_or_by_source_that_changed_since_it_loaded(
    folder, monkeypatch
):
    def homeless(name):
        raise RuntimeError("could not determine the home directory")

    with monkeypatch.context() as patch:
        patch.delenv("RELAY_LITE_CACHE_DIR")
        patch.setattr(platformdirs, "user_cache_dir", homeless)
        assert is_right(layer())
    monkeypatch.setattr(_start, "IMPORTED_AT", 0)
    monkeypatch.setattr(cache, "release_digest", cache.release_digest.__wrapped__)
    assert is_right(layer()) and not entries(folder)


def test_an_entry_is_no_pickle_and_can_refer_to_no_foreign_function(monkeypatch):
    expected = relay.compile(layer())(X).numpy()
    for name in "load", "loads", "Unpickler":
        monkeypatch.delattr(pickle, name)
    monkeypatch.delattr(jit, "compile_object")
    assert (relay.compile(layer())(X).numpy() == expected).all()
    with pytest.raises(relay.errors.InternalError, match="cannot refer to"):
        cache.cached("foreign", lambda: os.makedirs)


@pytest.mark.parametrize(
    ("level", "mode"), [(1, 0o777), (1, 0o1777), (1, 0o775), (0, 0o777), (0, 0o770)]
)
def test_a_folder_that_others_can_write_is_not_used(folder, caplog, level, mode):
    cache.cached("key", lambda: "planted")
    (entry,) = entries(folder)
    entry.parents[level].chmod(mode)
    planted = entry.read_bytes()
    assert cache.cached("key", lambda: "built") == cache.cached("key", lambda: "built") == "built"
    assert [path.read_bytes() for path in entries(folder)] == [planted]
    assert caplog.text.count(f"not cached, since {entry.parents[level]} is") == 1


def test_an_entry_that_others_can_write_is_replaced(folder):
    cache.cached("key", lambda: "planted")
    entries(folder)[0].chmod(0o666)
    assert cache.cached("key", lambda: "built") == cache.cached("key", pytest.fail) == "built"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
@pytest.mark.parametrize("level", range(3))
def test_what_another_user_owns_is_not_used(folder, level):
    cache.cached("key", lambda: "planted")
    (entry,) = entries(folder)
    os.chown([entry, *entry.parents][level], 1234, -1)
    assert cache.cached("key", lambda: "built") == "built"


def test_a_lax_umask_does_not_turn_it_off(folder, monkeypatch):
    monkeypatch.setenv("RELAY_LITE_CACHE_DIR", str(folder / "new"))
    umask = os.umask(0)
    try:
        assert cache.cached("key", lambda: "built") == cache.cached("key", pytest.fail)
    finally:
        os.umask(umask)
