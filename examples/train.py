"""Trains a small network to tell three spirals apart. Each step is one call of compiled code."""

import itertools

import numpy as np

import relay_lite as relay
from relay_lite.transform import gradient

CLASSES, POINTS, WIDTHS = 3, 300, (2, 32, 32, 3)
STEPS, RATE, MOMENTUM = 500, 0.2, 0.9


def spirals(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points in the plane, and a one-hot row for each that says which arm it is on."""
    arms, radii = rng.integers(CLASSES, size=POINTS), rng.uniform(0.1, 1, POINTS)
    angles = 2 * np.pi * arms / CLASSES + 6 * radii + rng.normal(0, 0.2, POINTS)
    points = 2 * radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    return points.astype("float32"), np.eye(CLASSES, dtype="float32")[arms]


def initial_weights(rng: np.random.Generator) -> list[np.ndarray]:
    """A matrix and then a bias for each layer."""
    weights = []
    for inputs, outputs in itertools.pairwise(WIDTHS):
        weights += [rng.normal(0, inputs**-0.5, (outputs, inputs)), np.zeros(outputs)]
    return [weight.astype("float32") for weight in weights]


def variables(name: str, like: list[np.ndarray]) -> list[relay.Var]:
    return [relay.var(f"{name}{n}", shape=array.shape) for n, array in enumerate(like)]


def scores(x: relay.Expr, weights: list[relay.Var]) -> relay.Expr:
    for layer, (matrix, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = relay.nn.dense(relay.tanh(x) if layer else x, matrix) + bias
    return x


def training_step(data: list[np.ndarray], initial: list[np.ndarray]) -> relay.Function:
    """Takes the data, the weights and their velocities, and gives the loss and the next of both."""
    (x, labels), weights = variables("data", data), variables("weight", initial)
    loss = -relay.sum(relay.nn.log_softmax(scores(x, weights)) * labels) / POINTS
    loss_and_gradients = gradient(relay.Function([x, labels, *weights], loss))

    # The gradients of the data go unused, so the compiler drops them.
    result = loss_and_gradients(x, labels, *weights)
    velocities = variables("velocity", initial)
    slopes = (relay.TupleGetItem(relay.TupleGetItem(result, 1), 2 + n) for n in range(len(weights)))
    faster = [MOMENTUM * v - RATE * slope for v, slope in zip(velocities, slopes, strict=True)]
    moved = [weight + v for weight, v in zip(weights, faster, strict=True)]
    outputs = [relay.TupleGetItem(result, 0), relay.Tuple(moved), relay.Tuple(faster)]
    return relay.Function([x, labels, *weights, *velocities], relay.Tuple(outputs))


def main() -> None:
    rng = np.random.default_rng(0)
    data, (unseen, answers), weights = spirals(rng), spirals(rng), initial_weights(rng)
    velocities = [np.zeros_like(weight) for weight in weights]
    step = relay.compile(training_step(list(data), weights))
    x, params = relay.var("x", shape=unseen.shape), variables("weight", weights)
    classify = relay.compile(relay.Function([x, *params], relay.argmax(scores(x, params), 1)))

    print(f"{CLASSES} spirals; a step is {step.kernel_count} kernels; accuracy is on unseen points")
    for number in range(STEPS + 1):
        accuracy = np.mean(classify(unseen, *weights).numpy() == answers.argmax(1))
        loss, weights, velocities = step(*data, *weights, *velocities)
        if number % 100 == 0:
            print(f"  step {number:3}   loss {loss.item():.4f}   accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
