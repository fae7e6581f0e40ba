"""`relay-lite run`: run a program or a model once, and show or save the results."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import relay_lite as relay
from relay_lite.cli import tensors
from relay_lite.cli.programs import (
    OnnxProgram,
    TextProgram,
    add_program_options,
    add_target_option,
    open_program,
)
from relay_lite.errors import ArgumentError
from relay_lite.ir.types import leaves
from relay_lite.runtime.container import describe
from relay_lite.runtime.ndarray import as_numpy
from relay_lite.testing.compare import relative_error
from relay_lite.typecheck.arguments import in_order

_DISAGREES = 1
_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-4}


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a program or a model",
        description="Runs main once. With no --input, the inputs are seeded random ones.",
    )
    parser.set_defaults(command=_run)
    add_program_options(parser)
    add = parser.add_argument
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file or a literal for one input, or a .npz keyed by name; can be repeated",
    )
    add("--seed", type=int, default=0, help="for random inputs (default: 0)")
    add(
        "--executor",
        choices=["graph", "interpreter", "debug"],
        help="default: graph for a model, a GPU or --check, else interpreter, also called debug",
    )
    add_target_option(parser)
    add("--threads", type=int, help="default: all the cores open to this process")
    add(
        "-o",
        "--output",
        metavar="FILE.npz",
        help="write the results there, and print only their types",
    )
    add(
        "--check", action="store_true", help="compare with the interpreter; exit 1 if they disagree"
    )


def _run(options: argparse.Namespace) -> int:
    _check_options(options)
    program = open_program(options.file)
    mod, args = _module_and_arguments(program, options)

    def outputs_of(kind: str) -> dict[str, Any]:
        result = relay.create_executor(kind, mod, target=options.target).evaluate()(*args)
        parts = list(leaves(result))
        names = mod["main"].attrs.get("output_names", ())
        if len(names) != len(parts):
            names = [f"out{position}" for position in range(len(parts))]
        return dict(zip(names, parts, strict=True))

    is_for_a_gpu = any(not target.startswith("llvm") for target in options.target or ())
    compiles = options.check or is_for_a_gpu or isinstance(program, OnnxProgram)
    outputs = outputs_of(options.executor or ("graph" if compiles else "interpreter"))
    types = dict(zip(outputs, leaves(mod["main"].body.checked_type), strict=True))
    if options.output:
        tensors.write_outputs(options.output, outputs)
    for name, value in outputs.items():
        is_tensor = isinstance(value, relay.NDArray)
        print(f"{name}: {relay.TensorType(value.shape, value.dtype) if is_tensor else types[name]}")
        if not options.output:
            print(describe(value))
    return _compare(outputs, outputs_of("interpreter")) if options.check else 0


def _check_options(options: argparse.Namespace) -> None:
    if options.check and options.executor not in (None, "graph"):
        raise ArgumentError("--check compares with the interpreter, so it needs --executor graph")
    if options.seed < 0:
        raise ArgumentError("--seed must not be negative")
    if options.output and os.path.exists(options.output):
        sources = [
            options.file,
            *options.input,
            *(text.partition("=")[2] for text in options.input),
        ]
        if any(os.path.exists(path) and os.path.samefile(path, options.output) for path in sources):
            raise ArgumentError(f"--output would overwrite {options.output}, which this run reads")
    if options.threads is not None:
        relay.set_num_threads(options.threads)


def _module_and_arguments(
    program: TextProgram | OnnxProgram, options: argparse.Namespace
) -> tuple[relay.IRModule, Sequence[Any]]:
    names = program.input_names
    shapes = tensors.parse_shapes(options.shape, names)
    if options.input:
        inputs = tensors.read_inputs(options.input, names)
        args = in_order(names, (), inputs)
        known = {name: as_numpy(x).shape for name, x in inputs.items() if not isinstance(x, tuple)}
        return program.module(known | shapes), args
    mod, rng = program.module(shapes), np.random.default_rng(options.seed)
    return mod, [tensors.random_input(p, shapes.get(p.name_hint), rng) for p in mod["main"].params]


def _compare(outputs: Mapping[str, Any], expected: Mapping[str, Any]) -> int:
    status = 0
    for name, tensor in outputs.items():
        error, limit = relative_error(tensor, expected[name]), _TOLERANCES.get(tensor.dtype, 0)
        verdict = "agrees" if error <= limit else "DISAGREES"
        print(
            f"check: {name} {verdict} with the interpreter:"
            f" off by {error:.1e} of the largest value (limit {limit:g})",
            file=sys.stdout if error <= limit else sys.stderr,
        )
        status = status if error <= limit else _DISAGREES
    return status
