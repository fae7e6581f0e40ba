"""`R.Module` and its hooks, eagerly and scripted."""

import collections
import copy
import functools
import pickle
import sys
import types
from typing import Optional

import numpy as np
import pytest

import relay_lite as relay
from examples import hooks as example
from relay_lite import script as R
from tests.helpers import random
from tests.script.helpers import INT, ROW, X, assert_same, executors

ONE, PAIR = R.Tuple(ROW), R.Tuple(ROW, ROW)


class Inner(R.Module):
    def __init__(self):
        self.name, self.weight = "inner", np.arange(4.0)

    def forward(self, x: ROW):
        return self.foo(x) * 2

    def foo(self, x):
        return x + self.weight


class Outer(R.Module):
    def __init__(self, inner=None):
        super().__init__()
        self.name, self.inner = "outer", inner or Inner()

    def forward(self, x: ROW):
        return self.inner(x - 1) * 3


class SkipsHooks(Outer):
    def forward(self, x: ROW):
        return self.inner.forward(x - 1) * 3


class TwoInputs(R.Module):
    def __init__(self, inner=None):
        self.inner = inner

    def forward(self, pair: PAIR, y: ROW):
        return self.inner(pair, y=y + 1) if self.inner else (pair[0] * y, pair[1])


class NoInput(R.Module):
    def __init__(self, inner=None):
        self.inner = inner

    def forward(self):
        if self.inner is not None:
            self.inner()


class TupleInput(R.Module):
    def forward(self, x: tuple[INT]):
        return (x[0] + 1,)


def hooked(module, pre=(), post=()):
    for hook in pre:
        module.register_forward_pre_hook(hook)
    for hook in post:
        module.register_forward_hook(hook)
    return module


def agree(module, *args, expected):
    scripted = R.script(module)
    for run in (module, scripted, *executors(scripted, is_graph=True)):
        assert_same(run(*args), expected)
    return scripted


def inner(x):
    return (x + np.arange(4)) * 2


def negate(self, input: ONE) -> ONE:
    assert self.name in ("inner", "outer") and input[0][0] < 100
    return (-input[0],)


def add_ten(self, input: ONE) -> ROW:
    return input[0] + 10


def square(self, input: ONE, output: ROW):
    return output * output


def add_input(self, input: ONE, output: ROW) -> ROW:
    return output + input[0]


def watch_input(self, input: ONE) -> None:
    assert input[0].shape == (4,)


def watch_output(self, input, output):
    assert R.all(output == output)


# Hooks, and the function of `forward` and the input that they make of a call.
HOOKS = {
    "one of each": ([negate], [square], lambda f, x: f(-x) ** 2),
    "untupled": ([add_ten], [], lambda f, x: f(x + 10)),
    "in order": ([negate, add_ten], [square, add_input], lambda f, x: f(10 - x) ** 2 + 10 - x),
    "repeated": ([add_ten] * 2, [square] * 2, lambda f, x: f(x + 20) ** 4),
    "giving None": ([watch_input], [watch_output], lambda f, x: f(x)),
}


@pytest.mark.parametrize("name", HOOKS)
def test_hooks_on_a_module_and_on_a_submodule(name):
    pre, post, call = HOOKS[name]
    agree(hooked(Outer(), pre, post), X, expected=call(lambda x: inner(x - 1) * 3, X))
    agree(Outer(hooked(Inner(), pre, post)), X, expected=call(inner, X - 1) * 3)


@pytest.mark.parametrize("count", [1, 2])
def test_hooks_with_several_inputs(count):
    def swap(self, input: R.Tuple(PAIR, ROW)) -> R.Tuple(PAIR, ROW):
        (a, b), y = input
        return (b, y), a

    def same_again(self, input: tuple[tuple[ROW, ROW], ROW]) -> None:
        assert (input[0][0][0], input[1][0]) != (0, 0)

    def total(self, input: R.Tuple(PAIR, ROW), output: PAIR):
        return output[0] + output[1]

    def wrap(self, input: R.Tuple(PAIR, ROW), output: ROW):
        return (output,)

    hooks, args = ([swap, same_again][:count], [total, wrap][:count]), ((X, 2 * X), 3 * X)
    for module, y in (
        (hooked(TwoInputs(), *hooks), 3 * X),
        (TwoInputs(hooked(TwoInputs(), *hooks)), 3 * X + 1),
    ):
        expected = 2 * X * X + y
        agree(module, *args, expected=(expected,) if count == 2 else expected)


def test_hooks_with_no_input():
    def before(self, input: R.Tuple()) -> None:
        assert input == ()

    def after(self, input: tuple[()], output: None):
        assert output is None
        return 7

    agree(hooked(NoInput(), [before], [after]), expected=7)
    agree(NoInput(hooked(NoInput(), [before], [after])), expected=None)


def test_hooks_on_an_input_that_is_a_tuple():
    def before(self, input: tuple[tuple[INT]]) -> tuple[tuple[INT]]:
        return ((11,),)

    def after(self, input: tuple[tuple[INT]], output: tuple[INT]):
        return (output[0] * input[0][0],)

    agree(hooked(TupleInput(), [before], [after]), (3,), expected=(132,))


def test_strings_go_through_as_objects():
    class Naming(R.Module):
        def __init__(self, name, inner=None):
            self.name, self.inner = name, inner

        @R.pyfunc
        def signed(self, text) -> str:
            return f"{text}_{self.name}"

        def forward(self, text: R.Object):
            text = R.call_py_func("signed", (text,), R.Object)
            return self.inner(text) if self.inner else self.signed(text)

    def override(self, input: R.Tuple(R.Object)) -> R.Tuple(R.Object):
        return ("override",)

    @R.pyfunc
    def join(self, input: tuple[str], output: str):
        return f"{input[0]}+{output}"

    module = hooked(Naming("a", hooked(Naming("b"), [override], [join])), post=[join])
    agree(module, "x", expected="x+override+override_b_b")


def test_forward_runs_no_hooks_and_submodules_stay_callable():
    module = hooked(Outer(hooked(Inner(), [negate], [square])), [add_ten])
    for each in (module, R.script(module)):
        assert_same(each.inner(X), inner(-X) ** 2)
        assert_same(each.inner.forward(X), inner(X))
        assert_same(each.inner.foo(R.const(X)), inner(X) / 2)
        assert_same(each.forward(X), inner(1 - X) ** 2 * 3)
        assert_same(each(X), inner(-9 - X) ** 2 * 3)
        assert each.inner.name == "inner"
    agree(SkipsHooks(module.inner), X, expected=inner(X - 1) * 3)


def test_handles_remove_hooks_and_scripting_takes_a_snapshot():
    module = Outer()
    first, _ = (module.inner.register_forward_pre_hook(add_ten) for _ in range(2))
    with module.inner.register_forward_hook(square):
        scripted = R.script(module)
    first.remove()
    first.remove()
    module.inner.weight += 1
    agree(module.inner, X, expected=inner(X + 11))
    assert_same(scripted.inner(X), inner(X + 20) ** 2)
    with pytest.raises(relay.RelayError, match="compiled in"):
        scripted.register_forward_hook(square)


def test_a_scripted_hook_fuses_and_may_decide_at_run_time():
    def clamp(self, input: ONE, output: ROW) -> Optional[ROW]:  # noqa: UP045
        if output.max() > 10:
            return R.minimum(output, 10)
        return None

    assert R.script(Outer(hooked(Inner(), [add_ten], [square, add_input]))).kernel_count == 1
    module = hooked(Inner(), post=[clamp])
    for run in (module, *executors(module)):
        assert_same([run(X), run(X - 9)], [np.minimum(inner(X), 10), inner(X - 9)])


def test_a_hook_knows_its_module_and_scripting_reads_attributes_as_they_were():
    class Mixin:
        def forward(self, x, mode="first", axis=0):
            for name, layer in self.layers.items():
                x = layer(x) if mode in (name, "both") else x
            return (x * self.__class__.factor(self) * self.gain)[None].sum(axis)

    class Net(Mixin, R.Module):
        def __init__(self):
            self.layers = collections.OrderedDict(first=Inner(), second=Inner())
            self.settings, self.__gain = types.SimpleNamespace(factor=2), 3
            for layer in self.layers.values():
                layer.register_forward_hook(self.only_second)

        def __call__(self, x, *options, **named):
            return super().__call__(x, *options, **named) + 100

        def factor(self):
            return self.settings.factor

        @property
        def gain(self):
            return self.__gain

        def only_second(self, module, input, output):
            return output * self.settings.factor if module is self.layers["second"] else None

    net = Net()
    scripted, expected = R.script(net), [net(X), net(X, "both", axis=1)]
    net.settings.factor = net.layers["first"].weight[:] = 0
    assert_same(expected, [inner(X) * 6 + 100, [inner(inner(X)).sum() * 12 + 100]])
    assert_same([scripted(X), scripted(X, "both", axis=1)], expected)


def test_pyfunc_hooks_may_be_partials_and_objects():
    class Recorder:
        @R.pyfunc
        def __call__(self, module, input, output):
            seen.append("object")

    @R.pyfunc
    def save(label, module, input, output) -> None:
        seen.append(label)

    seen = []
    agree(hooked(Inner(), post=[Recorder(), functools.partial(save, "a")]), X, expected=inner(X))
    assert seen == ["object", "a"] * 6


def test_python_hooks_capture_and_replace():
    module = Outer()
    module.inner.seen = []

    @R.pyfunc
    def capture(module, input, output) -> None:
        module.seen.append(output)

    @R.pyfunc
    def zero_if_negative(module, input):
        input[0][1] = 99  # It is a copy.
        return np.zeros(4) if input[0][0] < 0 else None

    hooked(module.inner, [zero_if_negative], [capture])
    agree(module, X, expected=inner(X - 1) * 3)
    agree(module, -X, expected=inner(0 * X) * 3)
    assert_same(module.inner.seen, [inner(X - 1)] * 6 + [inner(0 * X)] * 6)


def two_inputs(self, input: ONE, other: ROW) -> ONE: ...
def bare_input(self, input: ROW) -> ONE: ...
def wrong_item(self, input: tuple[None]) -> ONE: ...
def wrong_result(self, input: ONE) -> int: ...
def no_annotation(self, input: ONE): ...
def loses_a_tuple(self, input: tuple[tuple[INT]]) -> tuple[INT]: ...
def foo(self, input: ONE) -> ONE: ...
def no_output(self, input: ONE): ...
def two_items(self, input: PAIR, output: ROW): ...
def bare_input_too(self, input: ROW, output: ROW): ...
def wrong_item_too(self, input: tuple[INT], output: ROW): ...
def wrong_output(self, input: ONE, output: ONE): ...


def gives_a_tuple(self, input: ONE, output: ROW):
    return (output,)


def reads_too_far(self, input: ONE) -> ONE:
    return (input[4],)


def namesake(kind):
    def hook(self, input: ONE, output: ROW = None) -> None: ...

    return hook


T = r"Tensor\[\(4\), float32\]"
REFUSALS = [
    ([two_inputs], [], r"take 2 parameter.*, \(module, input\), but takes 3"),
    ([bare_input], [], rf"as one tuple: expected \({T},\), got {T}"),
    ([wrong_item], [], rf"other types in its tuple .*: expected \({T},\), got \(None,\)"),
    ([wrong_result], [], rf"returns the wrong type .*: expected \({T},\), {T} or None, got int"),
    ([no_annotation], [], rf"no return annotation: expected \({T},\), {T} or None"),
    ([foo], [], "same name as one of its methods"),
    ([namesake(1), namesake(2)], [], "same name as another of its hooks"),
    ([], [namesake(1), namesake(2)], "same name as another of its hooks"),
    ([], [no_output], r"take 3 parameter.*, but takes 2"),
    ([], [two_items], rf"2 input.* but forward takes 1: expected \({T},\), got \({T}, {T}\)"),
    ([], [bare_input_too], rf"as one tuple: expected \({T},\), got {T}"),
    ([], [wrong_item_too], rf"other types in its tuple .*: expected \({T},\), got \(int32,\)"),
    ([], [wrong_output], rf"output what forward gives: expected {T}, got \({T},\)"),
    ([], [gives_a_tuple, square], rf"hook 'gives_a_tuple' .*: expected \({T},\), got {T}"),
]


@pytest.mark.parametrize(("pre", "post", "problem"), REFUSALS)
@pytest.mark.parametrize("parent", [None, Outer, SkipsHooks])
def test_a_wrong_hook_is_refused(parent, pre, post, problem):
    module, name = hooked(Inner(), pre, post), (pre + post)[-1].__name__
    title = f": {'pre-' * bool(pre)}hook '{name}' of module Inner{' at inner' * bool(parent)} "
    with pytest.raises(RuntimeError, match=f"{title}.*{problem}"):
        R.script(parent(module) if parent else module)


def test_a_pre_hook_must_not_lose_the_tuple_around_a_tuple():
    problem = r"inside another tuple: expected \(\(int32,\),\) or None, got \(int32,\)"
    with pytest.raises(RuntimeError, match=f"'loses_a_tuple' of module TupleInput .*{problem}"):
        R.script(hooked(TupleInput(), [loses_a_tuple]))


def test_an_error_within_a_hook_names_the_hook():
    with pytest.raises(RuntimeError, match=r"index 4 is out of range.*\n.*input\[4\]") as caught:
        R.script(hooked(Outer(), [reads_too_far]))
    assert "in scripting pre-hook 'reads_too_far' of module Outer, which" in str(caught.value)


def test_eager_code_is_plain_python():
    class Curious(R.Module):
        def forward(self, x):
            frames.append(sys._getframe().f_code.co_name)
            y = R.nn.relu(x)
            return {"shown": f"{y}", "items": [float(v) for v in y], "most": np.max(y)}

    frames, result = [], None
    result = Curious()(X)
    assert result == {"shown": "[1.5 , 0.  , 0.25, 3.  ]", "items": [1.5, 0, 0.25, 3], "most": 3}
    assert frames == ["forward"]
    with pytest.raises(TypeError, match=r"argument 'x' of forward must be .* shape \(3,\)"):
        Inner()(X[:3])
    for clone in (copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))):
        assert_same(clone(hooked(Inner(), [add_ten]))(X), inner(X + 10))


class Stack(R.Module):
    def __init__(self):
        self.layers = [Inner(), hooked(Inner(), post=[square]), Inner()]
        self.layers[2].weight = self.layers[0].weight

    def forward(self, x, scale=None):
        for layer in self.layers[:-1]:
            x = layer(x)
        for i in range(len(self.layers)):
            x = x if scale is None else self.layers[i](x) * scale
        return x


def test_without_annotations_it_is_compiled_for_what_it_is_given():
    module = Stack()
    scripted = R.script(module)
    assert_same(scripted(X), inner(inner(X)) ** 2)
    assert_same(scripted(X, scale=0.01), module(X, 0.01))
    assert_same(scripted.layers[1](X), inner(X) ** 2)
    assert_same(relay.compile(R.script(module, X))(X), module(X))
    with pytest.raises(TypeError, match=r"parameter 'x' of Stack\.forward needs a type"):
        relay.compile(scripted)


def test_an_annotated_input_that_defaults_to_none_may_be_left_out():
    class Masked(R.Module):
        def forward(self, x: ROW, mask: ROW = None):
            return x if mask is None else x * mask

    for module in (Masked(), R.script(Masked())):
        assert_same([module(X), module(X, X)], [X, X * X])


def test_a_module_may_call_itself_and_its_base():
    class Summing(Inner):
        def forward(self, items: R.List(ROW)):
            match items:
                case R.Cons(head, tail):
                    return super().forward(head) + self(tail)
            return R.zeros((4,), "float32")

    module = hooked(Summing(), post=[lambda module, input, output: output + 1])
    items = relay.Prelude().to_list_value([X.astype("float64"), 2 * X])
    for run in (module, *executors(module)):
        assert_same(run(items), inner(X) + inner(2 * X) + 3)


def by_hand(block):
    """The example's block, in builders."""
    x = relay.var("x", shape=(example.TOKENS, example.WIDTH))

    def linear(layer, x):
        return relay.nn.dense(x, relay.const(layer.weight)) + relay.const(layer.bias)

    def norm(layer, x):
        return relay.nn.layer_norm(x, relay.const(layer.scale), relay.const(layer.shift))

    def heads(layer, x):
        split = relay.reshape(linear(layer, x), (example.TOKENS, example.HEADS, -1))
        return relay.transpose(split, (1, 0, 2))

    a, normed = block.attention, norm(block.norms[0], x)
    q, k, v = (heads(layer, normed) for layer in (a.query, a.key, a.value))
    scores = relay.nn.softmax(relay.nn.batch_matmul(q, k) / (example.WIDTH / example.HEADS) ** 0.5)
    mixed = relay.transpose(relay.nn.batch_matmul(scores, v, transpose_b=False), (1, 0, 2))
    y = x + linear(a.output, relay.reshape(mixed, (example.TOKENS, example.WIDTH)))
    hidden = relay.nn.relu(linear(block.mlp.up, norm(block.norms[1], y)))
    return relay.compile(relay.Function([x], y + linear(block.mlp.down, hidden)))


def test_a_transformer_block_has_as_few_kernels_as_one_built_by_hand():
    block, x = example.Block(np.random.default_rng(0)), random(example.TOKENS, example.WIDTH)
    scripted, built = R.script(block), by_hand(block)
    assert scripted.kernel_count <= built.kernel_count
    np.testing.assert_allclose([scripted(x), block(x)], [built(x)] * 2, atol=1e-5)


def test_the_example(capsys):
    example.main()
    assert "Patching the MLP's output moves the result" in capsys.readouterr().out
