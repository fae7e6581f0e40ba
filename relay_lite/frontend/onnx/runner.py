"""Running a model on whatever it is fed.

Most models are compiled once, for all sizes. One that cannot be imported without the values or the
shapes of some inputs is compiled when they are first seen. Which version a feed gets depends on
that feed alone, so no request changes how another is served.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from relay_lite.errors import ArgumentError, FailedAssertionError, RelayError, TypeCheckError
from relay_lite.frontend.common.specialization import NotKnownYet, Question
from relay_lite.frontend.onnx.bindings import protos
from relay_lite.frontend.onnx.feeds import Feed, Inputs, Shape, argument, result
from relay_lite.frontend.onnx.files import Model
from relay_lite.frontend.onnx.graph import import_model
from relay_lite.frontend.onnx.inputs import UnknownRank, declared_shape
from relay_lite.frontend.onnx.schemas import type_proto
from relay_lite.frontend.onnx.scope import LoopBodyError
from relay_lite.frontend.onnx.versions import KeyLocks, Recent
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType, Type
from relay_lite.runtime.ndarray import as_numpy

_MOST_VERSIONS, _MOST_NEEDS = 32, 256


@attrs.frozen(cache_hash=True)
class _Needs:
    """What an import has turned out to need of a feed."""

    values: frozenset[str] = frozenset()
    questions: tuple[Question, ...] = ()
    shapes: bool = False


_NOTHING = _Needs()


@attrs.frozen
class _Version:
    function: Callable[..., Any]
    names: Sequence[str]
    types: Sequence[Type]
    results: Sequence[Type]
    is_seeded: bool
    """Whether the function takes the run's number after the model's inputs."""

    @functools.cached_property
    def takes_tensors(self) -> bool:
        return all(isinstance(t, TensorType) for t in self.types)


class Runner:
    """Picks or compiles the version for each feed. Any number of threads may run it at once."""

    def __init__(self, model: Model, prepare: Callable[[IRModule], Callable[..., Any]]) -> None:
        self.model, self._prepare = _detached(model), prepare
        self.outputs = list(self.model.proto.graph.output)
        """As declared, but with the inferred types where the model leaves them out."""
        self.output_names = [output.name for output in self.outputs]
        self._inputs, self._compiling = Inputs(self.model), KeyLocks()
        self._is_static = all(map(_is_static, self._inputs.declared.values()))
        self._versions = Recent[_Version](_MOST_VERSIONS)
        self._further_needs = Recent[_Needs](_MOST_NEEDS)
        """For each key that was too little to compile for, what more the import asked."""
        self._run_numbers, self._unused_numbers = itertools.count(), list[int]()
        self.declared_version: _Version | None = None
        """The version for the inputs as they are declared, if that can be compiled with no feed."""
        try:
            first = self._made({}, _NOTHING, self._key({}, _NOTHING))
        except UnknownRank:
            return
        if isinstance(first, _Version):
            self.declared_version = None if self._inputs.unranked else first
            self.outputs = list(map(_filled_in, self.outputs, first.results))

    def run(self, feed: Feed) -> list[Any]:
        """Arrays, lists of them for sequences, and None for an empty optional."""
        try:
            if self.declared_version and feed.keys() == self._inputs.required.keys():
                # The executable checks its arguments anyway, so only a feed that it refuses needs
                # a closer look: that may get another version, or a better error.
                try:
                    return self._results(self.declared_version, feed)
                except ArgumentError:
                    pass
            feed = self._inputs.completed(feed)
            return self._results(self._version(feed, _NOTHING), feed)
        except FailedAssertionError:
            if self._is_static:
                raise
        # These sizes break what the import assumed of open ones, so they get their own version.
        feed = self._inputs.completed(feed)
        return self._results(self._version(feed, _Needs(shapes=True)), feed)

    def _results(self, version: _Version, feed: Feed) -> list[Any]:
        args: Iterable[Any] = map(feed.__getitem__, version.names)
        if not version.takes_tensors:
            args = map(argument, version.names, args, version.types)
        whole = self._numbered(version, args) if version.is_seeded else version.function(*args)
        return list(map(result, whole)) if len(self.output_names) > 1 else [result(whole)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.model, self._prepare)

    def _numbered(self, version: _Version, args: Iterable[Any]) -> Any:
        """A run that fails leaves its number to the next, so it changes no later draw."""
        try:
            number = self._unused_numbers.pop()
        except IndexError:
            number = next(self._run_numbers)
        try:
            return version.function(*args, number)
        except BaseException:
            self._unused_numbers.append(number)
            raise

    def _version(self, feed: Feed, needs: _Needs) -> _Version:
        is_checked = False
        while True:
            if (found := self._kept(key := self._key(feed, needs))) is None:
                self._inputs.check(feed)
                with self._compiling[key]:
                    if (found := self._kept(key)) is None:
                        is_checked = is_checked or self._check_shapes(feed, needs)
                        found = self._made(feed, needs, key)
            if isinstance(found, _Version):
                return found
            needs = found

    def _kept(self, key: Hashable) -> _Version | _Needs | None:
        return self._versions.get(key) or self._further_needs.get(key)

    def _key(self, feed: Feed, needs: _Needs) -> Hashable:
        """All that an import takes from the feed."""
        shapes = self._shapes(feed, needs)
        if needs is _NOTHING and not shapes and len(feed) <= len(self._inputs.required):
            return None
        values = (as_numpy(feed[name]) for name in sorted(needs.values))
        return (
            needs,
            tuple((x.dtype, x.shape, x.tobytes()) for x in values),
            tuple(shapes.items()),
            tuple(_answers(feed, needs).values()),
            frozenset(feed.keys() - self._inputs.required.keys()),
        )

    def _shapes(self, feed: Feed, needs: _Needs) -> dict[str, Shape]:
        """The shapes of the inputs that are not imported as they are declared."""
        inputs = self._inputs
        # Exporters do give one name to dimensions that differ.
        is_untied = needs.shapes or inputs.broken_tie(feed, needs.values)
        if not (names := sorted(feed) if is_untied else inputs.unranked):
            return {}
        shape_of = inputs.actual_shape if needs.shapes else inputs.open_shape
        return {
            name: shape_of(name, feed[name])
            for name in names
            if name in feed and name not in needs.values
        }

    def _check_shapes(self, feed: Feed, needs: _Needs) -> bool:
        """Refuses a feed whose shapes do not fit the operators, before anything is compiled for it.

        Importing at those very shapes applies each type rule to them, and stops at the first that
        fails. The result says whether that settled it.
        """
        if needs.shapes or self._is_static:
            return False  # The version's own import does the same.
        # With a flag's value, only the branch that it takes is imported.
        flags = {name for name, x in feed.items() if _is_flag(self._inputs.declared[name], x)}
        try:
            self._imported(feed, _Needs(needs.values | flags, shapes=True))
        except LoopBodyError:
            return False
        except TypeCheckError as problem:
            if tie := self._inputs.broken_tie(feed, needs.values):
                problem.args = (f"{problem}\nThe model's dimension {tie}.",)
            raise
        except RelayError:
            return False
        return True

    def _made(self, feed: Feed, needs: _Needs, key: Hashable) -> _Version | _Needs:
        """Compiles a version, or learns what more that takes. Either is kept under the key."""
        try:
            mod, extra = self._imported(feed, needs)
        except NotKnownYet as waiting:
            self._further_needs.put(key, further := self._grown(needs, waiting))
            return further
        params, t = mod["main"].params[: -1 if extra else None], mod["main"].body.checked_type
        results = t.children() if len(self.outputs) > 1 else [t]
        names, types = [p.name_hint for p in params], [p.checked_type for p in params]
        made = _Version(self._prepare(mod), names, types, results, bool(extra))
        self._versions.put(key, made)
        return made

    def _imported(self, feed: Feed, needs: _Needs) -> tuple[IRModule, Mapping[str, Any]]:
        fixed = {name: self._inputs.constant(name, feed[name]) for name in needs.values}
        # An initializer that is also an input is a default, which the feed may replace.
        kept = {name: x for name, x in self.model.weights.items() if name not in feed}
        model = attrs.evolve(self.model, weights=kept | fixed)
        return import_model(model, self._shapes(feed, needs), _answers(feed, needs))

    def _grown(self, needs: _Needs, waiting: NotKnownYet) -> _Needs:
        if not waiting.inputs <= self._inputs.tensors:
            raise waiting
        if waiting.inputs:
            grown = attrs.evolve(needs, values=needs.values | waiting.inputs)
        elif waiting.question is not None:
            grown = attrs.evolve(needs, questions=(*needs.questions, waiting.question))
        elif not needs.shapes and not all(map(_is_static, self.model.inputs)):
            grown = attrs.evolve(needs, shapes=True)
        else:  # What is left of the dynamic dimensions may come from sizes that are fed.
            lists = {value.name for value in self.model.inputs if _could_be_sizes(value)}
            grown = attrs.evolve(needs, values=needs.values | lists)
        if grown == needs:
            raise waiting
        return grown


def _detached(model: Model) -> Model:
    """The model with a `proto` of its own, since the caller may go on to edit the one it gave."""

    def fields(message: Any, *left_out: str) -> dict[str, Any]:
        return {key.name: value for key, value in message.ListFields() if key.name not in left_out}

    graph = protos.GraphProto(**fields(model.proto.graph, "initializer", "sparse_initializer"))
    return attrs.evolve(model, proto=protos.ModelProto(graph=graph, **fields(model.proto, "graph")))


def _answers(feed: Feed, needs: _Needs) -> dict[Question, bool]:
    def shape_of(name: str) -> tuple[int, ...]:
        return tuple(feed[name].shape) if name in feed else ()

    return {question: question.answer(shape_of) for question in needs.questions}


def _is_static(value: protos.ValueInfoProto) -> bool:
    shape = declared_shape(value)
    return shape is not None and all(isinstance(size, int) for size in shape)


def _is_flag(value: protos.ValueInfoProto, fed: Any) -> bool:
    return value.type.tensor_type.elem_type == protos.TensorProto.BOOL and math.prod(fed.shape) == 1


def _could_be_sizes(value: protos.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    is_integer = tensor.elem_type in (protos.TensorProto.INT32, protos.TensorProto.INT64)
    return is_integer and _is_static(value) and len(tensor.shape.dim) <= 1


def _filled_in(output: protos.ValueInfoProto, t: Type) -> protos.ValueInfoProto:
    if output.type.WhichOneof("value") not in (None, "tensor_type"):
        return output
    is_whole = output.type.tensor_type.HasField("shape")
    return output if is_whole else protos.ValueInfoProto(name=output.name, type=type_proto(t))
