"""Formulas as Python functions."""

from relay_lite.graph_exec.plan.formulas import evaluator
from relay_lite.ir import dims


def test_a_product_of_sums_has_thousands_of_terms():
    sizes = {f"{part}{axis}": 2 for axis in range(6) for part in "abc"}
    axes = [sum(dims.of_factor(f"{part}{axis}") for part in "abc") + 1 for axis in range(6)]
    assert evaluator([[dims.product(axes)]])(sizes) == [(7**6,)]
