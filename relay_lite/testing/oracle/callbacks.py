"""Python functions to pass to a program, and runs that record how they were called."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from relay_lite.errors import InternalError, RelayError
from relay_lite.ir.types import TensorType, Type
from relay_lite.runtime.dtypes import FLOATS, integer_range


@attrs.frozen(repr=False)
class Responder:
    """Gives a value of the type `result`, which its seed and each bit of its arguments decide."""

    seed: int
    result: Type
    """A tensor type without names, or a tuple of those."""
    log: list[str] | None = attrs.field(default=None, eq=False)

    def __call__(self, *args: Any) -> Any:
        arrays = map(np.asarray, args)
        shown = ", ".join(f"{x.dtype}{list(x.shape)} {x.tolist()}" for x in arrays)
        call = f"callback {self.seed}({shown})"
        if self.log is not None:
            self.log.append(call)
        return _drawn(self.result, np.random.default_rng(zlib.crc32(call.encode())))

    def __repr__(self) -> str:
        return f"Responder({self.seed}, {self.result})"


def _drawn(t: Type, rng: np.random.Generator) -> Any:
    if not isinstance(t, TensorType):
        return tuple(_drawn(field, rng) for field in t.children())
    shape = [dim if isinstance(dim, int) else int(rng.integers(5)) for dim in t.shape]
    if t.dtype in FLOATS:
        return np.asarray(rng.standard_normal(shape), t.dtype)
    least, greatest = (0, 1) if t.dtype == "bool" else integer_range(t.dtype)
    if rng.integers(3):
        least, greatest = max(least, -2), min(greatest, 6)
    return np.asarray(rng.integers(least, greatest, shape, np.dtype(t.dtype), endpoint=True))


@attrs.frozen(eq=False)
class Logged:
    """A result, with the calls of responders that led to it, in order."""

    result: Any
    calls: Sequence[str]


def observed(run: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`run(*args)`, or the error that the program itself raises.

    The responders among `args` get one fresh log, and then a result comes as a `Logged`. An error
    does not, since a pure call that fails has no fixed place among the effects.
    """
    log: list[str] = []
    given = [attrs.evolve(arg, log=log) if isinstance(arg, Responder) else arg for arg in args]
    try:
        result = run(*given)
    except (InternalError, MemoryError):
        raise
    except RelayError as problem:
        return problem
    return Logged(result, log) if any(isinstance(arg, Responder) for arg in args) else result
