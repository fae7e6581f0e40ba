"""Assertions and calls of Python, spliced into generated graphs."""

import random

import attrs
import numpy as np
import pytest

import relay_lite as relay
from relay_lite.ir.analysis import nodes
from relay_lite.testing import Case
from relay_lite.testing.agreement import check_case
from relay_lite.testing.fuzz import Campaign
from tests.helpers import first_of


def with_effects(case, rng):
    """Some tensors make a trip through Python, and some pass an assertion that may fail."""
    main, rebuilt = relay.transform.InferType()(case.mod)["main"], {}
    for node in nodes(main):
        new = node.with_children([rebuilt[child] for child in node.children()])
        if isinstance(node, relay.Call) and isinstance(t := node.checked_type, relay.TensorType):
            if rng.random() < 0.3:
                pair = relay.call_py_func(
                    "swap", (relay.const(1), new), [t, relay.scalar_type("int32")]
                )
                new = relay.TupleGetItem(pair, 0)
            elif rng.random() < 0.1:
                holds = relay.ndarray_size(new) > (-1 if rng.random() < 0.7 else 2**30)
                new = relay.Let(relay.Var("_"), relay.assert_op(holds), new)
        rebuilt[node] = new
    pyfuncs = {
        "swap": lambda first, second: (np.asfortranarray(second).reshape(second.shape), first)
    }
    return Case(relay.IRModule({"main": rebuilt[main]}, pyfuncs=pyfuncs), case.args)


@pytest.mark.parametrize("part", first_of(range(3), 1))
@pytest.mark.parametrize("accelerator", [None, relay.opencl()], ids=["cpu", "opencl"])
def test_graphs_with_effects_agree(accelerator, part):
    campaign = Campaign(7, is_thorough=False, accelerator=accelerator, size=3)
    count = 4 if accelerator else 15
    for number in (n for n in range(part * count, (part + 1) * count) if n % 3 != 2):
        case, settings = campaign.generated(number)
        settings = attrs.evolve(settings, exec_modes=[["bytecode", "compiled"][number % 3]])
        case = with_effects(case, random.Random(number))
        assert "graph" in check_case(case, settings, shrink_seconds=0).executors
