"""`relay-lite compile`: save an executable, or export code for C."""

import argparse
import os
from pathlib import Path
from typing import Any

from relay_lite import api
from relay_lite.cli import programs
from relay_lite.cli.console import say
from relay_lite.cli.paths import add_path, check_output, suffix_of
from relay_lite.graph_exec.executable.compiled import ModuleSource
from relay_lite.ir.module import IRModule


def add_options(parser: argparse.ArgumentParser) -> None:
    programs.add_program_options(parser)
    add_path(
        parser,
        "-o --output",
        "a .so or a .o, which gets a C header beside it, or else a saved executable;"
        " default: the program's name with .rlx",
    )
    programs.add_target_option(parser)
    parser.add_argument(
        "--exec-mode", choices=["compiled", "bytecode"], help="compile for the VM, in this mode"
    )


def main(options: argparse.Namespace) -> int:
    """Save an executable, or export a library for C.

    Compiles main. Dimensions that no --shape fixes stay open.
    """
    output = Path(options.file).stem + ".rlx" if options.output is None else options.output
    program = programs.open_program(options.file, options.params)
    check_output("-o", output, programs.files_read(program, options), "rlx", "so", "o")
    mod = programs.shaped_module(program, options)
    if isinstance(program, programs.SavedProgram):
        exe = _as_before(mod, program.source, options)
    else:
        exe = api.compile(mod, target=options.target, exec_mode=options.exec_mode)
    if suffix_of(output) in ("o", "so"):
        written = [output, exe.export_c(output)]
    else:
        exe.save(output)
        written = [output]
    for path in written:
        say(f"{path}: {os.path.getsize(path):,} bytes")
    return 0


def _as_before(mod: IRModule, source: ModuleSource, options: argparse.Namespace) -> Any:
    """With the settings that a file was compiled with, but for those that the options change."""
    from relay_lite.graph_exec.compiler import context_of

    targets: Any = options.target or source.targets
    keeps_mode = source.exec_mode != "graph" and not (options.target or options.shape)
    mode = options.exec_mode or (source.exec_mode if keeps_mode else None)
    with context_of(source):
        return api.compile(mod, target=targets, exec_mode=mode)
