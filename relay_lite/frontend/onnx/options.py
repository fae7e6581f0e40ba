"""The `opset`, `dtype` and `freeze_params` options of `from_onnx`, applied around the importer."""

import copy
from collections.abc import Mapping
from typing import Any

import attrs

from relay_lite.errors import ArgumentError
from relay_lite.frontend.common.specialization import NotKnownYet
from relay_lite.frontend.onnx.bindings import protos
from relay_lite.frontend.onnx.files import Model
from relay_lite.frontend.onnx.graph import import_model
from relay_lite.frontend.onnx.schemas import domain_of, type_proto
from relay_lite.ir.analysis import free_vars, nodes
from relay_lite.ir.expr import Constant, Function
from relay_lite.ir.module import IRModule
from relay_lite.runtime import ndarray
from relay_lite.runtime.dtypes import FLOATS, dtype_name

_LONGEST_SETTING = 16
"""A vector of floats that is no longer, and that the importer has consumed, may set a shape."""


def with_opset(model: Model, opset: int) -> Model:
    """The model, taken to be of another version of the standard operators."""
    proto = copy.deepcopy(model.proto)
    others = [entry for entry in model.proto.opset_import if domain_of(entry.domain)]
    proto.ClearField("opset_import")
    proto.opset_import.extend([protos.OperatorSetIdProto(domain="", version=opset), *others])
    return attrs.evolve(model, proto=proto)


def check_dtypes(main: Function, dtypes: Mapping[str, Any]) -> None:
    for param in main.params:
        own, name = getattr(param.type_annotation, "dtype", None), param.name_hint
        if own and name in dtypes and own != dtype_name(dtypes[name]):
            raise ArgumentError(f"the model declares input {name!r} as {own}, not {dtypes[name]}")


def unfrozen(
    model: Model, shapes: Mapping[str, Any], frozen: Function
) -> tuple[IRModule, dict[str, Any]]:
    """The model with weights as its last parameters, and their values.

    `frozen` is its `main` with them all as constants. Integers and scalars stay so, since types can
    depend on them, and so do floats that the importer needs to know, such as a resize's scales.
    """
    used = set(nodes(frozen))
    free = {
        name: weight
        for name, weight in model.weights.items()
        if weight.data.shape and weight.data.dtype in FLOATS
        if weight in used or len(weight.data.shape) > 1 or weight.data.shape[0] > _LONGEST_SETTING
    }
    # It is imported again, since the importer folds whatever it can into a weight.
    while True:
        try:
            mod, params = import_model(_with_inputs(model, free), shapes)
            break
        except NotKnownYet as waiting:
            if waiting.inputs.isdisjoint(free):
                raise
            free = {name: weight for name, weight in free.items() if name not in waiting.inputs}
    main = mod["main"]
    read = set(free_vars(main.body))
    weights = [param for param in main.params if param.name_hint in free and param in read]
    inputs = [param for param in main.params if param.name_hint not in free]
    mod["main"] = attrs.evolve(main, params=[*inputs, *weights])
    return mod, params | {w.name_hint: ndarray.array(free[w.name_hint].data) for w in weights}


def _with_inputs(model: Model, weights: Mapping[str, Constant]) -> Model:
    """The model, with inputs in the place of these weights."""
    proto = copy.deepcopy(model.proto)
    others = [value for value in model.proto.graph.input if value.name not in weights]
    declared = (
        protos.ValueInfoProto(name=n, type=type_proto(w.checked_type)) for n, w in weights.items()
    )
    proto.graph.ClearField("input")
    proto.graph.input.extend([*others, *declared])
    kept = {name: weight for name, weight in model.weights.items() if name not in weights}
    return attrs.evolve(model, proto=proto, weights=kept)
