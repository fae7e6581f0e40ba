"""The text of types, numbers and attributes."""

import json
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from relay_lite._walk import Task, each, run_task
from relay_lite.ir import types
from relay_lite.ir.expr import Constant
from relay_lite.ir.types import Type

_SUFFIXES = {
    "bool": "",
    "int16": "i16",
    "int32": "",
    "int64": "i64",
    "float16": "f16",
    "float32": "f",
    "float64": "f64",
}


def scalar_text(constant: Constant) -> str | None:
    """A constant as a literal that reads back exactly, if the format has one for it."""
    data = constant.data
    if data.shape or data.dtype not in _SUFFIXES:
        return None
    # numpy writes the fewest digits that identify the value in its own dtype.
    return str(np.asarray(data)[()]).removesuffix(".0") + _SUFFIXES[data.dtype]


def attribute_text(value: Any) -> str:
    match value:
        case str():
            return json.dumps(value, ensure_ascii=False)
        case float():
            return repr(value).removesuffix(".0") + "f"
        case tuple() | list():
            return f"[{', '.join(map(attribute_text, value))}]"
    return str(value)


def call_attributes(record: Any) -> list[str]:
    """`name=value` for each attribute that is not at its default."""
    fields = attrs.fields(type(record)) if record is not None else ()
    changed = (field.name for field in fields if getattr(record, field.name) != field.default)
    return [f"{name}={attribute_text(getattr(record, name))}" for name in changed]


def tuple_text(fields: list[str]) -> str:
    return f"({fields[0]},)" if len(fields) == 1 else f"({', '.join(fields)})"


def generics_text(names: list[str]) -> str:
    return f"[{', '.join(names)}]" if names else ""


def type_text(root: Type, name_of: Callable[[types.TypeVar], str]) -> str:
    def text(t: Type) -> Task[str]:
        parts: list[str] = yield each(map(text, t.children()))
        match t:
            case types.TensorType(shape, dtype):
                return f"Tensor[({', '.join(map(str, shape))}), {dtype}]" if shape else dtype
            case types.TupleType():
                return tuple_text(parts)
            case types.FuncType():
                generics = generics_text([name_of(param) for param in t.type_params])
                return f"fn {generics}({', '.join(parts[:-1])}) -> {parts[-1]}"
            case types.RefType():
                return f"ref({parts[0]})"
            case types.TypeCall():
                return f"{parts[0]}[{', '.join(parts[1:])}]"
            case types.TypeVar():
                return name_of(t)
            case types.GlobalTypeVar():
                return t.name_hint
            case types.ObjectType():
                return "Object"
        return "_"

    return run_task(text(root))
