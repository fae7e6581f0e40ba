"""`relay-lite check` and `relay-lite show`: a program's types, its stages and its picture."""

import argparse
import os

import attrs

from relay_lite.cli import programs, stages
from relay_lite.cli.console import complain, say
from relay_lite.cli.paths import add_path, check_output
from relay_lite.cli.programs import ProgramFile, files_read, shaped_module
from relay_lite.cli.run import add_run_options, apply_run_options, module_and_arguments
from relay_lite.cli.sources import SavedProgram, TextProgram
from relay_lite.errors import ArgumentError, RelayError
from relay_lite.runtime.files import replacing
from relay_lite.runtime.target import Targets
from relay_lite.transform import PassContext


def add_check_options(parser: argparse.ArgumentParser) -> None:
    programs.add_program_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--stage", default="typed", help=f"{', '.join(stages.STAGES)} (default: typed)"
    )
    what.add_argument("--diff", action="store_true", help="print what each pass changed")
    add_path(
        what,
        "--html",
        "write a page with the graph, the memory and a profile; inputs are as for run",
        "OUT.html",
    )
    parser.add_argument("--opt-level", type=int, help="0, 1 or 2 (default: 2)")


def check(options: argparse.Namespace) -> int:
    """Type-check a program, and print its functions' types."""
    program = programs.open_program(options.file, options.params)
    mod = shaped_module(program, options)
    for var in (program.own if isinstance(program, TextProgram) else mod).functions:
        say(f"{var}: {mod[var].checked_type}")
    return 0


def main(options: argparse.Namespace) -> int:
    """Print a program at any stage, or draw it."""
    if options.html is not None:
        apply_run_options(options)
    elif options.input or options.seed or options.threads is not None:
        raise ArgumentError("--input, --seed and --threads are for the profile that --html takes")
    program = programs.open_program(options.file, options.params)
    context, targets = _settings(program, options)
    with context:
        if options.html is not None:
            check_output("--html", options.html, files_read(program, options), "html", "htm")
            _write_page(program, targets, options)
        elif options.diff:
            say("\n".join(stages.differences(shaped_module(program, options), targets)))
        else:
            say(stages.stage_text(shaped_module(program, options), options.stage, targets))
    return 0


def _settings(program: ProgramFile, options: argparse.Namespace) -> tuple[PassContext, Targets]:
    """An executable is shown as it was compiled, where the options do not say otherwise."""
    targets, level = Targets.of(options.target or "llvm"), options.opt_level
    if not isinstance(program, SavedProgram):
        return PassContext(2 if level is None else level), targets
    from relay_lite.graph_exec.compiler import context_of

    source = program.source
    if options.target:
        source = attrs.evolve(source, targets=targets, fallback_device=None)
    if level is not None:
        source = attrs.evolve(source, opt_level=level)
    return context_of(source), source.targets


def _write_page(program: ProgramFile, targets: Targets, options: argparse.Namespace) -> None:
    from relay_lite.pictures.compiled import Compiled, Timings
    from relay_lite.pictures.page import page

    timings: Timings | str = ""
    try:
        mod, args = module_and_arguments(program, options)
    except (ArgumentError, MemoryError) as problem:
        if options.input:
            raise
        mod, timings = shaped_module(program, options), str(problem)
    compiled = Compiled(mod, targets)
    try:
        timings = timings or compiled.timed(args)
    except (RelayError, MemoryError) as problem:
        timings = str(problem) or "the run ran out of memory"
    except KeyboardInterrupt:
        timings = "the run was interrupted"
    with replacing(options.html) as file:
        file.write(page(os.path.basename(options.file), compiled, timings).encode())
    if isinstance(timings, str):
        complain(f"relay-lite: the page has no profile: {timings}")
