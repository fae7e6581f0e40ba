"""The REPL's prompt: history, multi-line input, completion and highlighting."""

import re
from collections.abc import Callable, Iterable, Iterator

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer

import relay_lite
from relay_lite.cli.session import Session, is_unfinished
from relay_lite.ir.names import KEYWORDS
from relay_lite.runtime import dtypes
from relay_lite.text.tokens import LINE_COMMENT

_STYLES = {
    rf"{LINE_COMMENT}|/\*.*?(?:\*/|$)": "ansibrightblack italic",
    r'"[^"]*"?': "ansigreen",
    rf"^:\w+|\b(?:{'|'.join(sorted(KEYWORDS - {'Tensor'}))})\b": "ansimagenta bold",
    rf"\b(?:{'|'.join(dtypes.ALL)}|[A-Z]\w*)\b": "ansicyan",
    r"@\w+": "ansiblue",
    r"\b[0-9][\w.]*": "ansiyellow",
    r"%?\w+|.": "",
}
_TOKEN = re.compile("|".join(f"({pattern})" for pattern in _STYLES))


class Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        styles = list(_STYLES.values())
        return lambda number: [
            (styles[(token.lastindex or 0) - 1], token[0])
            for token in _TOKEN.finditer(document.lines[number])
        ]


class NameCompleter(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterable[Completion]:
        before = document.text_before_cursor
        if before.startswith(":load "):
            path = Document(before.removeprefix(":load ").lstrip())
            return PathCompleter(expanduser=True).get_completions(path, complete_event)
        word = re.findall(r"(?:^:|[@%])?[\w.]*$", before)[0]
        own = re.findall(r"%\w+", before[: len(before) - len(word)])
        names = sorted({*self._session.names(), *KEYWORDS, *dtypes.ALL, *own})
        return [Completion(name, -len(word)) for name in names if word and name.startswith(word)]


def _bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def submit_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        # An empty line submits even unfinished text, to see what is wrong with it.
        if buffer.document.current_line.strip() and is_unfinished(buffer.text):
            opens_block = buffer.document.current_line_before_cursor.rstrip().endswith("{")
            buffer.newline()
            buffer.insert_text("  " * opens_block)
        else:
            buffer.validate_and_handle()

    @keys.add("}")
    def close_block(event: KeyPressEvent) -> None:
        if event.current_buffer.document.current_line_before_cursor.isspace():
            indent = len(event.current_buffer.document.current_line_before_cursor)
            event.current_buffer.delete_before_cursor(min(indent, 2))
        event.current_buffer.insert_text("}")

    return keys


def _history() -> History:
    try:
        path = platformdirs.user_state_path("relay_lite", ensure_exists=True) / "history"
        path.touch(0o600)  # As a shell keeps its own.
    except OSError as problem:
        print(f"History will not be saved: {problem}")
        return InMemoryHistory()
    return FileHistory(path)


def typed_entries(session: Session) -> Iterator[str]:
    print(f"relay_lite {relay_lite.__version__}. :help lists the commands.")
    prompt: PromptSession[str] = PromptSession(
        "rly> ",
        multiline=True,
        prompt_continuation="...  ",
        history=_history(),
        lexer=Highlighter(),
        completer=NameCompleter(session),
        complete_while_typing=False,
        key_bindings=_bindings(),
    )
    while True:
        try:
            yield prompt.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
