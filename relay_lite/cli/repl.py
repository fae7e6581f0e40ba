"""`relay-lite repl`: at a terminal, or reading piped input."""

import argparse
import itertools
import re
import sys
import traceback
from collections.abc import Iterable, Iterator

from relay_lite.cli.console import complain, say
from relay_lite.errors import RelayError

_HAD_ERRORS = 1


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE.rly", help="load these first")


def main(options: argparse.Namespace) -> int:
    """Evaluate expressions and definitions as you type."""
    from relay_lite.cli.session import Session

    session, is_terminal = Session(), sys.stdin.isatty()
    if is_terminal:
        from relay_lite.cli.terminal import typed_entries

        entries = typed_entries(session)
    else:
        entries = _piped_entries(sys.stdin)
    status = 0
    for text in itertools.chain((f":load {path}" for path in options.files), entries):
        try:
            for line in session.enter(text):
                say(line)
        except EOFError:
            break
        except (RelayError, OSError, MemoryError) as problem:
            complain(f"error: {problem}")
            status = _HAD_ERRORS
        except KeyboardInterrupt:
            if not is_terminal:
                raise
            complain("\ninterrupted")
        except Exception:
            # A fault of ours is no reason to lose the user's definitions.
            complain(traceback.format_exc().rstrip())
            status = _HAD_ERRORS
    return 0 if is_terminal else status


def _piped_entries(lines: Iterable[str]) -> Iterator[str]:
    """An entry ends at the first line that completes it, or before one that must start another."""
    from relay_lite.cli.session import is_unfinished
    from relay_lite.text.tokens import without_comments

    text, in_comment = "", False
    for line in lines:
        if text and not in_comment and re.match(r"\s*(def|type)\s|:", line):
            yield text
            text = ""
        text += line.removeprefix("\ufeff")
        code, _, open_comment = without_comments(text)
        in_comment = open_comment is not None
        # Counting braces first spares parsing a long definition once for each of its lines.
        if not in_comment and code.count("{") <= code.count("}") and not is_unfinished(text):
            yield text
            text = ""
    yield text
