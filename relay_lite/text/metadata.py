"""The section of a text file that holds its constants, and whatever else has no syntax."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from relay_lite.errors import FileFormatError, UnsupportedError
from relay_lite.ir.dims import SymbolicDim
from relay_lite.ir.expr import Constant, Op
from relay_lite.text.json_reader import JsonReader
from relay_lite.text.json_writer import save_json

if TYPE_CHECKING:
    from relay_lite.text.syntax import Document, Token


def metadata_section(constants: Sequence[Constant]) -> str:
    """Makes `meta[relay.Constant][i]` stand for `constants[i]`."""
    without_spans = [Constant(constant.data) for constant in constants]
    return "#[metadata]\n" + save_json({"relay.Constant": without_spans})


class Metadata:
    """What each `meta[KEY][N]` of a document stands for. Only those that are used are decoded."""

    def __init__(self, document: "Document", extra: Mapping[str, Sequence[Any]]) -> None:
        self._document, self._extra = document, extra

    @functools.cached_property
    def _reader(self) -> JsonReader:
        return JsonReader(self._document.metadata)

    @functools.cached_property
    def _tables(self) -> dict[str, list[int]]:
        """The numbers of each key's nodes."""
        if not self._document.metadata:
            return {}
        try:
            root = self._reader.node(self._reader.root)
            arrays = (list(self._reader.node(n).get("data", [])) for n in root.get("data", []))
            return dict(zip(root.get("keys", []), arrays, strict=True))
        except (ValueError, TypeError):
            raise FileFormatError("the metadata is damaged") from None

    def lookup(self, token: "Token", wanted: tuple[type, ...]) -> Any:
        value = self._entry(token, None)
        if isinstance(value, SymbolicDim) and value.name and str in wanted:
            return value.name
        if not isinstance(value, wanted):
            raise self._document.error(
                token, f"{token} is a {type(value).__name__}, which does not fit here"
            )
        return value

    def attributes(self, token: "Token", op: Op) -> Any:
        """A record that stands for all the attributes of a call of `op`."""
        return self._entry(token, op)

    def _entry(self, token: "Token", op: Op | None) -> Any:
        key, position = re.findall(r"\[(.*?)\]", token)
        try:
            own, extra, index = self._tables.get(key, []), self._extra.get(key, []), int(position)
            if index >= len(own) + len(extra):
                raise ValueError("there is no such entry; astext() prints the metadata section")
            if index >= len(own):
                return extra[index - len(own)]
            return (
                self._reader.read_attributes(own[index], op)
                if op
                else self._reader.read(own[index])
            )
        except (ValueError, UnsupportedError) as problem:
            raise self._document.error(token, f"cannot read {token}: {problem}") from None
