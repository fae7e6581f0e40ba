"""The parameters of `main`, from the inputs that a model declares and the caller's `shape`."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from relay_lite.errors import ArgumentError, UnknownNameError, UnsupportedError
from relay_lite.frontend.onnx.files import dtype_of
from relay_lite.ir.dims import AnyDim
from relay_lite.ir.expr import Var
from relay_lite.ir.types import TensorType
from relay_lite.typecheck.arguments import listed

_Shape: TypeAlias = list[int | str]
_UNNAMED = "?"


def parameters(inputs: Sequence[onnx.ValueInfoProto], given: Mapping[str, Any]) -> list[Var]:
    declared = {value.name: _declared_shape(value) for value in inputs}
    if not isinstance(given, Mapping):
        raise ArgumentError(
            f"shape must map input names to shapes; they are {listed(list(declared))}"
        )
    chosen = {name: _given_shape(name, shape, declared) for name, shape in given.items()}
    for value in inputs:
        if not value.type.HasField("tensor_type"):
            raise UnsupportedError(f"input {value.name!r} is not a tensor")
    if unranked := [name for name in declared if declared[name] is None and name not in chosen]:
        raise ArgumentError(
            f"the model does not declare the rank of {', '.join(map(repr, unranked))}: "
            "give it in `shape=`, with a size or a name for each dimension"
        )
    fixed = _fixed_names(declared, chosen)
    shapes = {name: [fixed.get(d, d) for d in shape or ()] for name, shape in declared.items()}
    shapes = _all_named(shapes | chosen)
    dtypes = (dtype_of(v.type.tensor_type.elem_type, f"input {v.name!r}") for v in inputs)
    return [
        Var(value.name, TensorType(shapes[value.name], dtype))
        for value, dtype in zip(inputs, dtypes, strict=True)
    ]


def _declared_shape(value: onnx.ValueInfoProto) -> _Shape | None:
    """None if even the rank is open."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else str(dim.dim_param) or _UNNAMED
        for dim in tensor.shape.dim
    ]


def _given_shape(name: str, shape: Any, declared: Mapping[str, _Shape | None]) -> _Shape:
    if name not in declared:
        raise UnknownNameError(f"the model has no input {name!r}; it has {listed(list(declared))}")
    is_list = isinstance(shape, Sequence) and not isinstance(shape, str)
    if not is_list or not all(
        int(dim) >= 0 if isinstance(dim, numbers.Integral) else isinstance(dim, str | AnyDim)
        for dim in shape
    ):
        raise ArgumentError(
            f"the shape of input {name!r} must be a list of sizes, names and Any(), not {shape!r}"
        )
    result: _Shape = [
        int(dim) if isinstance(dim, numbers.Integral) else str(dim) or _UNNAMED for dim in shape
    ]
    if (own := declared[name]) is not None:
        pairs = zip(own, result, strict=False)
        if len(own) != len(result) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ArgumentError(f"input {name!r} is {_shape_text(own)}, not {_shape_text(result)}")
    return result


def _shape_text(shape: _Shape) -> str:
    return f"({', '.join(map(str, shape))})"


def _fixed_names(
    declared: Mapping[str, _Shape | None], chosen: Mapping[str, _Shape]
) -> dict[int | str, int]:
    """The size that the caller gave each of the model's names."""
    seen: dict[str, set[int | str]] = {}
    for name, shape in chosen.items():
        for own, dim in zip(declared[name] or (), shape, strict=False):
            if isinstance(own, str) and own != _UNNAMED:
                seen.setdefault(own, set()).add(dim)
    # Exporters do reuse one name for unrelated dimensions, so a name with two sizes fixes nothing.
    return {
        own: size for own, (size, *others) in seen.items() if isinstance(size, int) and not others
    }


def _all_named(shapes: Mapping[str, _Shape]) -> dict[str, _Shape]:
    """With a name of its own, an open dimension keeps the shapes that follow from it exact."""
    taken = {dim for shape in shapes.values() for dim in shape}

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    return {
        name: [fresh(f"{name}_{axis}") if d == _UNNAMED else d for axis, d in enumerate(shape)]
        for name, shape in shapes.items()
    }
