"""What is decided for a whole program: which calls to inline, and what code each function gets.

A function's code takes what it captures as further arguments. What is the same in every run, such
as a weight or a function, is built in instead, and so is an argument like that which a recursion
only passes along. So `foldl(f, ...)` becomes a loop with `f` inlined, and weights get packed.
"""

import functools
import itertools
from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import Any

import attrs

from relay_lite.graph_exec.executable.guards import symbols_in
from relay_lite.graph_exec.vm.bytecode import BytecodeFunction, Register
from relay_lite.graph_exec.vm.lowering.values import KnownFunction, Value, identity
from relay_lite.graph_exec.vm.lowering.writer import scalar_dtype
from relay_lite.ir import adt
from relay_lite.ir.analysis import nodes, use_counts
from relay_lite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Op, Var, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.scopes import Scopes
from relay_lite.ir.types import TensorType, Type, dim_names
from relay_lite.typecheck.checker import constructor_function
from relay_lite.typecheck.shapes import has_dynamic_shapes
from relay_lite.typecheck.signature import Signature

_MOST_SPECIALISATIONS = 16


@attrs.frozen(eq=False)
class Lifted:
    """A function as code. That takes the open arguments, the open captures, and then the sizes."""

    code: BytecodeFunction
    known: KnownFunction
    built_in: Mapping[int, Value]
    """Arguments, by position."""
    open_captures: Mapping[Expr, TensorType | None]
    symbols: tuple[str, ...]


@attrs.frozen
class _Facts:
    size: int
    is_recursive: bool
    passed_along: frozenset[int]
    """The parameters that each of its calls of itself gets unchanged."""


class Lifter:
    def __init__(self, mod: IRModule) -> None:
        self.mod = mod
        self.has_dynamic_shapes = has_dynamic_shapes(mod)
        self.numbers = itertools.count()
        self.codes: list[BytecodeFunction] = []
        self.unwritten: deque[Lifted] = deque()
        self.unwritten_entries: deque[tuple[BytecodeFunction, Lifted]] = deque()
        size = sum(1 for function in mod.functions.values() for _ in nodes(function))
        self._inlining_budget = 4 * size + 3000  # Or nested calls could grow it exponentially.
        self._called: set[KnownFunction] = set()
        self._lifted: dict[Hashable, Lifted] = {}
        self._versions: Counter[Function] = Counter()
        self._names: Counter[str] = Counter()
        self._entries: dict[Lifted, BytecodeFunction] = {}
        self._facts: dict[Function, _Facts] = {}
        self._globals: dict[Expr, KnownFunction] = {}
        self._positions = functools.cache(
            lambda s: {n: i for i, n in enumerate(nodes(s.top.result))}
        )
        self.mentioned_dims = _MentionedDims()

    def global_value(self, atom: GlobalVar | adt.Constructor) -> KnownFunction:
        if atom not in self._globals:
            if isinstance(atom, GlobalVar):
                function = self.mod[atom]
                self._facts[function] = _facts_of(function, atom)
            else:
                function = constructor_function(self.mod, atom)
            self._globals[atom] = KnownFunction(function, Scopes(function), atom.name_hint)
        return self._globals[atom]

    def captures(self, function: Function, scopes: Scopes) -> list[Expr]:
        """In an order that is the same from one compile to the next."""
        return sorted(scopes.captures[function], key=self._positions(scopes).__getitem__)

    def facts(self, known: KnownFunction) -> _Facts:
        if known.function not in self._facts:
            self._facts[known.function] = _facts_of(known.function, known.itself)
        return self._facts[known.function]

    def inlines(self, known: KnownFunction, call: Call) -> bool:
        """Whether to inline a call, and if so charges its size to the budget. The first call of a
        function that is written in its place copies nothing."""
        if call.op is known.function and known.itself is None and known not in self._called:
            self._called.add(known)
            return True
        if self._inlining_budget <= 0:
            return False
        facts = self.facts(known)
        self._inlining_budget -= 0 if facts.is_recursive else facts.size
        return not facts.is_recursive

    def lift(self, known: KnownFunction, args: Sequence[Value] = ()) -> Lifted:
        function = known.function
        built_in = {
            position: arg
            for position, arg in enumerate(args)
            if position in self.facts(known).passed_along and _is_worth_building_in(arg)
        }
        fixed = {used: identity(value) for used, value in known.captured.items()}
        for keeps_fixed in (True, False):
            open_captures = {
                used: value.checked_type if isinstance(value, Expr) else None
                for used, value in known.captured.items()
                if not (keeps_fixed and fixed[used])
            }
            key = (
                function,
                tuple((position, identity(arg)) for position, arg in built_in.items()),
                tuple(open_captures.get(used, fixed[used]) for used in known.captured),
                tuple(known.sizes.items()),
            )
            if key in self._lifted or self._versions[function] < _MOST_SPECIALISATIONS:
                break
            built_in = {}
        if key not in self._lifted:
            self._versions[function] += 1
            self._lifted[key] = self._new(known, built_in, open_captures)
        return self._lifted[key]

    def _new(
        self, known: KnownFunction, built_in: Mapping[int, Value], captures: Mapping[Expr, Any]
    ) -> Lifted:
        shapes = (size for t in captures.values() if t is not None for size in t.shape)
        symbols = symbols_in([*known.sizes.values(), *shapes])
        params = (p.checked_type for n, p in enumerate(known.function.params) if n not in built_in)
        dtypes = [None if t is None else scalar_dtype(t) for t in (*params, *captures.values())]
        code = self._code(known.name, list(map(Register, [*dtypes, *["int64"] * len(symbols)])))
        self.unwritten.append(Lifted(code, known, built_in, captures, symbols))
        return self.unwritten[-1]

    def entry(self, lifted: Lifted) -> BytecodeFunction:
        """Where a closure of it is entered."""
        if lifted not in self._entries:
            function = lifted.known.function
            params = [Register() for _ in range(1 + len(function.params))]
            code = self._entries[lifted] = self._code(f"{lifted.code.name}.entry", params)
            code.signature = Signature.of(function)
            self.unwritten_entries.append((code, lifted))
        return self._entries[lifted]

    def _code(self, name: str, params: list[Register]) -> BytecodeFunction:
        self._names[name] += 1
        self.codes.append(
            BytecodeFunction(name + f".{self._names[name]}" * (self._names[name] > 1), params)
        )
        return self.codes[-1]


def _is_worth_building_in(arg: Value) -> bool:
    return identity(arg) is not None and not (isinstance(arg, Constant) and not arg.data.shape)


def _facts_of(function: Function, name: Var | GlobalVar | None) -> _Facts:
    order = list(nodes(function))
    calls = [node for node in order if isinstance(node, Call) and node.op == name]
    is_recursive = name is not None and use_counts(function)[name] > 0
    passed_along = (
        position
        for position, param in enumerate(function.params)
        if all(call.args[position] is param for call in calls)
    )
    return _Facts(len(order), is_recursive, frozenset(passed_along))


class _MentionedDims:
    """Gives the named dimensions in a function and in all that computes what it captures.

    A model's loops each capture the layers before them, so every node's answer is kept, as bits.
    """

    def __init__(self) -> None:
        self._bits: dict[str, int] = {}
        self._below: dict[Expr, int] = {}
        self._in_types: dict[Type | None, int] = {None: 0}

    def __call__(self, function: Function) -> set[str]:
        for node in nodes(function, skip=self._below):
            t = None if isinstance(node, GlobalVar) else type_if_known(node)
            if t and t not in self._in_types:
                self._in_types[t] = self._mask(dim_names(t))
            mask = self._in_types[t]
            if isinstance(node, Call) and isinstance(node.op, Op) and node.attrs.symbols:
                mask |= self._mask(node.attrs.symbols)
            for child in node.children():
                mask |= self._below[child]
            self._below[node] = mask
        return {name for name, bit in self._bits.items() if bit & self._below[function]}

    def _mask(self, names: Set[str]) -> int:
        return sum(self._bits.setdefault(name, 1 << len(self._bits)) for name in names)
