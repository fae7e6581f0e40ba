"""Saved executables."""

import gc
import gzip
import json
import os
import pickle
import random as python_random
import signal
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite import cli
from relay_lite._walk import collector_paused
from relay_lite.errors import FileFormatError, FileWriteError
from relay_lite.graph_exec import packing
from relay_lite.graph_exec.backends import cache
from relay_lite.graph_exec.backends.cpu import processor
from relay_lite.graph_exec.executable import archive, container, program_schema
from relay_lite.runtime.target import Targets
from relay_lite.testing import programs, tensor_programs
from relay_lite.testing.oracle.reference import Reference
from tests.helpers import parse, python, random
from tests.shipping.programs import (
    LANGUAGE_ARGS,
    LANGUAGE_RESULT,
    language,
    lists,
    network,
    two_layers,
)

IMAGE = random(1, 16, 9, 9)
FIXTURES = Path(__file__).parent / "version_1"
MODES = pytest.mark.parametrize("mode", ["compiled", "bytecode"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.rlx"


@pytest.fixture
def as_if_large():
    """A file is read in many chunks, by several threads, and only as far as it is needed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(container, "_CHUNK_BYTES", 2**11)
        patch.setattr(container, "_MOST_READ_WHOLE", 0)
        yield


@pytest.fixture(params=["the same", "a later release", "another processor"])
def reloaded(request, path):
    """Saves and loads, and checks that it is compiled again only if it has to be."""

    def reload(exe, load=relay.load, **options):
        exe.save(path)
        with pytest.MonkeyPatch.context() as patch:
            if request.param == "a later release":
                patch.setattr(archive, "release_digest", lambda: "later")
            if request.param == "another processor":
                patch.setattr(archive, "_is_here", lambda triple, features: False)
            loaded = load(path, **options)
        assert loaded.was_recompiled == (request.param != "the same")
        return loaded

    return reload


def test_a_graph(reloaded):
    with relay.PassContext(opt_level=0):
        exe = relay.compile(network())
    loaded = reloaded(exe)
    assert lists(loaded(x=IMAGE)) == lists(exe(IMAGE)) == lists(reloaded(loaded)(IMAGE))
    assert (repr(loaded), loaded.arena_bytes) == (repr(exe), exe.arena_bytes)


@MODES
def test_the_whole_language_with_its_errors(reloaded, mode):
    vm = reloaded(relay.compile(language(), exec_mode=mode))
    assert (lists(vm(*LANGUAGE_ARGS)), vm.exec_mode) == (LANGUAGE_RESULT, mode)
    x = LANGUAGE_ARGS[0]
    for args, error, message in [
        ((x, 50), AssertionError, r"test.rly:6:3: .*too many"),
        ((x, 0), ValueError, "no clause matches Dot"),
        ((x, 4), IndexError, r"test.rly:12:4: take: .* axis of size 3"),
        ((x[:1], 1), TypeError, "test.rly:12:.* reshape"),
        ((x[0], 1), TypeError, "argument 'x' must be"),
    ]:
        with pytest.raises(error, match=message):
            vm(*args)


@MODES
@pytest.mark.compat
def test_data_values_and_closures_cross(reloaded, mode):
    text = "def @main(%xs: List[int32], %f: fn (int32) -> int32) { (@map(%f, %xs), @length) }"
    vm, p = reloaded(relay.vm.compile(parse(text), exec_mode=mode)), relay.Prelude()
    mapped, length = vm(p.to_list_value([1, 2]), lambda n: -n.item())
    assert [n.item() for n in p.from_list_value(mapped)] == [-1, -2]
    assert length(mapped).item() == vm["length"](mapped).item() == 2


@pytest.mark.parametrize("mode", [None, "compiled"])
def test_python_functions_are_given_again(reloaded, mode):
    mod = parse("""def @main(%x: Tensor[(3), int32], %tag: Object) {
      (call_py_func((-%x,), func_name="sort", out_type=Tensor[(3), int32]) * 10, %tag) }""")
    mod.pyfuncs["sort"] = np.sort
    exe = relay.compile(mod, exec_mode=mode)
    for loaded in reloaded(exe, pyfuncs=mod.pyfuncs), pickle.loads(pickle.dumps(exe)):
        assert lists(loaded([1, 3, 2], "tag")) == [[-30, -20, -10], "tag"]
    with pytest.raises(ValueError, match="'sort' not found"):
        reloaded(exe)([1, 3, 2], None)


@pytest.mark.parametrize("shape", [(4, 8), ("n", 8)])
def test_a_program_across_devices(reloaded, shape):
    x = relay.var("x", shape=shape)
    there = relay.annotation.on_device(relay.nn.dense(x, relay.const(random(3, 8))), relay.opencl())
    exe = relay.compile(relay.sum(there), target=["llvm", "opencl"])
    assert (loaded := reloaded(exe)).devices == [relay.cpu(), relay.opencl()]
    assert loaded(random(4, 8)).item() == exe(random(4, 8)).item()


@pytest.mark.compat
def test_a_library_for_a_gpu_is_saved_and_loaded_with_none(path):
    (lib := relay.build(network(), "cuda")).export_library(path)
    loaded, gpu = relay.runtime.load_module(path), relay.cuda()
    assert (
        loaded.compiled.graphs[0].code[gpu].source == lib.compiled.graphs[0].code[gpu].source
        and not loaded.was_recompiled
    )


@pytest.mark.compat
def test_relays_library_round_trips_with_its_graph_and_parameters(reloaded, path):
    x, w = relay.var("x", shape=(1, 3)), relay.var("w", shape=(2, 3))
    lib = relay.build(relay.nn.dense(x, w), params={"w": np.ones((2, 3))}, mod_name="net")
    loaded = reloaded(lib, relay.runtime.load_module)
    module = relay.GraphModule(loaded["net"](relay.cpu()))
    module.run(x=[[1, 2, 3]], w=np.ones((2, 3)))
    assert module.get_output(0).numpy().tolist() == [[6, 6]] == lists(relay.load(path)([[1, 2, 3]]))
    module = relay.contrib.graph_executor.create(lib.graph_json, loaded, relay.cpu())
    module.load_params(relay.save_param_dict({"p0": 2 * lib.params["p0"].numpy()}))
    module.run(x=[[1, 2, 3]])
    assert module.get_output(0).numpy().tolist() == [[12, 12]]


@pytest.mark.compat
def test_relays_ways_to_save_the_vm(tmp_path):
    code, lib = relay.vm.compile(language()).save()
    lib.export_library(tmp_path / "kernels.so", cc="none")
    loaded = relay.runtime.load_module(str(tmp_path / "kernels.so"))
    for exe in loaded, relay.vm.Executable.load_exec(code, loaded):
        assert lists(relay.VirtualMachine(exe, relay.cpu()).run(*LANGUAGE_ARGS)) == LANGUAGE_RESULT


def test_code_for_another_architecture_is_refused_here_and_loads_anyway(path):
    other = "aarch64" if processor.host().is_x86 else "x86_64"
    for mode in (None, "compiled", "bytecode"):
        exe = relay.compile(network(), target=f"llvm -mtriple={other}-linux-gnu", exec_mode=mode)
        with pytest.raises(relay.errors.DeviceError, match=f"is for {other}"):
            exe(IMAGE)
        exe.save(path)
        assert (loaded := relay.load(path)).was_recompiled
        assert lists(loaded(IMAGE)) == lists(relay.compile(network())(IMAGE))


def test_code_that_needs_a_feature_that_this_processor_lacks_is_compiled_again(path, monkeypatch):
    (exe := relay.compile(network())).save(path)
    lesser = processor.baseline(processor.host().triple)
    monkeypatch.setattr(processor, "host", lambda: lesser)
    loaded = relay.load(path)
    assert loaded.was_recompiled and loaded.compiled.processor == lesser
    assert_allclose(loaded(IMAGE)[0], exe(IMAGE)[0], 1e-4)


def test_a_new_process_compiles_nothing_and_holds_only_the_packed_weights(tmp_path):
    x = relay.var("x", shape=(1, 2048))
    relay.compile(relay.nn.dense(x, relay.const(np.ones((4096, 2048), "float32")))).save(
        tmp_path / "graph"
    )
    for mode in ("compiled", "bytecode"):
        relay.compile(language(), exec_mode=mode).save(tmp_path / mode)
    script = f"""
import os, pickle, sys, tracemalloc, llvmlite.binding, numpy as np, relay_lite as relay
os.chdir({str(tmp_path)!r})
os.environ["RELAY_LITE_CACHE_DIR"] = "empty"
relay.set_num_threads(1)
load, pickle.loads, llvmlite.binding.parse_assembly = relay.load, None, None
tracemalloc.start()
mean = (graph := load("graph"))(np.ones((1, 2048))).numpy().mean()
print(mean, tracemalloc.get_traced_memory()[0] < 1.15 * 2**25 > os.path.getsize("graph"))
tracemalloc.stop()
print([m for m in ("ops", "transform", "graph_exec.kernels") if "relay_lite." + m in sys.modules])
print([load(mode)(np.ones((2, 2)), 3)[2].item() for mode in ("compiled", "bytecode")])"""
    assert python(script).splitlines() == ["2048.0 True", "[]", "[3, 3]"]


def test_a_loaded_graph_is_profiled(path):
    relay.compile(network()).save(path)
    first = relay.load(path).profile(IMAGE).kernels[0]
    assert "nn.conv2d" in first.name and first.flops > 2 * 16 * 16 * 9 * 81


@pytest.mark.parametrize("examples", [15, pytest.param(400, marks=pytest.mark.long)])
def test_generated_programs_survive(path, examples):
    @settings(max_examples=examples)
    @given(programs() | tensor_programs())
    def check(case):
        modes = ["compiled", "bytecode", None]
        relay.compile(case.mod, exec_mode=modes[len(str(case.mod)) % 3]).save(path)
        assert Reference(case.mod, case.args).objection_to(relay.load(path)) is None

    check()


def test_the_files_of_format_2_open():
    folder, x = FIXTURES.with_name("version_2"), np.ones((1, 48))
    for name in ("compiled", "bytecode"):
        assert lists(relay.load(folder / f"{name}.rlx")(*LANGUAGE_ARGS)) == LANGUAGE_RESULT
    assert lists(relay.load(folder / "graph.rlx")(x)) == [[0] + [2] * 47]
    negate = pickle.loads(gzip.decompress((folder / "executable.pickle.gz").read_bytes()))
    assert lists(negate([1, 2])) == [-1, -2]


def through_the_schema(mod):
    spans = []
    program = program_schema.written(mod, lambda span: spans.append(span) or len(spans) - 1)
    return program_schema.read(json.loads(json.dumps(program, allow_nan=False)), spans.__getitem__)


@settings(max_examples=60)
@given(programs() | tensor_programs())
def test_the_schema_keeps_a_program_as_it_is(case):
    typed = relay.transform.InferType()(case.mod)
    relay.assert_structural_equal(found := through_the_schema(typed), typed)
    assert relay.transform.InferType()(found)["main"].checked_type == typed["main"].checked_type


def test_the_schema_keeps_formulas_infinities_and_any_depth():
    y = x = relay.var("x", shape=("n", "m"))
    for _ in range(3000):
        y = -y
    y = relay.clip(relay.strided_slice(relay.reshape(y, [-1]), [1], [99], [2]), -np.inf, 1)
    mod = relay.transform.InferType()(relay.IRModule.from_expr(relay.Function([x], y)))
    relay.assert_structural_equal(through_the_schema(mod), mod)
    relay.assert_structural_equal(through_the_schema(language()), language())


def test_each_weight_is_in_the_file_once_however_it_is_packed(reloaded, path):
    x, flag = relay.var("x", shape=(1, 128, 28, 28)), relay.var("flag", shape=(), dtype="bool")
    weight, image = random(128, 128, 3, 3), random(1, 128, 28, 28)
    yes, no = (relay.nn.conv2d(x, relay.const(weight.copy()), strides=n, padding=1) for n in (1, 2))
    exe = relay.compile(relay.Function([x, flag], relay.If(flag, relay.sum(yes), relay.sum(no))))
    wanted = [exe(image, flag).item() for flag in (True, False)]
    exe.save(other := path.with_name("other"))
    assert other.stat().st_size < 1.15 * weight.nbytes
    assert [reloaded(exe)(image, flag).item() for flag in (True, False)] == wanted


def test_a_file_depends_on_nothing_but_its_program(tmp_path, monkeypatch):
    """Neither on what lay in the memory around its weights, nor on the order of a set."""
    script = """
import relay_lite as relay
from tests.shipping.programs import two_layers
relay.compile(two_layers()).save({!r})"""
    for seed in "1", "2":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        monkeypatch.setenv("MALLOC_PERTURB_", seed)
        python(script.format(str(tmp_path / seed)))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    (code,) = relay.load(tmp_path / "1").compiled.graphs[0].code.values()
    assert {part.data.ctypes.data % 64 for part in code.weights} == {0}


def test_a_later_load_maps_the_weights_that_an_earlier_one_packed(path, monkeypatch):
    monkeypatch.delenv("RELAY_LITE_CACHE_MB")
    monkeypatch.setattr(cache, "LEAST_BLOCK_BYTES", 1)
    relay.compile(two_layers()).save(path)
    gc.collect()
    wanted = lists(relay.load(path)(x := random(3, 48)))
    gc.collect()
    monkeypatch.setattr(packing.Packing, "write", None)
    assert lists(relay.load(path)(x)) == wanted == lists(relay.evaluate(two_layers())(x))


@pytest.mark.compat
def test_the_files_of_format_1_open():
    """They are never to be written again."""
    for name in ("compiled", "bytecode"):
        assert lists(relay.load(FIXTURES / f"{name}.rlx")(*LANGUAGE_ARGS)) == LANGUAGE_RESULT
    graph = relay.load(FIXTURES / "graph.rlx")
    assert lists(graph([[1, -2]])) == [[0, 5]] and graph.was_recompiled
    lib = relay.runtime.load_module(FIXTURES / "library.rlx")
    (module := relay.GraphModule(lib["default"](relay.cpu()))).run(x=[[1, -2]])
    assert lists(module.get_output(0)) == [[0, 5]] and list(lib.params) == ["p0"]


@pytest.mark.compat
def test_the_pickles_of_format_1_open():
    """Release 0.1.0 wrote them. Each negates its argument."""
    found = pickle.loads(gzip.decompress((FIXTURES / "executables.pickle.gz").read_bytes()))
    (module := relay.GraphModule(found["library"]["default"](relay.cpu()))).run(x=[1, 2])
    assert lists(found["static"]([1, 2])) == lists(module.get_output(0)) == [-1, -2]
    for vm in found["dynamic"], relay.VirtualMachine(found["vm"]):
        assert lists(vm.run([1, 2, 3])) == [-1, -2, -3] and vm.was_recompiled


@pytest.mark.compat
def test_the_constants_of_a_format_1_library_keep_their_names():
    """Its graph's JSON is saved, and parameter files go by that."""
    lib = relay.runtime.load_module(FIXTURES / "constants.rlx")
    found = {name: value.numpy().tolist() for name, value in lib.params.items()}
    assert found == {"p0": [[1, 2], [3, 4]], "p1": [5, 6], "p2": [[0, 1], [1, 0]], "p3": [7, 8]}
    (module := relay.GraphModule(lib["default"](relay.cpu()))).run(x=[[1, 0]], p1=[0, 0])
    assert lists(module.get_output(0)) == [[10, 9]]


def test_a_file_keeps_the_processor_that_its_target_meant_when_it_was_saved(path, monkeypatch):
    """This machine's own triple once meant this very processor, and now means the least one."""
    exe = relay.compile(-relay.var("x", shape=(2,), dtype="float16"))
    targets = Targets.of(f"llvm -mtriple={processor.host().triple}")
    exe.compiled = attrs.evolve(
        exe.compiled, source=attrs.evolve(exe.compiled.source, targets=targets)
    )
    exe.save(path)
    monkeypatch.setattr(archive, "release_digest", lambda: "later")
    assert lists(relay.load(path)([1, 2])) == [-1, -2]


def mutated(data, rng):
    at, count = rng.randrange(len(data)), rng.choice([1, 1, 2, 8, 100])
    at = rng.choice([at, at, at % 64, len(data) - 1 - at % 2000])
    match rng.randrange(5):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + count :]
        case 2:
            return data[:at] + rng.randbytes(count) + data[at:]
        case 3:
            return data[:at] + rng.randbytes(count) + data[at + count :]
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("most_read_whole", [0, 2**24])
def test_a_damaged_file_is_always_refused(path, monkeypatch, most_read_whole):
    monkeypatch.setattr(container, "_MOST_READ_WHOLE", most_read_whole)
    monkeypatch.setattr(container, "_CHUNK_BYTES", 2**15)
    relay.compile(network()).save(path)
    whole, rng = path.read_bytes(), python_random.Random(0)
    damaged = [other for _ in range(525) if (other := mutated(whole, rng)) != whole]
    assert len(damaged) >= 500
    for data in damaged:
        path.unlink()
        path.write_bytes(data)
        with pytest.raises(FileFormatError, match=r"damaged|cut short|not a saved executable"):
            relay.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda data: b"\x7fELF" + bytes(99), "native code, as from export_c or from TVM"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:8] + b"\3" + data[9:], "format version 3, .* a later one"),
    ],
)
def test_a_refusal_names_its_cause(path, change, message):
    relay.compile(-relay.var("x", "int32")).save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(FileFormatError, match=message):
        relay.load(path)


def test_a_kill_during_a_save_leaves_the_old_file(path):
    relay.compile(-relay.var("x", "int32")).save(path)
    script = f"""
import os, signal, relay_lite as relay
from relay_lite.graph_exec.executable.container import ContainerWriter
def finish(writer, manifest):
    writer._file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
ContainerWriter.finish = finish
relay.compile(relay.var("x", "int32") + 1).save({str(path)!r})"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert relay.load(path)(5).item() == -5


def test_saving_over_a_file_disturbs_nothing_that_has_it_loaded(path):
    (exe := relay.compile(network())).save(path)
    loaded = relay.load(path)
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    relay.compile(-relay.var("x", "int32")).save(link)
    assert lists(loaded(IMAGE)) == lists(exe(IMAGE)) and relay.load(path)(5).item() == -5
    assert (path.stat().st_mode & 0o777, len(os.listdir(path.parent))) == (0o640, 2)
    for place in path.parent, path.parent / "absent" / "model":
        with pytest.raises(FileWriteError, match="cannot write"):
            exe.save(place)


def test_a_large_file_is_loaded_and_saved_again(reloaded, as_if_large):
    exe = relay.compile(network())
    assert lists(reloaded(reloaded(exe))(IMAGE)) == lists(exe(IMAGE))


@pytest.mark.compat
def test_a_large_file_of_format_1_opens(as_if_large):
    assert lists(relay.load(FIXTURES / "graph.rlx")([[1, -2]])) == [[0, 5]]


@pytest.mark.parametrize("rows", [64, 4200], ids=["small", "large"])
def test_writing_into_a_loaded_file_changes_no_result(tmp_path, rows):
    x = relay.var("x", shape=(1, 1024))
    for name, weight in ("old", 1), ("new", 2):
        weights = relay.const(np.full((rows, 1024), weight, "float32"))
        relay.compile(relay.nn.dense(x, weights)).save(tmp_path / name)
    script = f"""
import os, pickle, shutil, numpy as np, relay_lite as relay
os.chdir({str(tmp_path)!r})
loaded, x = relay.load("old"), np.ones((1, 1024))
for source in "new", os.devnull:
    shutil.copyfile(source, "old")
    print(set(loaded(x).numpy().flat) == {{1024}})
    try:
        loaded.save("again")
        print(set(pickle.loads(pickle.dumps(relay.load("again")))(x).numpy().flat) == {{1024}})
    except relay.RelayError as problem:
        print(problem, os.path.exists("again"))"""
    refusal = "old has been overwritten since it was loaded, so its program can no longer be read"
    saving = "True" if rows == 64 else f"{refusal} False"
    assert python(script).splitlines() == ["True", saving] * 2


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    exe = relay.compile(-relay.var("x", "int32"))
    (tmp_path / "loop").symlink_to("loop")
    for name, cause in [
        ("loop", "symbolic links"),
        ("x" * 300, "too long"),
        ("folder/", "not a plain file"),
        ("a\0b", "no file can be called"),
        ("\ud800", "no file can be called"),
    ]:
        with pytest.raises(relay.RelayError, match=cause):
            exe.save(f"{tmp_path}/{name}")
    assert os.listdir(tmp_path) == ["loop"]


def test_names_that_are_no_unicode_stay_apart(reloaded):
    x = relay.var("caf\udce9", shape=("\udc80", "\udc81"))
    assert lists(reloaded(relay.compile(-x))(**{"caf\udce9": [[1, 2]]})) == [[-1, -2]]


@pytest.mark.parametrize("target", ["cuda -arch=sm_80", "llvm -mtriple=aarch64-linux-gnu"])
@pytest.mark.compat
def test_the_command_compiles_a_file_again_as_it_was(path, target):
    with relay.PassContext(opt_level=1, disabled_pass=["FoldConstant"]):
        relay.vm.compile(-relay.var("x", "int32"), target, exec_mode="bytecode").save(path)
    new = path.with_name("new")
    assert cli.main(["compile", str(path), "-o", str(new)]) == 0
    before, after = (container.ContainerReader.of_file(each).manifest for each in (path, new))
    for key in "targets", "default_device", "executor", "opt_level", "disabled_pass":
        assert before[key] == after[key]


def test_the_commands(tmp_path, capsys):
    def run(line):
        status = cli.main(line.split())
        return status, "".join(capsys.readouterr())

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        Path("a.rly").write_text("def @main(%x: Tensor[(n), int32], %w: int32) { %x * %w }")
        np.savez("w.npz", w=3)
        assert run("compile a.rly --params w.npz")[1].startswith("a.rlx: ")
        assert "[3, 6]" in run("run a.rlx -i [1,2] --check")[1]
        assert "multiply" in run("show a.rlx")[1] + run("profile a.rlx --shape 4")[1]
        assert "a.h: " in run("compile a.rlx --shape 5 -o a.o")[1]
        assert "int32[5]" in Path("a.h").read_text()
        assert run("compile a.rlx") == (
            2,
            "relay-lite: error: the output would overwrite a.rlx; choose another with -o\n",
        )


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="lists open files through /proc")
@pytest.mark.parametrize("mode", [None, "compiled", "bytecode"])
def test_dropping_a_loaded_executable_lets_go_of_its_file(path, mode, as_if_large):
    def is_open():
        return any(link.resolve() == path for link in Path("/proc/self/fd").iterdir())

    relay.compile(network(), exec_mode=mode).save(path)
    with collector_paused():
        (loaded := relay.load(path))(IMAGE)
        assert is_open()
        del loaded
        assert not is_open()


@pytest.mark.compat
def test_a_module_may_have_a_target_and_an_executor_among_its_attributes(path):
    given = {"target": relay.Target("llvm"), "executor": relay.backend.Executor("graph")}
    relay.compile(relay.IRModule.from_expr(-relay.var("x", "int32")).with_attrs(given)).save(path)
    assert relay.load(path)(5).item() == -5


def test_a_large_file_loads_once_the_main_thread_has_ended(tmp_path, monkeypatch):
    x = relay.var("x", shape=(2**19,))
    relay.compile(relay.sum(x + relay.const(np.ones(2**19, "float32")))).save(tmp_path / "a.rlx")
    monkeypatch.setattr(container, "_CHUNKS_FOR_A_THREAD", 1)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert relay.load(tmp_path / "a.rlx")(np.zeros(2**19)).item() == 2**19
