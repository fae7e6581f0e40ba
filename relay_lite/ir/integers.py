"""The integers of shapes and attributes, which Relay's scripts read through `.value`."""

import functools
import operator
from typing import Any, Self, SupportsIndex

from relay_lite._reserved import reserves
from relay_lite.runtime.dtypes import dtype_name


@reserves("same_as")
class IntImm(int):
    """An `int` with a `value` and a `dtype`. Arithmetic on it gives plain ones."""

    dtype: str

    def __new__(cls, dtype: str, value: SupportsIndex, span: object = None) -> Self:
        self = super().__new__(cls, operator.index(value))
        self.dtype = dtype_name(dtype)
        return self

    @property
    def value(self) -> int:
        return int(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """A plain `int` takes the dtype of the array beside it, but a subclass would widen it."""
        plain = (int(x) if isinstance(x, IntImm) else x for x in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return IntImm, (self.dtype, int(self))


def integer(value: SupportsIndex) -> int:
    """An integer as an `IntImm`. Like `operator.index`, it refuses a float."""
    return _interned(operator.index(value))


@functools.lru_cache(maxsize=4096)
def _interned(value: int) -> int:
    return IntImm("int32" if -(2**31) <= value < 2**31 else "int64", value)
