"""Importing a PyTorch module by way of PyTorch's own export to ONNX."""

import contextlib
import io
import logging
import numbers
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import attrs
import torch

from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.frontend.onnx.files import load_model
from relay_lite.frontend.onnx.graph import import_model
from relay_lite.frontend.torch.torchscript import transformer_operators
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Var
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TensorType
from relay_lite.typecheck.bound_params import Bound, Fingerprint, with_bound_params

_OPSET = 20
_TORCHSCRIPT = (torch.jit.ScriptModule, torch.jit.ScriptFunction)


def import_module(
    module: Any, input_infos: Sequence[Any], default_dtype: str
) -> tuple[IRModule, dict[str, Any]]:
    if not isinstance(module, (torch.nn.Module, *_TORCHSCRIPT)):
        got = type(module).__name__
        raise ArgumentError(f"expected a torch.nn.Module, or a traced or scripted one, got {got}")
    inputs = _inputs(input_infos, _traced_dtypes(module), default_dtype)
    # The exporters change a name that clashes with one of theirs, and drop an unused input.
    by_alias = {f"relay_input_{i}": Var(name, t) for i, (name, t) in enumerate(inputs.items())}
    examples = list(map(_example, inputs.values()))
    with tempfile.TemporaryDirectory() as folder:  # Large weights need files beside the model's.
        _export(module, tuple(examples), list(by_alias), path := os.path.join(folder, "model.onnx"))
        mod, params = import_model(model := load_model(path), {})
    # The exporters fold some weights into others, under new names.
    exported = {name: Fingerprint.of_held(weight) for name, weight in model.weights.items()}
    main = with_bound_params(mod["main"], {**exported, **_state_of(module)})
    renamed = {old: by_alias[old.name_hint] for old in main.params if old.name_hint in by_alias}
    others = [param for param in main.params if param not in renamed]
    body = replaced(main.body, renamed)
    mod["main"] = attrs.evolve(main, params=[*by_alias.values(), *others], body=body)
    return mod, params


def _example(t: TensorType) -> Any:
    """Exporting TorchScript runs it, and a loop that waits for its floats to grow or to settle may
    never end on zeros. Integers are 0, which is in range for any index."""
    fractions = torch.rand(t.shape, generator=torch.Generator().manual_seed(0))
    return fractions.to(getattr(torch, t.dtype)) if t.dtype != "bool" else fractions < 0


def _state_of(module: Any) -> Bound:
    """The fingerprints of its parameters and buffers."""
    state = module.state_dict() if isinstance(module, torch.nn.Module) else {}
    fingerprints = dict.fromkeys(state)
    for name, tensor in state.items():
        with contextlib.suppress(ArgumentError):  # It is quantised, say, or is not a tensor.
            fingerprints[name] = Fingerprint.of(tensor)
    return fingerprints


def _traced_dtypes(module: Any) -> list[str | None]:
    """Those that a trace has recorded of its inputs. Saving it loses them."""
    graph = getattr(module, "graph", None) if isinstance(module, _TORCHSCRIPT) else None
    types = [value.type() for value in graph.inputs()] if graph else []
    dtypes = [t.dtype() for t in types if isinstance(t, torch.TensorType)]
    return [dtype and str(dtype).removeprefix("torch.") for dtype in dtypes]


def _inputs(
    input_infos: Sequence[Any], traced: Sequence[str | None], default_dtype: str
) -> dict[str, TensorType]:
    form = "input_infos is a list of (name, shape) or (name, (shape, dtype))"
    if not isinstance(input_infos, list | tuple):
        raise ArgumentError(f"{form}, not a {type(input_infos).__name__}")
    inputs: dict[str, TensorType] = {}
    for position, info in enumerate(input_infos):
        match info:
            case [str(name), [shape, str(dtype)]] if _is_static(shape):
                pass
            case [str(name), shape] if _is_static(shape):
                dtype = (traced[position] if position < len(traced) else None) or default_dtype
            case _:
                raise ArgumentError(
                    f"{form}, and a shape is a list of sizes; got {info!r}. For dynamic shapes or "
                    "nested inputs, call torch.onnx.export and then from_onnx"
                )
        if name in inputs:
            raise ArgumentError(f"input_infos has the name {name!r} twice")
        inputs[name] = TensorType(shape, dtype)
    return inputs


def _is_static(shape: object) -> bool:
    return isinstance(shape, Iterable) and all(isinstance(n, numbers.Integral) for n in shape)


def _export(module: Any, examples: tuple[Any, ...], names: list[str], path: str) -> None:
    # Only the older exporter reads TorchScript, and only the newer copes with recent models.
    is_script = isinstance(module, _TORCHSCRIPT)
    options = {"input_names": names, "opset_version": _OPSET, "verbose": False}
    try:
        with _quiet(), _for_inference(module), transformer_operators(_OPSET):
            torch.onnx.export(module, examples, path, dynamo=not is_script, **options)
    except Exception as problem:
        # The newer exporter wraps the cause in advice, and TorchScript puts it after a traceback.
        lines = str(problem.__cause__ or problem).strip().splitlines() or [repr(problem)]
        cause = lines[-1 if "TorchScript interpreter" in lines[0] else 0].partition(" [Caused")[0]
        shown = ", ".join(f"{str(x.dtype).removeprefix('torch.')}{[*x.shape]}" for x in examples)
        raise UnsupportedError(
            f"PyTorch cannot export this module to ONNX, on inputs of ({shown}): {cause}"
        ) from problem


@contextlib.contextmanager
def _for_inference(module: Any) -> Iterator[None]:
    """In evaluation mode. Exporting runs the module, so its buffers are put back too."""
    is_module = isinstance(module, torch.nn.Module)
    parts = [part for part in module.modules() if hasattr(part, "training")] if is_module else []
    training = [part for part in parts if part.training]
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()] if is_module else []
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
        for buffer, saved in buffers:
            if not torch.equal(buffer, saved):
                buffer.data.copy_(saved)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn, log and print, from Python and from C++."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.callback(torch._C._jit_set_onnx_log_enabled, torch._C._jit_is_onnx_log_enabled())
        # The TorchScript exporter turns its log on whatever `verbose` says.
        stack.enter_context(mock.patch.object(torch._C, "_jit_onnx_log"))
        yield
