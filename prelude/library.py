"""Loading the library's files, and linking them to a user's definitions."""

import functools
from collections.abc import Collection
from importlib import resources

from relay_lite._walk import post_order
from relay_lite.errors import ArgumentError, UnknownNameError
from relay_lite.ir.adt import Constructor, TypeData
from relay_lite.ir.analysis import global_vars, nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.equality import structural_equal
from relay_lite.ir.expr import Function, GlobalVar, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import GlobalTypeVar, subtypes
from relay_lite.text import parse
from relay_lite.typecheck.infer import infer_types

FILES = ("core.rly", "prelude.rly", "nat.rly")
"""Each can use those before it."""

_Name = GlobalVar | GlobalTypeVar


@functools.cache
def _through(file_name: str) -> IRModule:
    """A file and all before it. Callers must not change the module."""
    earlier = FILES[: FILES.index(file_name)]
    base = _through(earlier[-1]).clone() if earlier else IRModule()
    text = resources.files(__package__).joinpath(file_name).read_text(encoding="utf-8")
    return parse(text, file_name, base)


def names_in(mod: IRModule) -> list[_Name]:
    return [*mod.type_definitions, *mod.functions]


def import_file(mod: IRModule, file_name: str) -> IRModule:
    """Adds a file, and those that it needs, to `mod`. Gives a type-checked copy."""
    add_file(mod, file_name)
    return infer_types(mod)


def add_file(mod: IRModule, file_name: str) -> None:
    if file_name not in FILES:
        raise UnknownNameError(f"the library has no file {file_name!r}; it has {', '.join(FILES)}")
    library = _through(file_name)
    for name in names_in(library):
        if name in mod and mod[name] is not library[name]:
            if not structural_equal(mod[name], library[name]):
                raise ArgumentError(f"the module's own {name} would be replaced by the prelude's")
    mod.update(library)


def _needs(definition: Function | TypeData) -> list[_Name]:
    """The functions and the data types that a checked definition mentions."""
    if isinstance(definition, TypeData):
        types = {field for constructor in definition.constructors for field in constructor.inputs}
        callees = []
    else:
        types = {t for node in nodes(definition) if (t := type_if_known(node)) is not None}
        types |= {node.belong_to for node in nodes(definition) if isinstance(node, Constructor)}
        callees = global_vars(definition)
    parts = (part for t in types for part in subtypes(t))
    return [*callees, *(part for part in parts if isinstance(part, GlobalTypeVar))]


def reachable(mod: IRModule, roots: Collection[_Name]) -> IRModule:
    """The definitions in a checked module that `roots` name or lead to."""
    kept = set(post_order(None, lambda name: roots if name is None else _needs(mod[name])))
    functions = {var: function for var, function in mod.functions.items() if var in kept}
    data_types = {name: each for name, each in mod.type_definitions.items() if name in kept}
    return IRModule(functions, data_types, pyfuncs=mod.pyfuncs)


def visible_beside(functions: Collection[str], data_types: Collection[str]) -> IRModule:
    """The whole library, as seen by a program that defines these names for itself.

    A hidden function gets another name, so the library's own calls still reach it. A hidden type
    takes with it all that depends on it.
    """
    library = _through(FILES[-1]).clone()
    if hidden := {name for name in library.type_definitions if name.name_hint in data_types}:
        usable = [
            n for n in names_in(library) if hidden.isdisjoint(names_in(reachable(library, [n])))
        ]
        library = reachable(library, usable)
    renamed = {
        v: GlobalVar(f"prelude/{v.name_hint}")
        for v in library.functions
        if v.name_hint in functions
    }
    moved = {renamed.get(var, var): replaced(f, renamed) for var, f in library.functions.items()}
    return IRModule(moved, library.type_definitions)
