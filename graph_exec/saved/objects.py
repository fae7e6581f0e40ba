"""An image as a table for JSON, with its code and its tensors apart.

Only the release that wrote a table reads it, so this follows the image's classes as they are. A
row is an instance: its number, its class, its fields and, for an expression, its type. Rows come
after those that they refer to, but for the cycles that recursion makes in bytecode. A value is a
scalar, or a list that starts with its kind. No function can be named, and no class but ours.
"""

import enum
import importlib
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from relay_lite._walk import post_order
from relay_lite.errors import FileFormatError, InternalError
from relay_lite.graph_exec.saved.container import Reader, Writer
from relay_lite.ir.expr import Expr, Op, type_if_known, typed
from relay_lite.ir.records import Attrs, DictAttrs
from relay_lite.ir.span import SourceName
from relay_lite.runtime.devices import Device
from relay_lite.runtime.ndarray import NDArray

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "frozenset": frozenset}
_PACKAGE = "relay_lite."


def encoded(root: object, writer: Writer) -> dict[str, Any]:
    encoder = _Encoder(writer)
    value, rows = encoder.value(root), []
    for number, instance in enumerate(encoder.instances):  # It grows.
        encoder.references.append([])
        rows.append([number, *encoder.row(instance)])
    order = [*post_order(-1, lambda number: encoder.references[number + 1])][:-1]
    return {"classes": list(encoder.classes), "rows": [rows[n] for n in order], "root": value}


class _Encoder:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._numbers: dict[int, int] = {}
        self.classes: dict[str, int] = {}
        self.instances: list[Any] = []
        self.references: list[list[int]] = [[]]
        """Those of the root, and then of each instance."""

    def row(self, instance: Any) -> list[Any]:
        fields = [getattr(instance, f.name) for f in attrs.fields(type(instance)) if f.init]
        known = type_if_known(instance) if isinstance(instance, Expr) else None
        return [self._class(type(instance)), list(map(self.value, fields)), self.value(known)]

    def _class(self, cls: type) -> int:
        if not cls.__module__.startswith(_PACKAGE):
            raise InternalError(f"an image cannot hold a {cls.__name__}")
        name = f"{cls.__module__.removeprefix(_PACKAGE)}:{cls.__name__}"
        return self.classes.setdefault(name, len(self.classes))

    def value(self, given: Any) -> Any:
        match given:
            case enum.Enum():
                return ["member", self._class(type(given)), given.name]
            case None | int() | float() | str():
                return given
            case list() | tuple() | frozenset():
                return [type(given).__name__, *map(self.value, given)]
            case Mapping():
                kind = "attributes" if isinstance(given, DictAttrs) else "dict"
                return [kind, *map(self.value, given.items())]
            case range():
                return ["range", given.start, given.stop]
            case bytes():
                return ["bytes", self._writer.stretch(given)]
            case np.ndarray():
                return ["array", self._writer.tensor(given)]
            case NDArray():
                return ["tensor", self.value(given._array)]
            case type():
                return ["class", self._class(given)]
            case Device():
                return ["device", given.device_type, given.device_id]
            case SourceName():
                return ["source", given.name]  # Its lines may be a whole model.
            case Op():
                return ["op", given.name]
            case Attrs():
                declared: Any = given
                return ["call", declared.op.name, self.value({**declared})]
        if id(given) not in self._numbers:
            self._numbers[id(given)] = len(self.instances)
            self.instances.append(given)
        self.references[-1].append(self._numbers[id(given)])
        return ["instance", self._numbers[id(given)]]


def decoded(table: Mapping[str, Any], reader: Reader) -> Any:
    decoder = _Decoder(table, reader)
    for number, _, fields, known in table["rows"]:
        decoder.instances[number].__init__(*map(decoder.value, fields))
        if known:
            typed(decoder.instances[number], decoder.value(known))
    return decoder.value(table["root"])


class _Decoder:
    def __init__(self, table: Mapping[str, Any], reader: Reader) -> None:
        self._reader, self._classes = reader, list(map(_class_named, table["classes"]))
        self.instances = {row[0]: object.__new__(self._classes[row[1]]) for row in table["rows"]}

    def value(self, given: Any) -> Any:
        if type(given) is not list:
            return given
        kind, *parts = given
        match kind:
            case "instance":
                return self.instances[parts[0]]
            case "list" | "tuple" | "frozenset":
                return _CONTAINERS[kind](map(self.value, parts))
            case "dict":
                return dict(map(self.value, parts))
            case "attributes":
                return DictAttrs(dict(map(self.value, parts)))
            case "member":
                return self._classes[parts[0]][parts[1]]
            case "range":
                return range(*parts)
            case "bytes":
                return self._reader.stretch(parts[0]).tobytes()
            case "array":
                return self._reader.tensor(parts[0])
            case "tensor":
                return NDArray(self.value(parts[0]))
            case "class":
                return self._classes[parts[0]]
            case "device":
                return Device(*parts)
            case "source":
                return SourceName(parts[0], lines=())
            case "op":
                return Op.get(parts[0])
        return Op.get(parts[0]).declaration(**self.value(parts[1]))


def _class_named(name: str) -> Any:
    module, _, own = name.partition(":")
    found = getattr(importlib.import_module(_PACKAGE + module), own)
    if not (isinstance(found, type) and found.__module__.startswith(_PACKAGE)):
        raise FileFormatError(f"an executable cannot hold a {name}")
    return found
