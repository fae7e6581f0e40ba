"""List, Option, Tree and nat, and their functions. They are written in the `.rly` files here."""

from collections.abc import Iterable
from typing import Any

from relay_lite.errors import ArgumentError, NoAttributeError, suggestion
from relay_lite.ir.builders import const
from relay_lite.ir.expr import Expr
from relay_lite.ir.module import IRModule
from relay_lite.prelude.library import add_file
from relay_lite.runtime import ndarray
from relay_lite.runtime.container import ConstructorValue, RefValue

__all__ = ["ConstructorValue", "Prelude", "RefValue"]


def _backwards(items: Iterable[Any]) -> list[Any]:
    if not isinstance(items, Iterable):
        raise ArgumentError(f"expected the items of a list, got {type(items).__name__}")
    return list(items)[::-1]


class Prelude:
    """Adds the prelude to `mod`, or to a new module.

    Its functions, types and constructors are attributes: `p.map`, `p.List`, `p.Cons`. `None` is a
    Python keyword, so that one is `p.none`.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        if not isinstance(mod, IRModule | None):
            raise ArgumentError(f"Prelude takes an IRModule, not a {type(mod).__name__}")
        self.mod = IRModule() if mod is None else mod
        add_file(self.mod, "prelude.rly")

    def _members(self) -> dict[str, Any]:
        types = self.mod.type_definitions
        constructors = (c for definition in types.values() for c in definition.constructors)
        named: list[Any] = [*constructors, *types, *self.mod.functions]
        members = {each.name_hint: each for each in named}
        return members | {"none": members["None"]}

    def __getattr__(self, name: str) -> Any:
        members = self._members() if "mod" in vars(self) else {}
        if name not in members:
            raise NoAttributeError(f"the prelude has no {name!r}{suggestion(name, members)}")
        return members[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._members()]

    def list_expr(self, items: Iterable[Any]) -> Expr:
        """An expression for a `List`. An item that is not an expression goes through `const`."""
        _, cons, nil = self.mod.get_type("List")
        result: Expr = nil()
        for item in _backwards(items):
            result = cons(item if isinstance(item, Expr) else const(item), result)
        return result

    def to_list_value(self, items: Iterable[Any]) -> ConstructorValue:
        """A `List` to pass to a program. Python numbers take the dtype that it declares."""
        _, cons, nil = self.mod.get_type("List")
        result = ConstructorValue(nil.tag, (), nil)
        for item in _backwards(items):
            head = ndarray.array(item) if hasattr(item, "dtype") else item
            result = ConstructorValue(cons.tag, (head, result), cons)
        return result

    def from_list_value(self, value: ConstructorValue) -> list[Any]:
        """The items of a `List` that a program returned."""
        _, cons, nil = self.mod.get_type("List")
        items = []
        while getattr(value, "tag", None) == cons.tag:
            item, value = value.fields
            items.append(item)
        if getattr(value, "tag", None) != nil.tag:
            raise ArgumentError(f"expected a List, got {value!r}")
        return items
