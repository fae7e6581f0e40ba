"""Constants and arguments are values: nothing that happens later to an array changes a result."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import relay_lite as relay
from relay_lite import script as R
from relay_lite.runtime import RefValue, paging
from tests.helpers import parse

ROW = "Tensor[(3), float32]"
X = relay.var("x", shape=(3,))


def ones():
    return np.ones(3, "float32")


@pytest.fixture(params=["debug", "compiled", "bytecode"])
def main_of(request):
    """Gives the `main` of a text on each executor that has closures and references."""
    options = {} if request.param == "debug" else {"kind": "vm", "exec_mode": request.param}
    return lambda text: relay.create_executor(mod=parse(text), **options).evaluate()


def test_a_constant_does_not_follow_the_file_that_it_was_mapped_from(kind, tmp_path):
    np.save(path := tmp_path / "w.npy", ones())
    mapped, w = np.load(path, mmap_mode="r"), relay.var("w", shape=(3,))
    total = relay.Function([X, w], X + w + relay.const(mapped))
    executor = relay.create_executor(kind, total, params={"w": mapped})
    np.save(path, 5 * ones())
    assert_array_equal(executor.evaluate()(ones()), [3, 3, 3])


def test_a_read_only_flag_does_not_make_an_array_a_constant():
    array, memory = ones(), bytearray(ones())
    earlier_view = array[:]
    array.flags.writeable = False
    constants = [
        relay.const(array),
        relay.const(np.frombuffer(memoryview(memory).toreadonly(), "f4")),
    ]
    earlier_view[:], memory[:] = 0, bytes(12)
    assert [constant.data.numpy().sum() for constant in constants] == [3, 3]


def test_a_view_of_a_constant_cannot_be_made_writable():
    constant = pickle.loads(pickle.dumps(relay.const(ones())))
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(constant.data, copy=False).setflags(write=True)
    with pytest.raises(ValueError, match="a program's constant"):
        constant.data[:] = 0


@pytest.fixture
def mapped_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "_KEPT_BYTES", 0)
    save_file({"w": np.ones(2**14, "float32")}, tmp_path / "w")
    return relay.load_weights(tmp_path / "w")["w"]


def test_constants_share_storage_that_is_immutable(mapped_weight):
    for tensor in mapped_weight, relay.const(ones()).data:
        views = (np.asarray(each, copy=False) for each in (tensor, relay.const(tensor).data))
        assert np.shares_memory(*views)


def test_pytorch_gets_a_copy_of_a_constant(mapped_weight):
    torch = pytest.importorskip("torch")
    for tensor in relay.const(ones()).data, mapped_weight:
        assert torch.from_dlpack(tensor).add_(1).min() == 2
        assert torch.from_dlpack(np.asarray(tensor)).add_(1).min() == 2
        assert tensor.numpy().max() == 1
        with pytest.raises(BufferError, match="a program's constant"):
            np.from_dlpack(tensor, copy=False)


def calling(function, body):
    """A module that calls `function` as `call(value)`, which `body` is given."""

    def call(value):
        return relay.call_py_func("f", [value], X.type_annotation)

    return relay.IRModule({"main": relay.Function([X], body(call))}, pyfuncs={"f": function})


@pytest.mark.parametrize("wrap", [np.asarray, relay.nd.from_dlpack])
def test_an_argument_keeps_its_value_when_a_pyfunc_refills_the_array(kind, wrap):
    def refill(x):
        array[:] = 100
        return x

    run = relay.create_executor(kind, calling(refill, lambda call: call(X) + X)).evaluate()
    for _ in range(2):
        assert_array_equal(run(wrap(array := ones())), [2, 2, 2])


def test_an_argument_on_a_device_keeps_its_value_too():
    def refill(x):
        given[:] = 100
        return x

    given = relay.nd.array(ones(), relay.opencl())
    exe = relay.compile(calling(refill, lambda call: call(X) + X), target="opencl")
    assert_array_equal(exe(given), [2, 2, 2])


@pytest.mark.parametrize("mode", [None, "compiled", "bytecode"])
def test_a_result_keeps_its_value_when_a_pyfunc_writes_to_out(mode):
    def scribble(x):
        out[0][:] = 100
        return x

    out, first = (ones(), ones()), -X
    mod = calling(scribble, lambda call: relay.Tuple([first, call(first) + first]))
    assert_array_equal(relay.compile(mod, exec_mode=mode)(ones(), out=out), [[-1] * 3, [-2] * 3])


def test_a_pyfunc_may_write_to_what_it_gets_and_to_what_it_gave(kind):
    def accumulate(x):
        total[...] += x
        x[:] = 0
        return total

    total, one = np.zeros(3, "float32"), relay.const(ones())
    mod = calling(accumulate, lambda call: call(one) + call(X + one) + one)
    assert_array_equal(relay.create_executor(kind, mod).evaluate()(ones()), [5, 5, 5])


def test_a_pyfunc_cannot_change_a_modules_weight():
    class Shift(R.Module):
        def __init__(self):
            super().__init__()
            self.w = ones()

        @R.pyfunc
        def spoil(self, w) -> R.Tensor((3,), "float32"):
            w += 1
            return w

        def forward(self, x: R.Tensor((3,), "float32")):
            return x + self.spoil(self.w) + self.w

    run = Shift()
    assert_array_equal([run(ones()), run(ones())], [[4, 4, 4]] * 2)


def test_a_reference_does_not_follow_the_array_that_it_was_given(main_of):
    read = main_of(f"def @main(%r: ref({ROW})) {{ fn() {{ ref_read(%r) }} }}")
    closure = read(RefValue(array := ones()))
    array[:] = 0
    assert_array_equal(closure(), ones())


def test_a_closure_does_not_follow_the_result_beside_it(main_of):
    (row,), closure = main_of(f"def @main(%x: ({ROW},)) {{ (%x, fn() {{ %x }}) }}")((ones(),))
    row[:] = 0
    assert_array_equal(closure()[0], ones())


def test_a_closure_does_not_follow_the_argument_beside_it(main_of):
    def callback(box, closure):
        box.fields[0][:] = 0
        return closure()

    main = main_of(f"""
        type Box {{ Empty, Full({ROW}, Box) }}
        def @main(%x: {ROW}, %k: fn(Box, fn() -> Box) -> Box) {{
          let %box = Full(%x, Empty);
          %k(%box, fn() {{ %box }})
        }}""")
    assert_array_equal(main(ones(), callback).fields[0], ones())


def test_a_reference_does_not_follow_the_result_that_was_written_to_it(main_of):
    write, read = main_of(f"""
        type Box {{ Empty, Full({ROW}, Box) }}
        def @main() {{
          let %r = ref(Empty);
          let %write = fn(%x: {ROW}) {{ let %box = Full(%x, Empty); ref_write(%r, %box); %box }};
          (%write, fn() {{ ref_read(%r) }})
        }}""")()
    write(ones()).fields[0][:] = 0
    assert_array_equal(read().fields[0], ones())
