"""How a constant is laid out for its kernel. It is data, so that it can be compared and stored."""

from collections.abc import Callable
from typing import Any

import attrs

from relay_lite.runtime.dtypes import Array


@attrs.frozen
class Packing:
    steps: tuple[tuple[Callable[..., Array], tuple[Any, ...]], ...] = ()
    """Each is a module's function, and the arguments that follow the array."""

    def then(self, function: Callable[..., Array], *args: Any) -> "Packing":
        return Packing((*self.steps, (function, args)))

    def __call__(self, array: Array) -> Array:
        for function, args in self.steps:
            array = function(array, *args)
        return array
