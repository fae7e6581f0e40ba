"""`relay-lite profile`: where the time of a compiled program or model goes."""

import argparse

from relay_lite.cli import run
from relay_lite.cli.console import say
from relay_lite.cli.paths import add_path, check_output
from relay_lite.cli.programs import files_read, open_program
from relay_lite.errors import ArgumentError


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_run_options(parser)
    parser.add_argument("--top", type=int, metavar="N", help="list only the N slowest kernels")
    add_path(parser, "--trace", "also write a trace, for Perfetto or chrome://tracing", "FILE.json")


def main(options: argparse.Namespace) -> int:
    """Time each kernel of a program or a model.

    Compiles main and runs it for about a second. Inputs are as for run.
    """
    if options.top is not None and options.top < 1:
        raise ArgumentError("--top must be at least 1")
    run.apply_run_options(options)
    program = open_program(options.file, options.params)
    if options.trace is not None:
        check_output("--trace", options.trace, files_read(program, options), "json")
    mod, args = run.module_and_arguments(program, options)
    profile = run.executable_of(program, mod, options.target).profile(*args)
    say(profile.table(options.top))
    if options.trace:
        profile.save_trace(options.trace)
    return 0
