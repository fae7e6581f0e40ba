"""Walking an ONNX graph: its nodes in order, and its outputs."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import onnx

from relay_lite._walk import collector_paused
from relay_lite.errors import (
    FileFormatError,
    RelayError,
    TypeCheckError,
    UnsupportedError,
)
from relay_lite.frontend.onnx import operators  # noqa: F401  (they register)
from relay_lite.frontend.onnx.files import Model, one_line
from relay_lite.frontend.onnx.folding import fold_in_carrier, given_sizes
from relay_lite.frontend.onnx.inputs import parameters
from relay_lite.frontend.onnx.node import CONVERTERS, Node
from relay_lite.ir.dims import Dim
from relay_lite.ir.expr import Expr, Function, Tuple, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.span import SourceName, Span, located
from relay_lite.transform.fold_constant import FOLDING
from relay_lite.transform.rewrite import Rewriter

_STANDARD_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7  # Before it, broadcasting was by attributes.


@collector_paused()
def import_model(model: Model, given: Mapping[str, Any]) -> IRModule:
    _require_supported(graph := model.proto.graph)
    importer = _Importer(model)
    params = parameters(model.inputs, given)
    importer.values.update({param.name_hint: importer.rewriter(param) for param in params})
    for position, node in enumerate(graph.node):
        importer.convert(node, position)
    names = [output.name for output in graph.output]
    results = [importer.value(name) for name in names]
    body = results[0] if len(results) == 1 else Tuple(results)
    return IRModule({"main": Function(params, body, attrs={"output_names": names})})


def _require_supported(graph: onnx.GraphProto) -> None:
    missing = Counter(
        node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in graph.node
        if node.domain not in _STANDARD_DOMAINS or node.op_type not in CONVERTERS
    )
    if missing:
        names = ", ".join(f"{name} ({count})" for name, count in sorted(missing.items(), key=str))
        raise UnsupportedError(f"the model uses ONNX operators that are not supported: {names}")


class _Importer:
    def __init__(self, model: Model) -> None:
        versions = [
            entry.version for entry in model.proto.opset_import if entry.domain in _STANDARD_DOMAINS
        ]
        self.opset, newest = max(versions, default=0), onnx.defs.onnx_opset_version()
        if not 1 <= self.opset <= newest:
            raise UnsupportedError(f"opset {self.opset} is unknown; the newest is {newest}")
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version, self.context.opset_imports = onnx.IR_VERSION, {"": self.opset}
        self.measured: set[Dim] = set()
        self.rewriter = Rewriter([*given_sizes(self.measured), *FOLDING, fold_in_carrier])
        self.values: dict[str, Expr] = dict(model.weights)
        self.unavailable: dict[str, str] = {}

    def value(self, name: str) -> Expr:
        if name in self.unavailable:
            raise UnsupportedError(
                f"the model uses {self.unavailable[name]}, which is not supported"
            )
        if name not in self.values:
            raise FileFormatError(f"the model uses {name!r} before anything computes it")
        return self.values[name]

    def convert(self, proto: onnx.NodeProto, position: int) -> None:
        span = Span(SourceName(f"{proto.op_type} node {proto.name or position!r}"))
        inputs = [self.value(name) if name else None for name in proto.input]
        try:
            self.check(proto)
            node = Node(proto, self.opset, inputs, functools.partial(self.rewriter, span=span))
            built = CONVERTERS[proto.op_type](node)
            if node.unread:
                raise UnsupportedError(f"attribute {min(node.unread)} is not supported")
            results = list(map(node.typed, built if isinstance(built, list) else [built]))
        except RelayError as problem:
            is_located = str(problem).startswith(str(span))
            raise type(problem)(
                str(problem) if is_located else located(str(problem), span)
            ) from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as problem:
            # ONNX's checker passes attributes and operand shapes that make no sense together.
            operands = ", ".join(
                str(operand.checked_type) for operand in inputs if operand is not None
            )
            reason = f"its attributes do not fit its operands ({operands})"
            raise TypeCheckError(located(reason, span)) from problem
        self.measured.update(dim for result in results for dim in tensor_type(result).shape)
        self.values.update(zip(proto.output, results, strict=False))
        for number, name in enumerate(proto.output[len(results) :], len(results) + 1):
            self.unavailable[name] = f"output {number} of {span}"

    def check(self, proto: onnx.NodeProto) -> None:
        """Checks the count of inputs and the attributes against the operator's schema."""
        if proto.domain:
            proto = onnx.NodeProto.FromString(proto.SerializeToString())
            proto.domain = ""
        try:
            onnx.checker.check_node(proto, self.context)
        except onnx.checker.ValidationError as problem:
            raise FileFormatError(one_line(problem)) from None
        if self.opset < _OLDEST_OPSET:
            if onnx.defs.get_schema(proto.op_type, _OLDEST_OPSET).since_version > self.opset:
                raise UnsupportedError(f"its meaning before opset {_OLDEST_OPSET} is not supported")
