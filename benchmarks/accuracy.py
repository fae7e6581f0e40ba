"""Each vector math function's worst error in float32, against the interpreter in float64."""

import argparse
import functools
import math

import numpy as np

import relay_lite as relay

UNARY = ["exp", "log", "tanh", "erf", "sigmoid", "sin", "cos", "rsqrt"]
DERIVED = [
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "log1p",
    "expm1",
]
SPECIALS = [0.0, 1, 0.5, 2, 3, math.inf, math.nan, 1e-45, 1.1754944e-38, 3.4028235e38]
SPECIALS += [0.625, 4, 10, 88.7, 88.8, 103.9, 104, 2**20, math.pi, math.pi / 2]
SPECIALS += [-value for value in SPECIALS]
BATCH = 2**20


def float32_sweep(step):
    """Batches of the specials, their neighbours, and every `step`th bit pattern."""
    specials = np.array(SPECIALS, "float32").view("uint32")
    yield [(specials[:, None] + np.arange(-64, 65)).astype("uint32").view("float32").ravel()]
    yield [np.linspace(-10, 10, 200_001, dtype="float32")]
    for start in range(0, 2**32, step * BATCH):
        yield [(start + step * np.arange(BATCH)).astype("uint32").view("float32")]


def power_sweep(step):
    """The same bases, each with an exponent that leaves the result in range or just outside it."""
    rng = np.random.default_rng(0)
    yield [np.array(SPECIALS, "float32")[:, None], np.array(SPECIALS, "float32")]
    for (bases,) in float32_sweep(step):
        with np.errstate(all="ignore"):
            exponents = rng.uniform(-155, 135, bases.size) / np.log2(np.abs(bases))
        yield [bases, np.where(bases < 0, np.round(exponents), exponents).astype("float32")]


def worst_ulps(name, batches, target="llvm"):
    """The error and the operands. It is infinite for a wrong NaN, infinity or sign of zero."""
    op = relay.op.get(name)

    @functools.cache
    def compiled(*types):
        params = [relay.var("x", t) for t in types]
        return relay.compile(relay.Function(params, relay.Call(op, params)), target=target)

    worst = (0.0, ())
    for operands in batches:
        got = compiled(*(relay.TensorType(x.shape, x.dtype) for x in operands))(*operands).numpy()
        with np.errstate(all="ignore"):
            exact = op.declaration().reference(*(x.astype("float64") for x in operands))
            rounded = exact.astype(got.dtype)
            spacing = np.abs(rounded) - np.nextafter(np.abs(rounded), -1)
            errors = np.abs(got - exact) / np.fmin(np.spacing(np.abs(rounded)), 2 * spacing)
            is_same = np.isnan(exact) & np.isnan(got)
            is_same |= (got == rounded) & (np.signbit(got) == np.signbit(exact))
        is_special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
        errors = np.where(is_special, np.where(is_same, 0, np.inf), errors)
        at = errors.argmax()
        where = tuple(float(np.broadcast_to(x, got.shape).flat[at]) for x in operands)
        worst = max(worst, (float(errors.flat[at]), where))
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=61, help="1 tries every float32")
    parser.add_argument("--target", default="llvm")
    options = parser.parse_args()
    print(f"{2**32 // options.step:,} inputs for each function")
    for name in [*UNARY, *DERIVED, "power"]:
        batches = (power_sweep if name == "power" else float32_sweep)(options.step)
        error, where = worst_ulps(name, batches, options.target)
        print(f"{name:8} {error:5.2f} ULP at {', '.join(f'{x:.9g}' for x in where)}", flush=True)


if __name__ == "__main__":
    main()
