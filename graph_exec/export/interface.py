"""A function as C sees it: sizes, then input tensors, and then results, with tuples flattened."""

import re
from collections.abc import Collection, Sequence

import attrs

from relay_lite.errors import UnsupportedError
from relay_lite.ir import dims
from relay_lite.ir.dims import AnyDim, Size
from relay_lite.ir.expr import Expr, Function, Let, Tuple, TupleGetItem, Var
from relay_lite.ir.module import IRModule, with_main
from relay_lite.ir.names import distinct
from relay_lite.ir.types import TensorType, TupleType, Type, leaves, nested
from relay_lite.ops.movement import Reshape
from relay_lite.typecheck.infer import infer_types
from relay_lite.typecheck.signature import Signature


@attrs.frozen
class Port:
    label: str
    """Its name in the program."""
    dtype: str
    shape: tuple[Size | None, ...]
    """In terms of the sizes. Only a result can have an axis that they do not decide."""

    @property
    def sizes(self) -> tuple[Size, ...] | None:
        """Its shape, if that is decided. A scalar is passed as one element."""
        known = tuple(size for size in self.shape if size is not None)
        return (known or (1,)) if len(known) == len(self.shape) else None


@attrs.frozen
class Interface:
    name: str
    sizes: Sequence[str]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    mod: IRModule
    """Its `main` takes the inputs, and gives a tuple of the outputs. None of them is a scalar."""

    @staticmethod
    def of(name: str, mod: IRModule, function: str) -> "Interface":
        own = mod[function]
        assert own.ret_type is not None
        given = [x for p in own.params for x in _tensors(p.name_hint, p.checked_type, "takes")]
        made = _tensors("", own.ret_type, "gives")
        labels = own.attrs.get("output_names", ())
        if len(labels) != len(made):
            labels = [str(number) for number in range(len(made))]

        signature = Signature.of(own)
        sizes = list(named := signature.named_axes)
        for position, axis in signature.free_axes[len(named) :]:
            sizes.append(distinct(f"{given[position][0]}_{axis}", sizes))
        exact = zip(given, signature.exact_tensors(list(map(dims.of_factor, sizes))), strict=True)
        inputs = [Port(label, t.dtype, t.exact_shape) for (label, _), t in exact]
        outputs = [
            Port(label, t.dtype, tuple(_decided(dim, named) for dim in t.shape))
            for label, (_, t) in zip(labels, made, strict=True)
        ]
        flat = _flattened(mod, function, given)
        return Interface(name, sizes, inputs, outputs, flat)


def identifier(text: str) -> str:
    word = re.sub("[^A-Za-z0-9]+", "_", text).strip("_")
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def _tensors(label: str, whole: Type, verb: str) -> list[tuple[str, TensorType]]:
    parts = list(leaves(whole))
    if others := [t for t in parts if not isinstance(t, TensorType)]:
        problem = f"C can pass only tensors and tuples of them, and this function {verb}"
        raise UnsupportedError(f"{problem} {others[0]}")
    return [(f"{label}_{n}" if len(parts) > 1 else label, t) for n, t in enumerate(parts)]


def _decided(dim: dims.Dim, sizes: Collection[str]) -> Size | None:
    return None if isinstance(dim, AnyDim) or dims.names(dim).difference(sizes) else dim


def _flattened(mod: IRModule, function: str, given: Sequence[tuple[str, TensorType]]) -> IRModule:
    own = mod[function]
    params = [Var(label, t if t.shape else TensorType((1,), t.dtype)) for label, t in given]
    tensors = (p if t.shape else Reshape(())(p) for p, (_, t) in zip(params, given, strict=True))
    args = [nested(param.checked_type, tensors, Tuple) for param in own.params]
    result, results = Var("result"), list[Expr]()
    pending: list[tuple[Expr, Type | None]] = [(result, own.ret_type)]
    while pending:
        part, t = pending.pop()
        if isinstance(t, TensorType):
            results.append(part if t.shape else Reshape((1,))(part))
        elif isinstance(t, TupleType):
            pending += reversed([(TupleGetItem(part, n), f) for n, f in enumerate(t.fields)])
    body = Let(result, mod.get_global_var(function)(*args), Tuple(results))
    return infer_types(with_main(mod, Function(params, body)))
