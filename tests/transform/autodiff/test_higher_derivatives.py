"""A product's derivatives are right at every order, also where its factors are 0."""

import functools
import itertools
import math

import numpy as np
import pytest

import relay_lite as relay
from relay_lite.transform import gradient
from tests.helpers import i32


def scattered(indices):
    start = relay.const([1.0, 1.0])
    return lambda x: relay.scatter_elements(start, relay.const(indices), x, reduction="mul")


# Each with the positions of the factors of each of its results.
PRODUCTS = {
    "prod": (relay.prod, [[0, 1, 2]]),
    "cumprod": (relay.cumprod, [[0], [0, 1], [0, 1, 2]]),
    "exclusive": (lambda x: relay.cumprod(x, exclusive=True), [[0], [0, 1]]),
    "scatter": (scattered([0, 0, 0]), [[0, 1, 2]]),
    "scatter to two places": (scattered([1, 0, -1]), [[1], [0, 2]]),
}


def slopes(function, position=None):
    """A function that gives the gradient of another, or one element of that."""
    x = relay.Var("x", function.params[0].type_annotation)
    whole = relay.TupleGetItem(relay.TupleGetItem(gradient(function)(x), 1), 0)
    return relay.Function([x], whole if position is None else relay.take(whole, i32(position)))


def derivatives(build, positions, length=3):
    """The gradient of the derivative in each of these positions in turn."""
    x = relay.var("x", shape=(length,))
    return slopes(functools.reduce(slopes, positions, relay.Function([x], build(x))))


def expected(products, positions, x):
    def derivative(factors, by):
        is_zero = len(set(by)) < len(by) or not set(by) <= set(factors)
        return 0 if is_zero else math.prod(x[i] for i in factors if i not in by)

    return [sum(derivative(p, [*positions, last]) for p in products) for last in range(3)]


@pytest.mark.parametrize("positions", [(), (0,), (1,), (1, 2)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_derivatives_of_products_at_zeros(name, positions):
    build, products = PRODUCTS[name]
    run = relay.evaluate(derivatives(build, positions))
    for x in itertools.product([0, 2], [0, 3], [0, 5]):
        assert run(list(x)).numpy().tolist() == expected(products, positions, x)


@pytest.mark.parametrize(("name", "length", "mixed"), [("cumprod", "n", 6), ("scatter", 3, 5)])
def test_a_compiled_second_derivative_at_two_zeros(name, length, mixed):
    run = relay.compile(derivatives(PRODUCTS[name][0], [1], length))
    assert run([0, 0, 5]).numpy()[0] == mixed


@pytest.mark.parametrize("name", ["prod", "cumprod", "scatter"])
def test_a_product_that_underflows_keeps_its_gradient(name):
    build, products = PRODUCTS[name]
    x = [2.0**-100, 2.0**-100, 4]
    assert np.array_equal(
        relay.evaluate(derivatives(build, ()))(x), np.float32(expected(products, (), x))
    )


def test_a_product_of_nothing_has_an_empty_gradient():
    assert relay.compile(derivatives(relay.cumprod, (), "n"))([]).shape == (0,)
