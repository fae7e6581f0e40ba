"""Element types. Everywhere in relay_lite a dtype is its name."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from relay_lite.errors import ArgumentError

Array: TypeAlias = npt.NDArray[Any]

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float16", "float32", "float64")
NUMBERS = INTEGERS + FLOATS
ALL = ("bool", *NUMBERS)

ITEMSIZE = {name: np.dtype(name).itemsize for name in ALL}
_NAMES: dict[Any, str] = {key: name for name in ALL for key in (name, np.dtype(name))}
# Relay reads these as 32 bits wide, where numpy reads 64.
_NAMES |= {"float": "float32", "int": "int32", "uint": "uint32"}


def dtype_name(dtype: Any) -> str:
    """The name of a supported dtype, given in any form that numpy takes."""
    try:
        return _NAMES.get(dtype) or _NAMES[np.dtype(dtype).name]
    except (TypeError, ValueError, KeyError):
        raise ArgumentError(f"unsupported dtype {dtype}; use one of {', '.join(ALL)}") from None


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype."""
    limits = np.iinfo(np.dtype(dtype))
    return int(limits.min), int(limits.max)


def convert_exactly(array: Array, dtype: str, source: object) -> Array:
    """`array`, which was made from `source`, as `dtype`.

    Python numbers and lists take any dtype, and an array is converted if numpy calls that
    `same_kind`. No integer may change, except that a Python one rounds to a float as a Python
    float does. An error's text continues a sentence.
    """
    if array.dtype == dtype:
        return array
    is_python = isinstance(source, int) or type(source) in (float, list, tuple)
    if array.dtype.kind not in "biuf" and not isinstance(source, np.ndarray):
        raise ArgumentError(f"is a {type(source).__name__} that {dtype} cannot hold")
    if not (is_python or np.can_cast(array.dtype, dtype, "same_kind")):
        raise ArgumentError(f"has dtype {array.dtype}")
    if is_python and array.dtype.kind == "f" and dtype in INTEGERS:
        # numpy has made floats of a list that mixes sizes or kinds, and may have rounded integers.
        exact = np.array(source, object)
        least, greatest = integer_range(dtype)
        for number in exact.flat:
            if not least <= number <= greatest or number % 1:
                raise ArgumentError(f"holds {number}, which {dtype} cannot")
        return exact.astype(dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if converted.dtype.kind == "f" and array.dtype.kind == "f":
            return converted
        if converted.dtype.kind == "f" and is_python:
            is_same = np.isfinite(converted)
        else:
            is_same = (converted == array) & (converted.astype(array.dtype) == array)
    if not is_same.all():
        raise ArgumentError(f"holds {array[~is_same].flat[0]}, which {dtype} cannot")
    return converted
