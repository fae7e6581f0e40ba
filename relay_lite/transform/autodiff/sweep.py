"""The backward sweep over typed dataflow. An adjoint that is known to be zero is left out."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TypeAlias

from relay_lite.errors import TypeCheckError, UnsupportedError
from relay_lite.ir import expr
from relay_lite.ir.analysis import all_vars, nodes
from relay_lite.ir.dims import AnyDim, differ
from relay_lite.ir.expr import Call, Constant, Expr, Function, Tuple, Var, tensor_type, typed
from relay_lite.ir.span import located
from relay_lite.ir.types import TensorType, TupleType, Type, dim_names, forgetting
from relay_lite.ops.composite import Abbreviation
from relay_lite.ops.creation import ZerosLike
from relay_lite.ops.elementwise import Cast
from relay_lite.ops.matching import CollapseSumLike
from relay_lite.transform.autodiff import tuples
from relay_lite.transform.autodiff.tuples import Path, assembled, has_floats, leaf
from relay_lite.transform.rewrite import completed

Adjoints: TypeAlias = dict[Path, Expr]
"""The adjoint of each float tensor in one value."""
_Share: TypeAlias = tuple[Expr, Path, Expr]
"""A node, a leaf of it, and a term of that leaf's adjoint."""


def variable(name: str, t: Type) -> Var:
    return typed(Var(name, t), t)


def or_zeros(value: Expr, adjoints: Adjoints) -> Expr:
    """A value's whole adjoint as one expression, with zeros for the parts that have none."""
    return assembled(
        value.checked_type, lambda path, _: adjoints.get(path) or ZerosLike()(leaf(value, path))
    )


class Sweep:
    """Makes the sweeps for the dataflow in one function."""

    def __init__(self, function: Function) -> None:
        taken = {name for var in all_vars(function) for name in dim_names(var.checked_type)}
        self._names = (name for n in itertools.count() if (name := f"size{n}") not in taken)

    def __call__(
        self,
        root: Expr,
        seeds: Adjoints,
        sources: Container[Expr],
        bound: Mapping[Expr, Expr] | None = None,
    ) -> dict[Expr, Adjoints]:
        """The adjoints that those of `root` give to `sources`. `bound` has variables' values."""
        stands_for = dict(bound or {})

        def inputs(node: Expr) -> Sequence[Expr]:
            if node in sources or not has_floats(node):
                return ()
            if node not in stands_for and (expansion := _expansion(node)):
                stands_for[node] = expansion
            if node in stands_for:
                return [stands_for[node]]
            return node.args if isinstance(node, Call) else node.children()

        varying: dict[Expr, None] = {}
        for node in nodes(root, inputs):
            is_float_source = node in sources and has_floats(node)
            if is_float_source or any(part in varying for part in inputs(node)):
                varying[node] = None

        found: dict[Expr, Adjoints] = {}

        def add(node: Expr, path: Path, term: Expr) -> None:
            if node in varying and 0 not in tensor_type(tensor := leaf(node, path)).shape:
                sums, term = found.setdefault(node, {}), _fitted(term, tensor)
                sums[path] = completed(sums[path] + term) if path in sums else term

        for path, seed in seeds.items():
            add(root, path, completed(seed))
        for node in reversed(varying):
            if node in found and node not in sources:
                for share in self._shares(node, found.pop(node), stands_for.get(node), varying):
                    add(*share)
        return found

    def _shares(
        self, node: Expr, adjoints: Adjoints, definition: Expr | None, varying: Container[Expr]
    ) -> Iterator[_Share]:
        match node:
            case _ if definition is not None:
                yield from ((definition, path, g) for path, g in adjoints.items())
            case Tuple(fields):
                yield from ((fields[path[0]], path[1:], g) for path, g in adjoints.items())
            case expr.TupleGetItem(whole, index):
                yield from ((whole, (index, *path), g) for path, g in adjoints.items())
            case Call(args=args) if all(map(_is_exact, (*args, *adjoints.values()))):
                yield from _by_rule(node, adjoints, varying)
            case Call():
                yield from self._with_named_sizes(node, adjoints, varying)

    def _with_named_sizes(
        self, call: Call, adjoints: Adjoints, varying: Container[Expr]
    ) -> Iterator[_Share]:
        """Sweeps one call inside a function whose parameters name each `?`, so that no rule and no
        expansion ever meets one."""
        given: dict[Var, Expr] = {}
        origins: dict[Expr, tuple[Expr, Path]] = {}
        names: list[str] = []

        def parameter(value: Expr, t: Type) -> Var:
            if isinstance(t, TensorType):
                shape = [next(self._names) if isinstance(n, AnyDim) else n for n in t.shape]
                names.extend(n for n in shape if isinstance(n, str))
                t = TensorType(shape, t.dtype)
            given[param := variable("x", t)] = value
            return param

        def operand(arg: Expr) -> Expr:
            def part(path: Path, t: Type) -> Expr:
                if isinstance(value := leaf(arg, path), Constant):
                    return value
                param = parameter(value, t)
                if arg in varying:
                    origins[param] = arg, path
                return param

            return assembled(arg.checked_type, part)

        inner = completed(Call(call.op, list(map(operand, call.args)), call.attrs, span=call.span))
        seeds: Adjoints = {
            path: parameter(g, leaf(inner, path).checked_type) for path, g in adjoints.items()
        }
        if not (found := self(inner, seeds, origins)):
            return
        body = completed(Tuple([terms[()] for terms in found.values()]))
        outside = forgetting(names, body.checked_type)
        results = typed(Call(Function(list(given), body), list(given.values())), outside)
        for position, param in enumerate(found):
            yield *origins[param], leaf(results, (position,))


def _is_exact(node: Expr) -> bool:
    parts = tuples.leaf_types(node.checked_type)
    return all(t.is_exact for t in parts if isinstance(t, TensorType))


def _expansion(node: Expr) -> Expr | None:
    if isinstance(node, Call) and all(map(_is_exact, node.args)):
        if node.attrs.is_annotation or not node.attrs.has_gradient():
            op = node.attrs
            expansion = (op.spelled_out if isinstance(op, Abbreviation) else op.expand)(*node.args)
            return None if expansion is None else completed(expansion)
    return None


def _by_rule(call: Call, adjoints: Adjoints, varying: Container[Expr]) -> Iterator[_Share]:
    name = call.attrs.op.name
    if not call.attrs.has_gradient():
        raise UnsupportedError(located(f"operator {name} has no gradient rule", call.span))

    def wrong(problem: str) -> TypeCheckError:
        return TypeCheckError(located(f"the gradient rule of {name} {problem}", call.span))

    results = call.attrs.gradient(call, completed(or_zeros(call, adjoints)), *call.args)
    if not isinstance(results, Sequence) or len(results) != len(call.args):
        raise wrong(f"must give a list of {len(call.args)}: an adjoint or None for each operand")
    for number, (arg, result) in enumerate(zip(call.args, results, strict=True), 1):
        if result is not None and arg in varying:
            if result is NotImplemented:
                problem = f"operator {name} has no gradient rule for its operand {number}"
                raise UnsupportedError(located(problem, call.span))
            if not _can_fit(completed(result).checked_type, arg.checked_type):
                raise wrong(f"gave {result.checked_type} for an operand of {arg.checked_type}")
            for path in tuples.float_paths(arg.checked_type):
                yield arg, path, leaf(result, path)


def _can_fit(given: Type, t: Type) -> bool:
    if isinstance(given, TensorType) and isinstance(t, TensorType):
        pairs = zip(reversed(given.shape), reversed(t.shape), strict=False)
        return given.rank >= t.rank and not any(n != 1 and differ(m, n) for m, n in pairs)
    if isinstance(given, TupleType) and isinstance(t, TupleType):
        return len(given.fields) == len(t.fields) and all(map(_can_fit, given.fields, t.fields))
    return False


def _fitted(adjoint: Expr, operand: Expr) -> Expr:
    """Undoes the broadcasting and the cast that the operand has been through."""
    given, t = tensor_type(adjoint), tensor_type(operand)
    if given.shape != t.shape and t.is_exact:
        adjoint = CollapseSumLike()(adjoint, operand)
    return completed(adjoint if given.dtype == t.dtype else Cast(t.dtype)(adjoint))
