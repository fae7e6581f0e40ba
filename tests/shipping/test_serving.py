"""One executable, for many threads and processes."""

import copy
import gc
import multiprocessing
import pickle
import runpy
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite._walk import collector_paused
from tests.helpers import parse, random
from tests.shipping.programs import LANGUAGE_ARGS, LANGUAGE_RESULT, language, lists, network

MODES = pytest.mark.parametrize("mode", [None, "compiled", "bytecode"])
IMAGES = [random(1, 16, 9, 9, seed=seed) for seed in range(13)]


@MODES
def test_each_of_eight_threads_gets_its_own_answer_a_thousand_times(mode):
    exe = relay.compile(network(), exec_mode=mode)
    expected, together = [lists(exe(image)) for image in IMAGES], threading.Barrier(8)

    def wrong_answers(thread):
        together.wait()
        picks = ((thread + 3 * call) % len(IMAGES) for call in range(1000))
        return sum(lists(exe(IMAGES[pick])) != expected[pick] for pick in picks)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(wrong_answers, range(8))) == [0] * 8


def test_python_runs_while_a_program_does():
    """The program reads its argument in place, and ends only once another thread has changed it."""
    vm = relay.compile(
        parse("""def @main(%flags: Tensor[(4096), int32], %turns: int64) -> int64 {
          if (%turns == 0i64) { 0i64 }
          else if (take(%flags, %turns, mode="wrap") == 0) { @main(%flags, %turns - 1i64) }
          else { %turns } }""")
    )
    flags = np.zeros(4096, "int32")
    (timer := threading.Timer(0.2, flags.fill, [1])).start()
    assert vm(flags, 10**9).item() > 0
    timer.join()


@MODES
def test_a_child_forked_after_a_run_runs_it_too(mode):
    relay.set_num_threads(2)
    exe, images = relay.compile(network(64), exec_mode=mode), random(64, 16, 9, 9)
    expected, context = lists(exe(images)), multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(lists(exe(images)) == expected))
    with warnings.catch_warnings(action="ignore"):  # About forking with threads.
        child.start()
    child.join(60)
    assert child.exitcode == 0 and answers.get() and lists(exe(images)) == expected


def test_a_child_forked_while_a_thread_compiles_can_load_and_collects_garbage(tmp_path):
    relay.compile(-relay.var("x", "int32")).save(tmp_path / "model")
    is_inside, has_forked = threading.Event(), threading.Event()

    def compile_slowly():
        with collector_paused():
            with llvmlite.binding.ffi.lib._lock:
                is_inside.set()
                has_forked.wait(0.2)
            has_forked.wait()

    def load():
        assert relay.load(tmp_path / "model")(5).item() == -5 and gc.isenabled()

    threading.Thread(target=compile_slowly, daemon=True).start()
    is_inside.wait()
    child = multiprocessing.get_context("fork").Process(target=load, daemon=True)
    with warnings.catch_warnings(action="ignore"):
        child.start()
    has_forked.set()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.compat
def test_a_copy_shares_the_code_and_has_its_own_inputs():
    mod = parse("def @main(%x: int32) { -%x }")
    mod.pyfuncs["uncopyable"] = threading.Lock().locked
    graph, vm = relay.compile(mod), relay.compile(mod, exec_mode="compiled")
    vm.set_input("main", 1)
    first, second = copy.deepcopy(vm), copy.copy(vm)
    first.set_input("main", 2)
    vm.set_input("main", 3)
    assert [each.run().item() for each in (first, second, vm)] == [-2, -1, -3]
    assert first.graphs is vm.graphs and copy.deepcopy(graph).graphs is graph.graphs


def test_a_spawned_worker_takes_executables_by_pickle():
    graph, vm = relay.compile(network()), relay.compile(language())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert lists(worker.submit(graph, IMAGES[0]).result()) == lists(graph(IMAGES[0]))
        assert lists(worker.submit(vm, *LANGUAGE_ARGS).result()) == LANGUAGE_RESULT
        assert not worker.submit(getattr, vm, "was_recompiled").result()


@pytest.mark.compat
def test_a_pickle_keeps_its_device_and_its_kind():
    x = relay.var("x", shape=(2,))
    exe = pickle.loads(pickle.dumps(relay.compile(-x, device=relay.cpu(1))))
    assert exe([1, 2]).device == relay.cpu(1)
    lib = pickle.loads(pickle.dumps(relay.build(-x)))
    assert relay.GraphModule(lib["default"](relay.cpu())).get_input_index("x") == 0


def test_texts_are_embedded_on_a_cluster_that_loads_the_model_once_for_each_worker(tmp_path):
    import distributed
    from tokenizers import Tokenizer, models, pre_tokenizers

    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cluster.py"))
    texts = example["SAMPLE"]
    words = {word: n for n, word in enumerate(sorted({*" ".join(texts).split()}), 1)}
    tokenizer = Tokenizer(models.WordLevel({"?": 0, **words}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    names, table = ("input_ids", "attention_mask", "token_type_ids"), random(1 + len(words), 8)
    inputs = [relay.var(name, shape=("batch", "length"), dtype="int64") for name in names]
    hidden = relay.tanh(relay.take(relay.const(table), inputs[0], 0))
    relay.compile(relay.Function(inputs, hidden)).save(tmp_path / "model.rlx")

    def count_loads():
        load, relay.loads = relay.load, []
        relay.load = lambda path: relay.loads.append(path) or load(path)

    embedder = example["Embedder"](tmp_path / "model.rlx", tmp_path / "tokenizer.json")
    options = {"n_workers": 2, "threads_per_worker": 2, "local_directory": tmp_path}
    with (
        warnings.catch_warnings(action="ignore"),  # Dask's own.
        distributed.Client(dashboard_address=None, **options) as client,
    ):
        client.run(count_loads)
        vectors = example["embed"](client, embedder, texts, batch=5)
        assert list(client.run(lambda: len(relay.loads)).values()) == [1, 1]
    totals = np.array([np.tanh(table[[words[w] for w in text.split()]]).sum(0) for text in texts])
    assert_allclose(vectors, totals / np.linalg.norm(totals, axis=1, keepdims=True), atol=1e-6)
