"""No writer loses a file: not on a full disk, nor by a name that the user did not mean."""

import contextlib
import os
import resource
import stat
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import relay_lite as relay
from relay_lite import cli
from tests.frontend.onnx.models import model_of
from tests.helpers import python

W = np.arange(400, dtype="float32")
WRITERS = [
    "run m.onnx -o out.npz",
    "run m.onnx -o out.npy",
    "profile m.onnx --trace out.json",
    "show m.onnx --html out.html",
    pytest.param("compile m.onnx -o out.rlx", marks=pytest.mark.compat),
    "compile m.onnx -o out.o",
]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add = model_of([helper.make_node("Add", ["x", "w"], ["y"])], {"x": ("float32", [1])}, {"w": W})
    onnx.save(add, "m.onnx", save_as_external_data=True, location="m.bin")
    np.save("x.npy", [0.5])


@pytest.fixture
def command(capsys):
    return lambda line: (cli.main(line.split()), capsys.readouterr().err)


@contextlib.contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sys.dont_write_bytecode", True)  # Or an import would leave half a file.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("line", WRITERS)
def test_a_full_disk_leaves_the_old_file(command, line):
    Path(line.split()[-1]).write_text("old")
    before = contents()
    with full_disk():
        status, error = command(line)
    assert (status, contents()) == (2, before)
    assert error.startswith("relay-lite: error: cannot write out.") and "File too large" in error


@pytest.mark.parametrize("line", WRITERS)
def test_no_output_overwrites_the_models_external_data(command, line):
    *start, output = line.split()
    os.link("m.bin", output)
    before = contents()
    for name in "m.bin", output:
        status, error = command(" ".join([*start, name]))
        assert (status, contents()) == (2, before) and f"would overwrite {name}" in error


def test_no_output_overwrites_an_input_however_it_is_spelled(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez("w.npz", w=W)
    for line in "-i x=~/x.npy -o x.npy", "-i x.npy -o ~/x.npy", "--params ~/w.npz -o w.npz":
        assert "would overwrite" in command(f"run m.onnx {line}")[1]
    assert command("run ~/m.onnx -i x=~/x.npy --output=~/y.npy") == (0, "")
    assert np.load("y.npy").tolist() == (W + 0.5).tolist()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run m.onnx -o y.csv", "y.csv is a name for a text file, and -o writes .npz or .npy"),
        ("run m.onnx -o y.safetensors", "a name for a file of weights"),
        ("compile m.onnx -o other.ONNX", "a name for an ONNX model, and -o writes .rlx or"),
        ("compile m.onnx -o m.dll", "a name for a library in another format"),
        ("profile m.onnx --trace t.json.gz", "a name for a compressed file"),
        ("show m.onnx --html m.svg", "a name for a picture"),
        ("run pair.rly -o y.npy", "y.npy can hold one tensor, and there are 2 results"),
        ("run m.onnx --output=", "needs a file"),
    ],
)
def test_an_output_is_what_its_name_says_or_is_refused(command, line, cause):
    Path("pair.rly").write_text("(1, 2)")
    before = contents()
    status, error = command(line)
    assert (status, contents()) == (2, before) and cause in error


@pytest.mark.parametrize("value", [np.int8(3), np.zeros((0, 2), bool), W.reshape(20, 20).T])
def test_a_npy_output_is_a_npy_file(command, value):
    Path("p.rly").write_text(relay.IRModule.from_expr(relay.const(value)).astext())
    assert command("run p.rly -o Y.NPY") == (0, "")
    np.testing.assert_array_equal(np.load("Y.NPY"), value, strict=True)


def test_results_of_one_name_are_all_saved(command):
    Path("p.rly").write_text('def @main(output_names=["y", "y", "y_2"]) { (1, 2, 3) }')
    assert command("run p.rly -o y.npz") == (0, "")
    with np.load("y.npz") as saved:
        assert {name: saved[name].item() for name in saved} == {"y": 1, "y_3": 2, "y_2": 3}


@pytest.mark.compat
def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        relay.runtime.save_param_dict_to_file({"w": W}, "pipe")
        assert pipe.read() == relay.runtime.save_param_dict({"w": W})
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@pytest.mark.compat
def test_a_download_keeps_the_link_and_the_mode_of_the_file_that_it_replaces():
    Path("private").touch(0o600)
    Path("link").symlink_to("private")
    relay.contrib.download.download(Path("m.bin").absolute().as_uri(), "link", overwrite=True)
    assert Path("private").read_bytes() == W.tobytes()
    assert stat.S_IMODE(os.stat("link").st_mode) == 0o600


@pytest.mark.compat
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_a_replaced_file_keeps_its_owner():
    Path("theirs").touch(0o600)
    os.chown("theirs", 1234, 5678)
    relay.runtime.save_param_dict_to_file({"w": W}, "theirs")
    assert (os.stat("theirs").st_uid, os.stat("theirs").st_gid) == (1234, 5678)


@pytest.mark.compat
def test_a_read_only_file_is_not_replaced():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        Path(folder, "kept").touch(0o444)
        script = f"""
import os
from relay_lite.runtime import save_param_dict_to_file
if os.geteuid() == 0:
    os.setuid(65534)
try:
    save_param_dict_to_file({{}}, {folder!r} + "/kept")
except OSError as problem:
    print(problem)"""
        assert python(script).endswith("kept: it is read-only")
        assert Path(folder, "kept").read_bytes() == b""
