"""What compiling gives, as a table for JSON, with its code and its tensors apart.

Only the release that wrote a table reads it, so this follows the classes as they are. A
row is an instance: its number, its class, its fields and, for an expression, its type. Rows come
after those that they refer to, but for the cycles that recursion makes in bytecode. A value is a
scalar, or a list that starts with its kind. Unlike a pickle, a table can name no class but ours,
and reading it calls no function that it names.

What only an error or a profile needs is *deferred*: it lies in a second table, which is decoded
when some part of it is first used. So starting a program imports no operator.
"""

import enum
import importlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any

import attrs
import numpy as np

from relay_lite._walk import collector_paused, post_order
from relay_lite.errors import FileFormatError, InternalError
from relay_lite.ir.dims import Interned
from relay_lite.ir.expr import Expr, Op, type_if_known, typed
from relay_lite.ir.records import Attrs, DictAttrs
from relay_lite.ir.span import SourceName
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.forking import Lock
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.target import Target
from relay_lite.runtime.views import View, as_view

DEFERRED = {"deferred": True}
"""The metadata of a field that a run does not read unless it fails. A stand-in takes its place,
which has the value's attributes and items."""

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "frozenset": frozenset}
_PACKAGE = "relay_lite."
_REARRANGERS = {f.__name__: f for f in (np.pad, np.reshape, np.swapaxes, np.transpose)}
"""What packs a weight, besides our own functions."""


def compressed(table: object) -> bytes:
    return zlib.compress(json.dumps(table, separators=(",", ":")).encode(), 1)


def decompressed(data: bytes | Array) -> Any:
    return json.loads(zlib.decompress(bytes(data)))


@collector_paused()
def encoded(root: object, store: Callable[[Array], Any]) -> dict[str, Any]:
    """`store` takes a span of bytes, and gives the number or the name that stands for it."""
    encoder = _Encoder(store)
    table, count = encoder.table(lambda: encoder.value(root)), len(encoder.instances)
    if deferred := encoder.deferred:
        encoder.deferred, encoder.spans = None, set()
        rest = encoder.table(lambda: encoder.value(deferred))
        shared = {n for own in encoder.references.values() for n in own if n < count}
        spans = sorted(encoder.spans)
        table["deferred"] = [encoder.value(compressed(rest)), sorted(shared), spans]
    return table


class _Encoder:
    def __init__(self, store: Callable[[Array], Any]) -> None:
        self._store = store
        self._numbers: dict[int, int] = {}
        self.classes: dict[str, int] = {}
        self.instances: list[Any] = []
        self.references: dict[int, list[int]] = {}
        """Those of each instance of the latest table, and under -1 those of its root."""
        self.spans: set[int] = set()
        self.deferred: list[Any] | None = []

    def table(self, encode_root: Callable[[], Any]) -> dict[str, Any]:
        """It has the instances that no earlier table has."""
        first, self._latest, self.classes = len(self.instances), list[int](), {}
        self.references, root, rows = {-1: self._latest}, encode_root(), dict[int, Any]()
        while (number := first + len(rows)) < len(self.instances):
            self._latest = self.references[number] = []
            rows[number] = [number, *self.row(self.instances[number])]
        order = post_order(-1, self.references.__getitem__, skip=range(first))
        ordered = [rows[number] for number in order if number >= 0]
        return {"classes": list(self.classes), "rows": ordered, "root": root}

    def row(self, instance: Any) -> list[Any]:
        fields = []
        for field in (field for field in attrs.fields(type(instance)) if field.init):
            given = getattr(instance, field.name)
            given = given._value() if type(given) is _StandIn else given
            if "deferred" in field.metadata and given != [] and self.deferred is not None:
                fields.append(["deferred", len(self.deferred)])
                self.deferred.append(given)
            else:
                fields.append(self.value(given))
        known = type_if_known(instance) if isinstance(instance, Expr) else None
        return [self._class(type(instance)), fields, self.value(known)]

    def _span(self, span: Array) -> Any:
        self.spans.add(number := self._store(span))
        return number

    def _class(self, cls: type) -> int:
        return self.classes.setdefault(_name_of(cls), len(self.classes))

    def value(self, given: Any) -> Any:
        match given:
            case enum.Enum():
                return ["member", self._class(type(given)), given.name]
            case None | int() | float() | str():
                return given
            case frozenset():  # Its own order changes from process to process.
                return ["frozenset", *sorted(map(self.value, given), key=repr)]
            case list() | tuple() if type(given).__name__ in _CONTAINERS:
                return [type(given).__name__, *map(self.value, given)]
            case Mapping():
                kind = "attributes" if isinstance(given, DictAttrs) else "dict"
                return [kind, *map(self.value, given.items())]
            case range():
                return ["range", given.start, given.stop]
            case bytes():
                return ["bytes", self._span(np.frombuffer(given, np.uint8))]
            case np.ndarray():
                span, view = as_view(given)
                return ["array", self._span(span), *view]
            case np.generic():
                return ["scalar", self.value(np.asarray(given))]
            case NDArray():
                return ["tensor", self.value(given._array)]
            case type():
                return ["class", self._class(given)]
            case Device():
                return ["device", given.device_type, given.device_id]
            case Target():
                return ["target", str(given), self.value(given.host)]
            case SourceName():
                return ["source", given.name]  # Its lines may be a whole model.
            case Op():
                return ["op", given.name]
            case Attrs():
                declared: Any = given
                return ["call", declared.op.name, self.value({**declared})]
            case _ if any(given is function for function in _REARRANGERS.values()):
                return ["numpy", given.__name__]
            case FunctionType():
                return ["function", _name_of(given)]
        if not attrs.has(type(given)):
            raise InternalError(f"compiled code cannot hold a {type(given).__name__}")
        if id(given) not in self._numbers:
            self._numbers[id(given)] = len(self.instances)
            self.instances.append(given)
        self._latest.append(self._numbers[id(given)])
        return ["instance", self._numbers[id(given)]]


@collector_paused()
def decoded(table: Mapping[str, Any], fetch: Callable[[Any], Array]) -> Any:
    """`fetch` gives back the span of bytes that was stored under a number."""
    decoder = _Decoder(fetch, {}, rest := _DeferredTable())
    root = decoder.table(table)
    if "deferred" in table:
        # It takes only what it needs, or it would keep the weights alive from within a cycle.
        text, shared, spans = table["deferred"]
        rest.text, rest.spans = decoder.value(text), {number: fetch(number) for number in spans}
        rest.instances = {number: decoder.instances[number] for number in shared}
    return root


class _DeferredTable:
    text: bytes
    spans: dict[int, Array]
    instances: dict[int, Any]

    def __init__(self) -> None:
        self._values: list[Any] | None = None
        self._decoding = Lock()

    def __getitem__(self, position: int) -> Any:
        with self._decoding:
            if self._values is None:
                decoder = _Decoder(self.spans.__getitem__, dict(self.instances), self)
                self._values = decoder.table(decompressed(self.text))
            return self._values[position]


class _StandIn:
    def __init__(self, table: _DeferredTable, position: int) -> None:
        self._table, self._position = table, position

    def _value(self) -> Any:
        return self._table[self._position]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._value(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._value()[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._value()

    def __len__(self) -> int:
        return len(self._value())

    def __bool__(self) -> bool:
        return bool(self._value())


class _Decoder:
    def __init__(
        self, fetch: Callable[[int], Array], instances: dict[int, Any], rest: _DeferredTable
    ) -> None:
        self._fetch, self.instances, self._rest = fetch, instances, rest

    def table(self, table: Mapping[str, Any]) -> Any:
        self._classes, rows = [_named(name, type) for name in table["classes"]], table["rows"]
        self.instances |= {row[0]: object.__new__(self._classes[row[1]]) for row in rows}
        for number, kind, fields, known in rows:
            if issubclass(cls := self._classes[kind], Interned):  # These are in no cycle.
                self.instances[number] = cls(*map(self.value, fields))
            else:
                self.instances[number].__init__(*map(self.value, fields))
            if known:
                typed(self.instances[number], self.value(known))
        return self.value(table["root"])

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
                return self._fetch(parts[0]).tobytes()
            case "array":
                return View(*parts[1:]).of(self._fetch(parts[0]))
            case "deferred":
                return _StandIn(self._rest, parts[0])
            case "scalar":
                return self.value(parts[0])[()]
            case "numpy":
                return _REARRANGERS[parts[0]]
            case "function":
                return _named(parts[0], FunctionType)
            case "tensor":
                return NDArray(self.value(parts[0]))
            case "class":
                return self._classes[parts[0]]
            case "device":
                return Device(*parts)
            case "target":
                return Target(parts[0], self.value(parts[1]))
            case "source":
                return SourceName(parts[0], lines=())
            case "op":
                return Op.get(parts[0])
        return Op.get(parts[0]).declaration(**self.value(parts[1]))


def _name_of(definition: type | FunctionType) -> str:
    module, own = definition.__module__, definition.__qualname__
    if not (module.startswith(_PACKAGE) and own.isidentifier()):
        raise InternalError(f"compiled code cannot refer to {module}.{own}")
    return f"{module.removeprefix(_PACKAGE)}:{own}"


def _named(name: str, kind: type) -> Any:
    module, _, own = name.partition(":")
    found = getattr(importlib.import_module(_PACKAGE + module), own)
    if not (isinstance(found, kind) and found.__module__.startswith(_PACKAGE)):
        raise FileFormatError(f"compiled code cannot refer to {name}")
    return found
