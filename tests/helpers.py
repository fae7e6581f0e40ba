import itertools
import subprocess
import sys

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.runtime.container import describe


def python(script):
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def i32(value):
    return relay.const(value, "int32")


def function_of(build, *arrays):
    """`build`, applied to a parameter for each array. Constants would only be folded."""
    params = [relay.var(f"x{i}", shape=a.shape, dtype=a.dtype) for i, a in enumerate(arrays)]
    return relay.Function(params, build(*params))


def run(kind, build, *arrays):
    arrays = [np.asarray(array) for array in arrays]
    return plain(relay.create_executor(kind).evaluate(function_of(build, *arrays))(*arrays))


def plain(value):
    return value.numpy() if isinstance(value, relay.NDArray) else tuple(map(plain, value))


def evaluate(expr, mod=None):
    return plain(relay.create_executor(mod=mod).evaluate(expr))


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def inferred(expr):
    return relay.transform.InferType()(relay.IRModule.from_expr(expr))["main"]


def type_of(expr):
    return inferred(expr).body.checked_type


def operator_names(expr):
    names = []
    relay.analysis.post_order_visit(
        expr,
        lambda node: (
            isinstance(node, relay.Call)
            and isinstance(node.op, relay.ir.Op)
            and names.append(node.op.name)
        ),
    )
    return names


def list_module():
    """A module with `List[A]`, and that type's name and constructors."""
    name, item = relay.GlobalTypeVar("List"), relay.TypeVar("A")
    cons = relay.Constructor("Cons", [item, name(item)], name)
    nil = relay.Constructor("Nil", [], name)
    mod = relay.IRModule()
    mod[name] = relay.TypeData(name, [item], [cons, nil])
    return mod, name, cons, nil


def parse(text):
    """With the prelude."""
    return relay.parse(text, "test.rly", relay.IRModule().import_from_std("nat.rly"))


def shown(text):
    """The value of a program's `main`, as the REPL would write it."""
    return describe(relay.create_executor(mod=parse(text)).evaluate()())


def first_of(values, count):
    """Parameters of which `make test` runs the first few, and `make test-long` the rest."""
    marks = ([pytest.mark.long] * (n >= count) for n in itertools.count())
    return [pytest.param(value, marks=own) for value, own in zip(values, marks, strict=False)]


def marked_compat(values, *chosen):
    """Parameters of which the chosen ones need `relay_lite.compat`."""
    return [pytest.param(x, marks=[pytest.mark.compat] * (x in chosen)) for x in values]
