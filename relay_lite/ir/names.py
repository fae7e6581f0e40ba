"""Names in text. One that is not a plain word goes between backquotes."""

import json
import re
from collections.abc import Container

from relay_lite.errors import ParseError

_STATEMENTS = "def else extern fn free_var if let match out_type ref ref_read ref_write type"
KEYWORDS = frozenset([*_STATEMENTS.split(), "True", "False", "Tensor", "_"])
_WORD = re.compile(r"(?!(inf|nan)f(16|32|64)?$)[A-Za-z_][A-Za-z0-9_]*")


def quoted(name: str, reserved: Container[str] = ()) -> str:
    if _WORD.fullmatch(name) and name not in KEYWORDS and name not in reserved:
        return name
    return "`" + json.dumps(name, ensure_ascii=False)[1:-1].replace("`", r"\u0060") + "`"


def unquoted(text: str) -> str:
    if not text.startswith("`"):
        return str(text)
    try:
        return str(json.loads(f'"{text[1:-1]}"', strict=False))
    except ValueError:
        raise ParseError(
            f"the name {text} must escape its quotes and backslashes as JSON does"
        ) from None
