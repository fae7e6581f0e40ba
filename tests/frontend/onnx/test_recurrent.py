"""RNN, GRU and LSTM, with one compile for all lengths and batches, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

from relay_lite.frontend import from_onnx
from relay_lite.frontend.onnx import backend
from tests.frontend.onnx.models import assert_matches_runtime, model_of
from tests.helpers import random

WIDTH, HIDDEN = 3, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op_type, given, outputs=("y", "last", "cell"), **attributes):
    """The model, and a function from (steps, batch) to a feed. `given` are optional inputs."""
    sides, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op_type] * HIDDEN
    shapes = {"w": (rows, WIDTH), "r": (rows, HIDDEN), "b": (2 * rows,), "p": (3 * HIDDEN,)}
    given = {"x", "w", "r", *given}
    weights = {n: random(sides, *s, seed=ord(n)) for n, s in shapes.items() if n in given}
    state = "float32", [sides, "states", HIDDEN]
    inputs = {"x": ("float32", ["steps", "batch", WIDTH]), "n": ("int32", ["batch"])}
    inputs = {n: t for n, t in (inputs | {"h": state, "c": state}).items() if n in given}
    is_lstm = op_type == "LSTM"
    names, outputs = (
        [n * (n in given) for n in "xwrbnhcp"[: 6 + 2 * is_lstm]],
        outputs[: 2 + is_lstm],
    )
    node = helper.make_node(op_type, names, outputs, hidden_size=HIDDEN, **attributes)

    def feed(steps, batch):
        lengths = np.int32([steps, 0, 2, 1][:batch]).clip(0, steps)
        first = random(2, sides, batch, HIDDEN, seed=1)
        values = {"x": random(steps, batch, WIDTH), "n": lengths, "h": first[0], "c": first[1]}
        return {name: values[name] for name in inputs}

    return model_of([node], inputs, weights, [*filter(None, outputs)]), feed


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("op_type", "given", "attributes"),
    [
        ("LSTM", "bnhcp", {"direction": "reverse"}),
        ("GRU", "bh", {"linear_before_reset": 1}),
        slow("LSTM", "", {"direction": "bidirectional", "input_forget": 1}),
        slow("LSTM", "b", {"clip": 0.5, "outputs": ("", "last")}),
        slow("GRU", "bnh", {"direction": "bidirectional", "clip": 0.5}),
        slow("GRU", "", {"linear_before_reset": 1, "direction": "reverse"}),
        slow("RNN", "bnh", {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}),
        slow(
            "LSTM",
            "b",
            {
                "activations": ["HardSigmoid", "ScaledTanh", "Affine"],
                "activation_alpha": [0.3, 0.9, 0.5],
                "activation_beta": [0.4, 0.8, 0.1],
            },
        ),
    ],
)
def test_it_matches_onnx_runtime(op_type, given, attributes):
    model, feed = recurrent(op_type, given, **attributes)
    assert_matches_runtime(model, feed(1, 1), feed(7, 4))


def test_the_lengths_stay_exact_in_the_type():
    results = from_onnx(recurrent("GRU", "h")[0])[0]["main"].body.fields
    assert [str(x.checked_type.shape) for x in results] == ["(steps, 1, batch, 5)", "(1, batch, 5)"]


def test_no_steps_leave_the_first_state():
    model, feed = recurrent("RNN", "h")
    y, last = backend.prepare(model, interpret=True).run(given := feed(0, 2))
    assert y.shape == (0, 1, 2, HIDDEN) and (last == given["h"]).all()
