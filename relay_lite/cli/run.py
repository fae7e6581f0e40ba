"""`relay-lite run`: import a model, run it once, and show or save the results."""

import argparse
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

import relay_lite as relay
from relay_lite import frontend
from relay_lite.cli import tensors
from relay_lite.errors import ArgumentError
from relay_lite.ir.expr import tensor_type
from relay_lite.runtime.dtypes import Array
from relay_lite.testing.compare import relative_error
from relay_lite.typecheck.arguments import in_order

_DISAGREES = 1
_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-4}


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an ONNX model",
        description="Runs an ONNX model once. With no --input, the inputs are seeded random ones.",
    )
    parser.set_defaults(command=_run)
    add = parser.add_argument
    add("model", metavar="MODEL.onnx")
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file for one input, or a .npz file keyed by input name; can be repeated",
    )
    add(
        "--shape",
        action="append",
        default=[],
        metavar="[NAME=]1,3,224,224",
        help="the shape of an input that the model leaves open; can be repeated",
    )
    add("--seed", type=int, default=0, help="for random inputs (default: 0)")
    add(
        "--executor",
        choices=["graph", "interpreter", "debug"],
        default="graph",
        help="graph compiles; debug is another name for the interpreter (default: graph)",
    )
    add("--target", default="llvm", help="such as 'llvm -mcpu=haswell' (default: this processor)")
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
    mod, inputs = _model_and_inputs(options)

    def outputs_of(kind: str) -> dict[str, Array]:
        result = relay.create_executor(kind, mod, target=options.target).evaluate()(**inputs)
        values = [result] if isinstance(result, relay.NDArray) else result
        return dict(zip(mod["main"].attrs["output_names"], map(np.asarray, values), strict=True))

    outputs = outputs_of(options.executor)
    if options.output:
        tensors.write_outputs(options.output, outputs)
    for name, tensor in outputs.items():
        print(f"{name}: {relay.TensorType(tensor.shape, tensor.dtype)}")
        if not options.output:
            print(np.array2string(tensor, precision=5, threshold=100))
    return _compare(outputs, outputs_of("interpreter")) if options.check else 0


def _check_options(options: argparse.Namespace) -> None:
    if options.check and options.executor != "graph":
        raise ArgumentError("--check compares with the interpreter, so it needs --executor graph")
    if options.seed < 0:
        raise ArgumentError("--seed must not be negative")
    if options.output and os.path.exists(options.output):
        sources = [
            options.model,
            *options.input,
            *(text.partition("=")[2] for text in options.input),
        ]
        if any(os.path.exists(path) and os.path.samefile(path, options.output) for path in sources):
            raise ArgumentError(f"--output would overwrite {options.output}, which this run reads")
    if options.threads is not None:
        relay.set_num_threads(options.threads)


def _model_and_inputs(options: argparse.Namespace) -> tuple[relay.IRModule, dict[str, Array]]:
    frontend._require_onnx()
    from relay_lite.frontend.onnx.files import load_model
    from relay_lite.frontend.onnx.graph import graph_inputs

    model = load_model(options.model)
    names = [value.name for value in graph_inputs(model)]
    inputs = tensors.read_inputs(options.input, names)
    if options.input:
        in_order(names, (), inputs)
    shapes = {name: tensor.shape for name, tensor in inputs.items()}
    mod, _ = frontend.from_onnx(model, shapes | tensors.parse_shapes(options.shape, names))
    if not options.input:
        rng = np.random.default_rng(options.seed)
        inputs = {
            p.name_hint: tensors.random_input(tensor_type(p), rng) for p in mod["main"].params
        }
    return mod, inputs


def _compare(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> int:
    status = 0
    for name, tensor in outputs.items():
        error, limit = relative_error(tensor, expected[name]), _TOLERANCES.get(tensor.dtype.name, 0)
        verdict = "agrees" if error <= limit else "DISAGREES"
        print(
            f"check: {name} {verdict} with the interpreter:"
            f" off by {error:.1e} of the largest value (limit {limit:g})",
            file=sys.stdout if error <= limit else sys.stderr,
        )
        status = status if error <= limit else _DISAGREES
    return status
