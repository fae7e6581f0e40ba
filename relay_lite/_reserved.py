"""Members of our classes that only TVM's users need, such as the `ctx` of a tensor.

A class reserves their names when it is defined, and the `tvm` alias says what they mean. So the
alias changes no class, and no other attribute is any slower to read, as with a `__getattr__`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from relay_lite.errors import NoAttributeError

MEANINGS: dict[type, dict[str, Any]] = {}
"""For each class, the method or property of each reserved name. It is empty without the alias."""

_Class = TypeVar("_Class", bound=type)


class ReservedMember:
    """Until it has a meaning it is missing, or is the slot of that name if the class has one."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name, self.slot = cls, name, vars(cls).get(name)

    def __get__(self, instance: object, owner: type) -> Any:
        if (member := MEANINGS[self._cls][self._name] if MEANINGS else self.slot) is None:
            raise NoAttributeError(f"{owner.__name__} has {self._name!r} only under the tvm alias")
        return member.__get__(instance, owner)

    def __set__(self, instance: object, value: object) -> None:
        if self.slot is None:
            raise NoAttributeError(f"{self._name!r} cannot be set")
        self.slot.__set__(instance, value)


def reserves(*names: str) -> Callable[[_Class], _Class]:
    """A class decorator. It goes above that of attrs, which makes a new class."""

    def reserve(cls: _Class) -> _Class:
        for name in names:
            setattr(cls, name, ReservedMember(cls, name))
        return cls

    return reserve
