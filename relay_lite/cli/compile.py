"""`relay-lite compile`: save an executable, or export code for C."""

import argparse
import os
from pathlib import Path
from typing import Any

from relay_lite import build_module
from relay_lite.cli import tensors
from relay_lite.cli.programs import add_program_options, add_target_option, open_program
from relay_lite.errors import ArgumentError


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "compile",
        help="save an executable, or export a library for C",
        description="Compiles main. Dimensions that no --shape fixes stay open.",
    )
    parser.set_defaults(command=_compile)
    add_program_options(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a .so or a .o, which gets a C header beside it, or else a saved executable;"
        " default: the program's name with .rlx",
    )
    add_target_option(parser)
    add("--exec-mode", choices=["compiled", "bytecode"], help="compile for the VM, in this mode")


def _compile(options: argparse.Namespace) -> int:
    output = Path(options.output or Path(options.file).stem + ".rlx")
    for read in filter(None, (options.file, options.params)):
        if output.exists() and os.path.exists(read) and output.samefile(read):
            raise ArgumentError(f"the output would overwrite {read}; choose another with -o")
    program = open_program(options.file, options.params)
    mod = program.module(tensors.parse_shapes(options.shape, program.input_names))
    exe = build_module.compile(mod, target=options.target, exec_mode=options.exec_mode)
    if output.suffix in (".o", ".so"):
        written = [output, exe.export_c(output)]
    else:
        exe.save(output)
        written = [output]
    for path in written:
        print(f"{path}: {path.stat().st_size:,} bytes")
    return 0
