"""The training example, and operators from outside the package. Those change the registry, so each
gets a process of its own."""

import re
import runpy
from pathlib import Path

import pytest

from tests.helpers import python

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_training(capsys):
    runpy.run_path(str(EXAMPLES / "train.py"), run_name="__main__")
    rows = re.findall(r"loss (\S+) +accuracy (\S+)%", capsys.readouterr().out)
    (first_loss, first_accuracy), *_, (loss, accuracy) = ((float(a), float(b)) for a, b in rows)
    assert first_loss > 1 > 0.05 > loss and first_accuracy < 60 and accuracy > 97


def test_a_new_operator():
    shown = python((EXAMPLES / "new_operator.py").read_text())
    assert "soft_shrink(%0, threshold=0.25f)" in shown and "kernels  1" in shown
    assert shown.count("[-2.75  1.    1.15  3.25]") == 3 and "gradient [2. 0. 2. 2.]" in shown
    assert "agree on 3 generated calls" in shown


@pytest.mark.long
def test_an_edited_lowering_is_compiled_again_and_found_wrong():
    source = (
        (EXAMPLES / "new_operator.py")
        .read_text()
        .replace("opt_levels", "shrink_seconds=0, opt_levels")
    )
    source = source.replace('"soft_shrink", 3', '"soft_shrink", 20')
    assert "agree on 20" in python(source)
    source = source.replace("in cases:", "in cases[::3]:")  # Static ones, where a kernel is blamed.
    with pytest.raises(AssertionError, match=r"Disagreement: .*soft_shrink"):
        python(source.replace("value + op.threshold", "value - op.threshold"))


@pytest.mark.long
def test_operators_that_round_or_own_their_loops_or_have_wrong_rules():
    python("""
import numpy as np, pytest, relay_lite as relay
from relay_lite import extend
from relay_lite.transform import gradient

@extend.defop("my_exp", extend.Fusion.ELEMENTWISE)
class MyExp(extend.Operator):
    def infer(self, x): return x
    def reference(self, x): return np.exp(x.astype("float64")).astype(x.dtype)

extend.compose.register(MyExp, lambda op, k, result, x: extend.compose(
    relay.op.get("exp").declaration(), k, result, x))
extend.recipe("my_exp")(lambda op, g: g.add(op(), g.operand(["float32"])))

@extend.defop("running_sum", extend.Fusion.ANCHOR)
class RunningSum(extend.Operator):
    def infer(self, x): return x
    def reference(self, x): return np.cumsum(x, 1, x.dtype)

@extend.schedule.register(RunningSum)
def lower(op, k, out, x):
    with k.parallel(x.shape[0]) as (row,):
        total = k.local(x[row, 0] * 0)
        with k.serial(x.shape[1]) as (column,):
            total.set(total.get() + x[row, column])
            out[row, column] = total.get()

extend.recipe("running_sum")(lambda op, g: g.add(op(), g.operand(["int32"], [2], least=1)))

def check(name):
    for case in extend.generated_calls(name, 6):
        relay.testing.assert_agree(case.mod, *case.args, shrink_seconds=0)

check("running_sum")
with pytest.raises(relay.testing.Disagreement):
    check("my_exp")
extend.allow_rounding(MyExp, 4)
check("my_exp")

x = relay.var("x", shape=(2, 3))
for rule, problem in [
    (None, "my_exp has no gradient rule"),
    (lambda op, y, g, x: g * y, "must give a list of 1"),
    (lambda op, y, g, x: [relay.transpose(g)], r"gave Tensor\\[\\(3, 2\\)"),
]:
    if rule:
        extend.differentiate.register(MyExp)(rule)
    with pytest.raises(relay.RelayError, match=problem):
        gradient(relay.Function([x], MyExp()(x)))
""")
