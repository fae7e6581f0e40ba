"""The `relay-lite` command."""

import argparse
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import relay_lite
from relay_lite.cli import compile, devices, fuzz, profile, repl, run, show
from relay_lite.cli.console import complain
from relay_lite.cli.programs import add_program_options
from relay_lite.errors import RelayError

_BAD_INPUT, _INTERRUPTED = 2, 130
# What adds each command's options, and what runs it. The docstring of the latter is its help.
_COMMANDS: dict[str, tuple[Callable[..., None], Callable[..., int]]] = {
    "run": (run.add_options, run.main),
    "compile": (compile.add_options, compile.main),
    "profile": (profile.add_options, profile.main),
    "check": (add_program_options, show.check),
    "show": (show.add_options, show.main),
    "repl": (repl.add_options, repl.main),
    "devices": (lambda parser: None, devices.main),
    "fuzz": (fuzz.add_options, fuzz.main),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments") and message.endswith(("]", ")")):
            message += "; a literal with spaces needs quotes, as in -i 'x=[1, 2]'"
        complain(f"relay-lite: error: {message} (see {self.prog} --help)")
        self.exit(_BAD_INPUT)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="relay-lite", description="A functional tensor language and its compiler."
    )
    parser.add_argument("--version", action="version", version=relay_lite.__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, (add_options, command) in _COMMANDS.items():
        summary, _, description = (inspect.getdoc(command) or "").partition(".\n\n")
        summary = summary[:1].lower() + summary[1:].removesuffix(".")
        own = commands.add_parser(name, help=summary, description=description or None)
        own.set_defaults(command=command)
        add_options(own)
    options = parser.parse_args(argv)
    try:
        return int(options.command(options))
    except BrokenPipeError:  # Such as `| head`. Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (RelayError, OSError, MemoryError) as problem:
        complain(f"relay-lite: error: {problem}")
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
