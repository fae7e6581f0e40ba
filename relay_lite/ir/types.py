"""Types. They are immutable and compare by structure."""

import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import attrs

from relay_lite._walk import post_order
from relay_lite.errors import ArgumentError
from relay_lite.ir import dims, upward
from relay_lite.ir.dims import Shape
from relay_lite.runtime.container import ADT
from relay_lite.runtime.dtypes import ITEMSIZE, dtype_name

MAX_RANK = 32
MAX_ELEMENTS = 2**47


class TypeKind(enum.IntEnum):
    """What a type variable ranges over."""

    Type = 0
    ShapeVar = 1
    BaseType = 2
    Constraint = 4
    AdtHandle = 5
    TypeData = 6


@attrs.frozen(eq=False, repr=False)
class Type:
    """The base of all types."""

    _hash: int = attrs.field(init=False)
    has_holes: bool = attrs.field(init=False)
    free_vars: tuple["TypeVar", ...] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        # These come from what the children have stored, so none walks the type.
        children = self.children()
        has_holes = isinstance(self, IncompleteType) or any(t.has_holes for t in children)
        object.__setattr__(self, "_hash", hash((type(self), self.label(), children)))
        object.__setattr__(self, "has_holes", has_holes)
        free = {id(var): var for child in children for var in child.free_vars}
        for bound in self.type_params if isinstance(self, FuncType) else ():
            free.pop(id(bound), None)
        own = (self,) if isinstance(self, TypeVar) else ()
        object.__setattr__(self, "free_vars", own or tuple(free.values()))

    def label(self) -> object:
        """What, besides its class and its children, equal types have in common."""
        return None

    def children(self) -> tuple["Type", ...]:
        return ()

    def with_children(self, children: Sequence["Type"]) -> "Type":
        return self

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Type) and types_match(self, other, {}))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        # By the constructor, since the stored hash holds only in this process.
        return type(self), tuple(getattr(self, f.name) for f in attrs.fields(type(self)) if f.init)

    def __repr__(self) -> str:
        return upward.to_text(self)


def as_type(value: Type) -> Type:
    """`value` as a type. A data type's bare name stands for that type with no arguments."""
    if not isinstance(value, Type):
        raise ArgumentError(f"expected a type, got {type(value).__name__}")
    return value() if isinstance(value, GlobalTypeVar) else value


def as_types(values: Iterable[Type] | None) -> tuple[Type, ...]:
    return tuple(map(as_type, values)) if values else ()


@attrs.frozen(eq=False, repr=False)
class TensorType(Type):
    """A dense array of one dtype. Its rank is always known; a scalar has rank 0."""

    shape: Shape = attrs.field(converter=dims.as_shape)
    dtype: str = attrs.field(default="float32", converter=dtype_name)

    def __attrs_post_init__(self) -> None:
        # Checked here, so that neither numpy nor LLVM is ever shown a size that overflows.
        elements = math.prod(dim for dim in self.shape if type(dim) is int and dim)
        if len(self.shape) > MAX_RANK:
            raise ArgumentError(f"a tensor can have {MAX_RANK} axes, but not {len(self.shape)}")
        if elements > MAX_ELEMENTS:
            raise ArgumentError(f"a tensor of shape {self.shape} is larger than any memory")
        super().__attrs_post_init__()

    def label(self) -> object:
        return self.shape, self.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return all(type(dim) is int for dim in self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise ArgumentError(f"the shape of {self} is not known until run time")
        return cast(tuple[int, ...], self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.concrete_shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEMSIZE[self.dtype]


@attrs.frozen(eq=False, repr=False)
class TupleType(Type):
    fields: tuple[Type, ...] = attrs.field(converter=as_types)

    def children(self) -> tuple[Type, ...]:
        return self.fields

    def with_children(self, children: Sequence[Type]) -> Type:
        return TupleType(children)


@attrs.frozen(eq=False, repr=False)
class TypeVar(Type):
    """A parameter of a generic function or data type. It is identified by object."""

    name_hint: str
    kind: TypeKind = TypeKind.Type

    def __call__(self, *args: Type) -> "TypeCall":
        return TypeCall(self, args)


def as_type_vars(values: Iterable[TypeVar] | None) -> tuple[TypeVar, ...]:
    return tuple(values or ())


@attrs.frozen(eq=False, repr=False)
class FuncType(Type):
    arg_types: tuple[Type, ...] = attrs.field(converter=as_types)
    ret_type: Type = attrs.field(converter=as_type)
    type_params: tuple[TypeVar, ...] = attrs.field(default=(), converter=as_type_vars)

    def label(self) -> object:
        return len(self.type_params)

    def children(self) -> tuple[Type, ...]:
        return (*self.arg_types, self.ret_type)

    def with_children(self, children: Sequence[Type]) -> Type:
        return FuncType(children[:-1], children[-1], self.type_params)


@attrs.frozen(eq=False, repr=False)
class RefType(Type):
    value: Type = attrs.field(converter=as_type)

    def children(self) -> tuple[Type, ...]:
        return (self.value,)

    def with_children(self, children: Sequence[Type]) -> Type:
        return RefType(*children)


@attrs.frozen(eq=False, repr=False)
class GlobalTypeVar(Type):
    """The name of a data type. It is identified by that name."""

    name_hint: str
    kind: TypeKind = TypeKind.AdtHandle

    def label(self) -> object:
        return self.name_hint

    def __call__(self, *args: Type) -> "TypeCall":
        return TypeCall(self, args)


@attrs.frozen(eq=False, repr=False)
class TypeCall(Type):
    """A data type with its arguments, such as `List[int32]`."""

    func: Type
    args: tuple[Type, ...] = attrs.field(converter=as_types)

    def children(self) -> tuple[Type, ...]:
        return (self.func, *self.args)

    def with_children(self, children: Sequence[Type]) -> Type:
        return TypeCall(children[0], children[1:])


@attrs.frozen(eq=False, repr=False)
class ObjectType(Type):
    """Any Python object. A program can pass one along, but not look inside it."""


@attrs.frozen(eq=False, repr=False)
class IncompleteType(Type):
    """A hole for inference to fill. It is identified by object."""

    kind: TypeKind = TypeKind.Type

    def label(self) -> object:
        return id(self)


def scalar_type(dtype: str) -> TensorType:
    """The type of a rank-0 tensor."""
    return TensorType((), dtype)


def types_match(
    lhs: Type, rhs: Type, renamed: dict[int, Type], map_free_vars: bool = False
) -> bool:
    """Structural equality. `renamed` pairs type variables by `id`, and gains those bound here."""
    pending = [(lhs, rhs)]
    compared = set()
    while pending:
        a, b = pending.pop()
        if type(a) is not type(b):
            return False
        if isinstance(a, TypeVar):
            if renamed.setdefault(id(a), b if map_free_vars else a) is not b:
                return False
        elif (id(a), id(b)) not in compared:
            compared.add((id(a), id(b)))
            if a.label() != b.label() or len(a.children()) != len(b.children()):
                return False
            if isinstance(a, FuncType) and isinstance(b, FuncType):
                renamed.update(zip(map(id, a.type_params), b.type_params, strict=True))
            pending += zip(a.children(), b.children(), strict=True)
    return True


def subtypes(root: Type, follow: Callable[[Type], Type] = lambda t: t) -> Iterator[Type]:
    """Each type within `root` once, inner ones first. `follow` redirects a type on entry."""
    found: dict[int, Type] = {}

    def enter(t: Type) -> int:
        t = follow(t)
        found[id(t)] = t
        return id(t)

    # By identity, since comparing types would walk them again.
    order = post_order(enter(root), lambda key: map(enter, found[key].children()))
    return (found[key] for key in order)


def map_type(
    root: Type, change: Callable[[Type], Type], follow: Callable[[Type], Type] = lambda t: t
) -> Type:
    """`root` rebuilt from the inside out, with `change` applied to each part."""
    rebuilt: dict[int, Type] = {}
    for part in subtypes(root, follow):
        old = part.children()
        new = [rebuilt[id(follow(child))] for child in old]
        same = all(a is b for a, b in zip(old, new, strict=True))
        rebuilt[id(part)] = change(part if same else part.with_children(new))
    return rebuilt[id(follow(root))]


def instantiate(root: Type, params: Sequence[TypeVar], args: Sequence[Type]) -> Type:
    """`root`, with each type parameter replaced by its argument."""
    given = dict(zip(map(id, params), args, strict=True))
    if not any(id(var) in given for var in root.free_vars):
        return root
    return map_type(root, lambda t: given.get(id(t), t))


def substitute_dims(root: Type, values: Mapping[str, dims.Dim]) -> Type:
    """`root`, with named dimensions replaced."""
    substitute = functools.partial(dims.substitute, values=values)

    def change(t: Type) -> Type:
        return TensorType(map(substitute, t.shape), t.dtype) if isinstance(t, TensorType) else t

    return map_type(root, change) if values else root


def is_dynamic(tensor_type: Type) -> bool:
    """Whether any tensor within the type has a dimension known only at run time."""
    if isinstance(tensor_type, TensorType):
        return not tensor_type.is_static
    return any(isinstance(t, TensorType) and not t.is_static for t in subtypes(tensor_type))


def leaves(nested: Any) -> Iterator[Any]:
    """What nested tuple types, tuple values or lists hold, depth first."""
    pending = [nested]
    while pending:
        item = pending.pop()
        if isinstance(item, TupleType | ADT | list):
            pending += reversed(item if isinstance(item, list) else item.fields)
        else:
            yield item
