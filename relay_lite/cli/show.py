"""`relay-lite check` and `relay-lite show`: looking at a program without running it."""

import argparse
from typing import Any

from relay_lite.cli import stages, tensors
from relay_lite.cli.programs import (
    OnnxProgram,
    TextProgram,
    add_program_options,
    add_target_option,
    open_program,
)
from relay_lite.ir.module import IRModule
from relay_lite.transform import PassContext


def add_commands(commands: Any) -> None:
    check = commands.add_parser(
        "check", help="type-check a program, and print its functions' types"
    )
    check.set_defaults(command=_check)
    add_program_options(check)

    show = commands.add_parser("show", help="print a program at any stage of compilation")
    show.set_defaults(command=_show)
    add_program_options(show)
    what = show.add_mutually_exclusive_group()
    what.add_argument(
        "--stage", default="typed", help=f"{', '.join(stages.STAGES)} (default: typed)"
    )
    what.add_argument("--diff", action="store_true", help="print what each pass changed")
    show.add_argument("--opt-level", type=int, default=2, help="0, 1 or 2 (default: 2)")
    add_target_option(show)


def _module(program: TextProgram | OnnxProgram, options: argparse.Namespace) -> IRModule:
    shapes = tensors.parse_shapes(options.shape, program.input_names) if options.shape else {}
    return program.module(shapes)


def _check(options: argparse.Namespace) -> int:
    mod = _module(program := open_program(options.file, options.params), options)
    for var in program.own.functions if isinstance(program, TextProgram) else mod.functions:
        print(f"{var}: {mod[var].checked_type}")
    return 0


def _show(options: argparse.Namespace) -> int:
    mod = _module(open_program(options.file, options.params), options)
    with PassContext(options.opt_level):
        if options.diff:
            print(*stages.differences(mod, options.target or "llvm"), sep="\n")
        else:
            print(stages.stage_text(mod, options.stage, options.target or "llvm"))
    return 0
