"""Files of weights that other libraries wrote are held to those libraries' rules."""

import struct
import zipfile

import numpy as np
import pytest
import safetensors

import relay_lite as relay
from relay_lite.errors import FileFormatError


def entry(name, begin, end, shape=None):
    shape = [end - begin] if shape is None else shape
    return f'"{name}": {{"dtype": "U8", "shape": {shape}, "data_offsets": [{begin}, {end}]}}'


def file_of(size, *entries, around="{%s}", encoding="utf-8"):
    header = (around % ", ".join(entries)).encode(encoding)
    return struct.pack("<Q", len(header)) + header + bytes(range(size))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (file_of(3, entry("a", 0, 1), entry("b", 2, 3)), "invalid offset for tensor `b`"),
        (file_of(2, entry("a", 1, 2)), "invalid offset for tensor `a`"),
        (file_of(4, entry("a", 0, 2), entry("b", 1, 3)), "invalid offset for tensor `b`"),
        (file_of(2, entry("a", 0, 2), entry("b", 1, 1)), "invalid offset for tensor `b`"),
        (file_of(3, entry("a", 0, 1)), "file not fully covered"),
        (file_of(1), "file not fully covered"),
        (file_of(2, entry("a", 0, 1), entry("a", 1, 2)), "invalid offset for tensor `a`"),
        (file_of(1, entry("a", 0, 1, "[true]")), "invalid type: boolean"),
        (file_of(1, entry("a", 0, 1), '"__metadata__": {"n": 1}'), "expected a string"),
        (file_of(1, entry("a", 0, 1), encoding="utf-16-le"), "header"),
        (struct.pack("<Q", 9) + b"{}", "header"),
    ],
    ids=range(11),
)
def test_safetensors_that_their_package_refuses_are_refused(data, cause, tmp_path):
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    (path := tmp_path / "w").write_bytes(data)
    with pytest.raises(FileFormatError, match=f"w is cut short or damaged: .*{cause}"):
        relay.load_weights(path)


@pytest.mark.parametrize(
    "data",
    [
        file_of(0),
        file_of(3, entry("b", 1, 3), entry("empty", 1, 1), entry("a", 0, 1), around="{%s}   "),
        file_of(1, entry("a", 0, 1), '"__metadata__": null'),
        file_of(1, entry("a", 0, 1), around="\n {%s}"),
    ],
    ids=range(4),
)
def test_safetensors_that_their_package_reads_are_read(data, tmp_path):
    (path := tmp_path / "w").write_bytes(data)
    expected = {name: list(record["data"]) for name, record in safetensors.deserialize(data)}
    assert {name: x.numpy().tolist() for name, x in relay.load_weights(path).items()} == expected


def test_safetensors_keep_their_order_and_may_not_repeat_a_name(tmp_path):
    (path := tmp_path / "w\udcff").write_bytes(file_of(2, entry("b", 1, 2), entry("a", 0, 1)))
    assert list(relay.load_weights(path)) == ["b", "a"]
    path.write_bytes(file_of(1, entry("a", 0, 1), entry("a", 0, 1)))
    with pytest.raises(FileFormatError, match="has 2 tensors called 'a'"):
        relay.load_weights(path)


def test_a_shape_that_numpy_cannot_have_is_refused(tmp_path):
    (path := tmp_path / "w").write_bytes(file_of(0, entry("a", 0, 0, [0, 2**62, 2**62])))
    with pytest.raises(FileFormatError, match="cannot read 'a'"):
        relay.load_weights(path)


def test_each_member_of_a_npz_is_read_under_its_own_name(tmp_path):
    np.savez(path := tmp_path / "w.npz", **{"a": 1, "a.npy": 2, "a%2Fb": 3})
    loaded = {name: x.item() for name, x in relay.load_weights(path).items()}
    assert loaded == {"a": 1, "a.npy": 2, "a%2Fb": 3}
    with zipfile.ZipFile(path, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("a.npy", archive.read("a.npy.npy"))
    with pytest.raises(FileFormatError, match="has 2 tensors called 'a'"):
        relay.load_weights(path)


def test_a_pytorch_checkpoint_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "w.pt", "w") as archive:
        archive.writestr("w/data.pkl", b"\x80\x02")
    with pytest.raises(FileFormatError, match="is a PyTorch checkpoint"):
        relay.load_weights(path)
