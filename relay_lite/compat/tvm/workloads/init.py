"""Values for the parameters of a network that has not been trained."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import Expr
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.ndarray import NDArray
from relay_lite.typecheck.infer import infer_types

__all__ = ["Constant", "Initializer", "Xavier", "create_workload"]

Workload: TypeAlias = tuple[IRModule, dict[str, NDArray]]
_ROLES = ("weight", "bias", "gamma", "beta", "mean", "var")


class Initializer:
    """Fills a parameter in place, by the method for the end of its name: `_init_weight` for
    `fc_weight`. A subclass defines that one. The rest leave biases and batch norms no effect."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: Array) -> None:
        role = next((role for role in _ROLES if desc.endswith(role)), "default")
        getattr(self, f"_init_{role}")(desc, arr)

    def _zeros(self, name: str, arr: Array) -> None:
        arr[...] = 0

    def _ones(self, name: str, arr: Array) -> None:
        arr[...] = 1

    _init_bias = _init_beta = _init_mean = _zeros
    _init_gamma = _init_var = _ones

    def _init_weight(self, name: str, arr: Array) -> None:
        raise ArgumentError(f"{type(self).__name__} does not define _init_weight, for {name}")

    def _init_default(self, name: str, arr: Array) -> None:
        raise ArgumentError(
            f"cannot tell how to initialise {name}: its name ends in none of {', '.join(_ROLES)}"
        )


class Xavier(Initializer):
    """Weights after Glorot and Bengio (2010), on a scale of `sqrt(magnitude / fan)`.

    That is the bound of a `"uniform"` draw, or the deviation of a `"gaussian"` one. The fan counts
    the connections `"in"`, those `"out"`, or their `"avg"`, taking the layout to be OIHW.
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3):
        if rnd_type not in ("uniform", "gaussian"):
            raise ArgumentError(f"rnd_type is 'uniform' or 'gaussian', not {rnd_type!r}")
        if factor_type not in ("avg", "in", "out"):
            raise ArgumentError(f"factor_type is 'avg', 'in' or 'out', not {factor_type!r}")
        super().__init__()
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: Array) -> None:
        if arr.ndim < 2:
            raise ArgumentError(f"Xavier needs two axes or more, but {name} has shape {arr.shape}")
        outputs, inputs, *window = arr.shape
        channels = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        if "depthwise" in name:  # Each of its channels is connected to one other.
            channels = 1
        scale = math.sqrt(self.magnitude / max(channels * math.prod(window), 1))
        for row in arr:  # Draws are float64, so a whole weight's would take far more memory.
            if self.rnd_type == "uniform":
                row[...] = np.random.uniform(-scale, scale, row.shape)
            else:
                row[...] = np.random.normal(0, scale, row.shape)


class Constant(Initializer):
    """Equal weights that sum to 1."""

    def _init_weight(self, name: str, arr: Array) -> None:
        arr[...] = 1 / max(arr.size, 1)


def create_workload(
    net: Expr, initializer: Callable[[str, Array], object] | None = None, seed: int = 0
) -> Workload:
    """`net` as a typed module, and a value for each of its parameters but `data`.

    Initializers draw from numpy's global generator, so this seeds it. The default is `Xavier()`.
    """
    mod, params = infer_types(IRModule.from_expr(net)), {}
    initializer = initializer or Xavier()
    np.random.seed(seed)
    for param in mod["main"].params:
        if (name := param.name_hint) != "data":
            if not isinstance(t := param.checked_type, TensorType):
                raise ArgumentError(f"cannot initialise {name}, which is not a tensor but {t}")
            initializer(name, values := np.zeros(t.concrete_shape, t.dtype))
            params[name] = NDArray(values)
    return mod, params
