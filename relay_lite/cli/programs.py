"""The files that the commands take: programs as text or JSON, ONNX models and executables."""

import argparse
import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import attrs

from relay_lite import _hooks, frontend
from relay_lite.api import as_module
from relay_lite.cli import tensors
from relay_lite.cli.console import complain
from relay_lite.cli.paths import add_path, check_named_as_code
from relay_lite.errors import ArgumentError, FileFormatError, UnsupportedError, suggestion
from relay_lite.ir.expr import Call, Constant, Expr, Function, GlobalVar, Var
from relay_lite.ir.module import IRModule, with_main
from relay_lite.ir.types import TensorType, is_dynamic
from relay_lite.prelude import library
from relay_lite.runtime.files import START_BYTES, Format, lookalike, read_file, reading
from relay_lite.runtime.ndarray import NDArray
from relay_lite.runtime.weights import load_weights
from relay_lite.text.parser import read_module
from relay_lite.typecheck.arguments import as_tensor
from relay_lite.typecheck.infer import infer_types

if TYPE_CHECKING:
    from relay_lite.graph_exec.executable.executable import Executable
    from relay_lite.text.syntax import Document


def add_program_options(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "file", "a .rly program, a .json module, an ONNX model or an executable")
    add_path(
        parser, "--params", "a .npz, safetensors or Relay parameter file, with values for inputs"
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="[NAME=]1,3,224,224",
        help="the shape of an input that the file leaves open; can be repeated",
    )
    parser.set_defaults(input=[])


def add_target_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        action="append",
        help="llvm (the default), opencl, cuda, 'llvm -mcpu=haswell'; one for each type of device",
    )


def is_saved_module(path: str) -> bool:
    return path.lower().endswith(".json")


def read_saved_module(path: str) -> IRModule:
    """A saved expression becomes `main`."""
    data = read_file(path)
    try:
        saved = _hooks.load_json(data)
    except (FileFormatError, UnsupportedError) as problem:
        raise type(problem)(f"{path}: {problem}") from None
    if not isinstance(saved, IRModule | Expr):
        raise FileFormatError(f"{path} holds a {type(saved).__name__}, not a program")
    return as_module(saved, None)


def read_document(path: str) -> "Document":
    from relay_lite.text.syntax import MAY_BE_A_PROGRAM, read

    if is_saved_module(path):
        return read(read_saved_module(path).astext(), path)
    data = read_file(path)
    if what := lookalike(data[:START_BYTES], *MAY_BE_A_PROGRAM):
        raise FileFormatError(f"{path} is not a program in the text format: it is {what}")
    try:
        return read(data.decode(), path)
    except UnicodeDecodeError as problem:
        raise FileFormatError(f"{path} is not UTF-8 text, at byte {problem.start}") from None


def read_program(path: str) -> tuple[IRModule, IRModule]:
    """Its own definitions, and those with what they use of the prelude.

    Text can use the prelude without asking, and can define the prelude's names for itself.
    """
    from relay_lite.text.read_program import defined_names

    if is_saved_module(path):  # It has all that it uses, and names that text would change.
        return (mod := infer_types(read_saved_module(path))), mod
    document = read_document(path)
    whole = library.visible_beside(*defined_names(document))
    whole.update(own := read_module(document, whole))
    return own, library.reachable(infer_types(whole), library.names_in(own))


def _require_a_match(params: Mapping[str, NDArray], names: Collection[str]) -> None:
    """A checkpoint may have more than one model needs, but one for another model is a mistake."""
    if not (unused := [name for name in params if name not in names]):
        return
    hint = suggestion(unused[0], names)
    if len(unused) == len(params):
        problem = f"no tensor of --params, such as {unused[0]!r}, names an input or a weight"
        raise ArgumentError(problem + hint)
    complain(f"relay-lite: {len(unused)} of --params are not used, such as {unused[0]!r}{hint}")


class TextProgram:
    data_files: Sequence[Path] = ()

    def __init__(self, own: IRModule, whole: IRModule, params: Mapping[str, NDArray]) -> None:
        self.own, self._mod = own, whole
        if params:
            _require_a_match(params, self.input_names)
            self._mod = infer_types(as_module(whole, params))

    @property
    def input_names(self) -> list[str]:
        return [param.name_hint for param in self._mod["main"].params]

    def module(self, shapes: Mapping[str, Sequence[int]]) -> IRModule:
        """With `main` called on inputs of these shapes, where its own are dynamic."""

        def fixed(param: Var) -> Var:
            t, shape = param.checked_type, shapes.get(param.name_hint)
            if shape is not None and isinstance(t, TensorType):
                if t.is_static and t.shape != tuple(shape):
                    problem = f"input {param.name_hint!r} must be {t}"
                    raise ArgumentError(f"{problem}, but has shape {tuple(shape)}")
                t = TensorType(shape, t.dtype)
            return Var(param.name_hint, t, param.span)

        if not shapes:
            return self._mod
        main = self._mod["main"]
        params = [fixed(param) for param in main.params]
        if not any(is_dynamic(param.checked_type) for param in main.params):
            return self._mod
        call = Call(GlobalVar("main"), params, span=main.span)
        return infer_types(with_main(self._mod, Function(params, call, attrs=main.attrs)))


class SavedProgram(TextProgram):
    def __init__(self, path: str, params: Mapping[str, NDArray]) -> None:
        from relay_lite.graph_exec.executable import archive, container

        if params:
            raise ArgumentError(f"{path} is compiled already, so give its inputs with --input")
        self._reader = container.ContainerReader.of_file(path)
        self.source = archive.read_source(self._reader)
        mod = infer_types(self.source.read())
        super().__init__(mod, mod, {})

    @functools.cached_property
    def executable(self) -> "Executable":
        """Only running it needs its devices."""
        from relay_lite.graph_exec.executable import archive
        from relay_lite.graph_exec.executable.executable import Executable

        return Executable(archive.read(self._reader, {}))


class OnnxProgram:
    def __init__(self, path: str, params: Mapping[str, NDArray]) -> None:
        frontend._require_onnx()
        from relay_lite.frontend.onnx.external import DataFolder
        from relay_lite.frontend.onnx.files import load_model

        locations: list[str] = []
        model = load_model(path, before_reading_data=locations.extend)
        weights, inputs = dict(model.weights), {value.name for value in model.inputs}
        _require_a_match(params, {*weights, *inputs, *model.ignored})
        for name in weights.keys() & params.keys():
            t = TensorType(weights[name].data.shape, weights[name].data.dtype)
            weights[name] = Constant(as_tensor(params[name], t, f"weight {name!r}"))
        self._model, self.data_files = (
            attrs.evolve(model, weights=weights),
            DataFolder(path).paths(locations),
        )
        self._params = {name: value for name, value in params.items() if name in inputs}
        self.input_names = [value.name for value in self._model.inputs if value.name not in params]

    def module(self, shapes: Mapping[str, Sequence[int]]) -> IRModule:
        from relay_lite.frontend.onnx.graph import import_model

        fixed = {name: value.shape for name, value in self._params.items()}
        mod, params = import_model(self._model, {**fixed, **shapes})
        return infer_types(as_module(mod, {**params, **self._params}))


ProgramFile: TypeAlias = TextProgram | OnnxProgram


def open_program(path: str, weights: str | None = None) -> ProgramFile:
    params = {} if weights is None else load_weights(weights)
    if path.lower().endswith(".rly") or is_saved_module(path):
        return TextProgram(*read_program(path), params)
    with reading(path) as file:
        found = lookalike(file.read(START_BYTES))
    if found is Format.EXECUTABLE:
        check_named_as_code(path)
    is_executable = found is Format.EXECUTABLE or path.lower().endswith(".rlx")
    if found and not is_executable and found is not Format.ONNX:
        what = f"{found}{'; if that is a program, name it .rly' * (found is Format.TEXT)}"
        raise FileFormatError(f"{path} is not an ONNX model or a saved executable: it is {what}")
    return (SavedProgram if is_executable else OnnxProgram)(path, params)


def shaped_module(program: ProgramFile, options: argparse.Namespace) -> IRModule:
    """Its module for any `--shape` options. Without them it need not have a `main`."""
    shapes = tensors.parse_shapes(options.shape, program.input_names) if options.shape else {}
    return program.module(shapes)


def files_read(program: ProgramFile, options: argparse.Namespace) -> list[str | Path]:
    """All that a command takes its program, its weights and its inputs from."""
    inputs = (tensors.input_source(text, program.input_names)[1] for text in options.input)
    return [options.file, *program.data_files, *filter(None, [options.params]), *inputs]
