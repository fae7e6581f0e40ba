"""The options of Relay's `from_onnx` that the importer has no need of itself."""

from collections.abc import Mapping
from typing import Any

import attrs
import onnx

from relay_lite.errors import ArgumentError
from relay_lite.frontend.onnx.files import Model
from relay_lite.frontend.onnx.schemas import domain_of
from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Constant, Function, Var
from relay_lite.runtime import ndarray
from relay_lite.runtime.dtypes import dtype_name


def with_opset(model: Model, opset: int) -> Model:
    """The model, taken to be of another version of the standard operators."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    others = [entry for entry in model.proto.opset_import if domain_of(entry.domain)]
    proto.ClearField("opset_import")
    proto.opset_import.extend([onnx.helper.make_opsetid("", opset), *others])
    return attrs.evolve(model, proto=proto)


def check_dtypes(main: Function, dtypes: Mapping[str, Any]) -> None:
    for param in main.params:
        own, name = getattr(param.type_annotation, "dtype", None), param.name_hint
        if own and name in dtypes and own != dtype_name(dtypes[name]):
            raise ArgumentError(f"the model declares input {name!r} as {own}, not {dtypes[name]}")


def unfrozen(main: Function, weights: Mapping[str, Constant]) -> tuple[Function, dict[str, Any]]:
    """`main` with its weights as parameters, and their values.

    Integers and scalars stay, since types can depend on them, and so does what was folded.
    """
    used = set(nodes(main))
    params = {
        weight: Var(name, weight.checked_type)
        for name, weight in weights.items()
        if weight in used and weight.data.shape and weight.data.dtype.startswith("float")
    }
    body = replaced(main.body, params)
    values = {param.name_hint: ndarray.array(weight.data) for weight, param in params.items()}
    return attrs.evolve(main, params=[*main.params, *params.values()], body=body), values
