"""Solving equations between types that have holes."""

import operator
from collections import deque
from collections.abc import Callable, Iterable

from relay_lite._walk import Task, each, run_task
from relay_lite.ir import types
from relay_lite.ir.dims import AnyDim, differ
from relay_lite.ir.types import FuncType, IncompleteType, TensorType, Type, TypeVar

has_holes: Callable[[Type], bool] = operator.attrgetter("has_holes")


class Unifier:
    """What is known of each hole, and the work that waits to know more."""

    def __init__(self) -> None:
        self._filled: dict[Type, Type] = {}
        self._waiting: dict[Type, list[Callable[[], None]]] = {}
        self._woken: deque[Callable[[], None]] = deque()
        self._foreign: dict[Type, set[str]] = {}

    def hole_without(self, dim_names: set[str]) -> Type:
        """A hole that takes `Any` for these symbols, whatever fills it."""
        self._foreign[hole := IncompleteType()] = dim_names
        return hole

    def find(self, t: Type) -> Type:
        """What `t` stands for, at its outermost level."""
        if not isinstance(t, IncompleteType):
            return t
        chain = []
        while isinstance(t, IncompleteType) and (value := self._filled.get(t)):
            chain.append(t)
            t = value
        for hole in chain[:-1]:
            self._filled[hole] = t
        return t

    def resolve(self, t: Type) -> Type:
        """`t`, with every filled hole replaced."""
        if t.has_holes and (t := self.find(t)).has_holes and t.children():
            return types.map_type(t, lambda part: part, self.find, has_holes)
        return t

    def holes(self, roots: Iterable[Type]) -> list[Type]:
        """The holes within `roots` that are still open."""
        found: list[Type] = []
        for root in filter(has_holes, map(self.find, roots)):
            parts = types.subtypes(root, self.find, has_holes)
            found += [part for part in parts if isinstance(part, IncompleteType)]
        return found

    def unify(self, lhs: Type, rhs: Type) -> bool:
        """Fills holes to make the two equal, and says whether that worked.

        A dynamic dimension fits any other: the interpreter checks each value as it runs.
        """
        pending = [(lhs, rhs)]
        seen: dict[tuple[int, int], object] = {}
        while pending:
            a, b = map(self.find, pending.pop())
            if a is b or (id(a), id(b)) in seen:
                continue
            seen[id(a), id(b)] = a, b  # Held, so that the ids are not used again.
            if isinstance(a, IncompleteType) or isinstance(b, IncompleteType):
                if not (self._fill(a, b) if isinstance(a, IncompleteType) else self._fill(b, a)):
                    return False
            elif isinstance(a, TensorType) and isinstance(b, TensorType):
                if a.dtype != b.dtype or (a.shape != b.shape and _shapes_differ(a, b)):
                    return False
            elif _outermost(a) != _outermost(b) or isinstance(a, TypeVar):
                return False
            else:
                parts: Iterable[Type] = b.children()
                if isinstance(a, FuncType) and isinstance(b, FuncType) and b.type_params:
                    parts = [
                        types.instantiate(self.resolve(t), b.type_params, a.type_params)
                        for t in parts
                    ]
                pending += zip(a.children(), parts, strict=True)
        return True

    def _fill(self, hole: Type, value: Type) -> bool:
        if value.has_holes and any(part is hole for part in self.holes([value])):
            return False
        if (foreign := self._foreign.get(hole)) and isinstance(value, IncompleteType):
            self._foreign[value] = foreign | self._foreign.get(value, set())
        elif foreign:
            value = types.forgetting(foreign, self.resolve(value))
        self._filled[hole] = value
        self._woken += self._waiting.pop(hole, ())
        return True

    def wait_for(self, holes: Iterable[Type], retry: Callable[[], None]) -> None:
        """Has `wake` call `retry` once any of `holes` is filled."""
        for hole in holes:
            self._waiting.setdefault(hole, []).append(retry)

    def wake(self) -> None:
        while self._woken:
            self._woken.popleft()()

    def join(self, a: Type, b: Type) -> Type:
        """The type that covers two unified types: `Any` wherever their dimensions are unlike."""
        a, b = self.resolve(a), self.resolve(b)
        return a if a == b else run_task(self._join(a, b))

    def _join(self, a: Type, b: Type) -> Task[Type]:
        if a == b:
            return a
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            pairs = zip(a.shape, b.shape, strict=True)
            return TensorType([x if x == y else AnyDim() for x, y in pairs], a.dtype)
        return a.with_children((yield each(map(self._join, a.children(), b.children()))))


def _shapes_differ(a: TensorType, b: TensorType) -> bool:
    return a.rank != b.rank or any(map(differ, a.shape, b.shape))


def _outermost(t: Type) -> object:
    return type(t), t.label(), len(t.children())
