"""Solving equations between types that have holes."""

from collections import deque
from collections.abc import Callable, Iterable

from relay_lite._walk import Task, each, run_task
from relay_lite.ir import types
from relay_lite.ir.dims import AnyDim, differ
from relay_lite.ir.types import FuncType, IncompleteType, TensorType, Type, TypeVar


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
        chain = []
        while isinstance(t, IncompleteType) and t in self._filled:
            chain.append(t)
            t = self._filled[t]
        for hole in chain:
            self._filled[hole] = t
        return t

    def resolve(self, t: Type) -> Type:
        """`t`, with every filled hole replaced."""
        t = self.find(t)
        return types.map_type(t, lambda part: part, self.find, _has_holes) if t.has_holes else t

    def holes(self, roots: Iterable[Type]) -> list[Type]:
        """The holes within `types` that are still open."""
        walks = (types.subtypes(t, self.find, _has_holes) for t in roots if t.has_holes)
        return [part for parts in walks for part in parts if isinstance(part, IncompleteType)]

    def unify(self, lhs: Type, rhs: Type) -> bool:
        """Fills holes to make the two equal, and says whether that worked.

        A dynamic dimension fits any other: the interpreter checks each value as it runs.
        """
        pending = [(lhs, rhs)]
        seen: dict[tuple[int, int], object] = {}
        while pending:
            pair = a, b = tuple(map(self.find, pending.pop()))
            if a is b or (id(a), id(b)) in seen:
                continue
            seen[id(a), id(b)] = pair  # Held, so that the ids are not used again.
            if isinstance(a, IncompleteType) or isinstance(b, IncompleteType):
                if not (self._fill(a, b) if isinstance(a, IncompleteType) else self._fill(b, a)):
                    return False
            elif isinstance(a, TensorType) and isinstance(b, TensorType):
                if (a.dtype, a.rank) != (b.dtype, b.rank) or any(map(differ, a.shape, b.shape)):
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
        if any(part is hole for part in self.holes([value])):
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
        return run_task(self._join(self.resolve(a), self.resolve(b)))

    def _join(self, a: Type, b: Type) -> Task[Type]:
        if a == b:
            return a
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            pairs = zip(a.shape, b.shape, strict=True)
            return TensorType([x if x == y else AnyDim() for x, y in pairs], a.dtype)
        return a.with_children((yield each(map(self._join, a.children(), b.children()))))


def _has_holes(t: Type) -> bool:
    return t.has_holes


def _outermost(t: Type) -> object:
    return type(t), t.label(), len(t.children())
