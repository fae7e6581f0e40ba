"""Changing the layouts in which convolutions and pools run."""

from collections.abc import Mapping, Sequence

from relay_lite import ops
from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.ir.expr import Call, Expr, Function, Op, Tuple, TupleGetItem, tensor_type
from relay_lite.ir.module import IRModule
from relay_lite.ir.types import TupleType
from relay_lite.ops.arrangement import LayoutTransform
from relay_lite.ops.composite import Abbreviation
from relay_lite.ops.declaration import Operator
from relay_lite.ops.nn.convolution import Convolution, Convolving
from relay_lite.ops.windows import Relayout, Spatial
from relay_lite.transform.effects import pure_pass
from relay_lite.transform.manager import Pass
from relay_lite.transform.rewrite import rewrite
from relay_lite.transform.simplify import merge_transposes, project_tuple
from relay_lite.transform.sinking import restoring, sink_transpose


def ConvertToChannelsLast() -> Pass:
    """The compiler's choice, since that is where convolutions and pools vectorise best."""

    def convert(e: Expr) -> Expr | None:
        if isinstance(e, Call) and isinstance(e.attrs, Spatial) and e.attrs.prefers_channels_last:
            return _converted(e, f"N{e.attrs.spatial}C")
        return None

    rules = convert, merge_transposes, sink_transpose
    return pure_pass("ConvertToChannelsLast", 2, lambda function, _: rewrite(function, *rules))


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """Gives operators other layouts, as in `{"nn.conv2d": ["NHWC", "HWIO"]}`, and puts
    `layout_transform` at the borders. A kernel's layout may be `"default"`."""
    for name, layouts in desired_layouts.items():
        if not issubclass(ops.get(name).declaration, Spatial):
            raise ArgumentError(f"{name} has no layout to convert")
        if isinstance(layouts, str) or not layouts:
            raise ArgumentError(f"expected a list of layouts for {name}, got {layouts!r}")

    def convert(e: Expr) -> Expr | None:
        if isinstance(e, Call) and isinstance(e.op, Op) and e.op.name in desired_layouts:
            wanted = [*desired_layouts[e.op.name], "default"]
            return _converted(e, wanted[0], _kernel_layout(e, *wanted[:2]))
        return None

    def run(function: Function, mod: IRModule) -> Function:
        rules = convert, merge_transposes, _sink_through_layer, project_tuple
        return rewrite(rewrite(function, *rules), _by_its_layouts)

    return pure_pass("ConvertLayout", 3, run)


def _kernel_layout(call: Call, data_layout: str, wanted: str) -> str:
    if not isinstance(op := call.attrs, Convolving):
        return ""
    if wanted != "default":
        return wanted
    if not data_layout.endswith("C"):
        return ("OI" if isinstance(op, Convolution) else "IO") + op.spatial
    channels = tensor_type(call.args[0]).shape[op.data_layout.index("C")]
    return op.spatial + ("OI" if 1 < op.groups == channels else "IO")


def _converted(call: Call, layout: str, kernel_layout: str = "") -> Expr | None:
    """conv(x) -> transpose(conv(transpose(x))), where that changes its layouts."""
    op, (x, *rest) = call.attrs, call.args
    field = op.layout_attribute
    changes = {field: layout} | ({"kernel_layout": kernel_layout} if kernel_layout else {})
    if op.result_layout == layout and all(op[key] == new for key, new in changes.items()):
        return None
    for key, new in changes.items():
        if sorted(new) != sorted(op[key]):
            raise UnsupportedError(f"{call.op} cannot have the {key} {new!r} for {op[key]!r}")
    if kernel_layout:
        rest = [Relayout(op.kernel_layout, kernel_layout)(*rest)]
    changes |= {"out_layout": ""} if "out_layout" in op else {}
    result = op.changed(**changes)(Relayout(op[field], layout)(x), *rest)
    return Relayout(layout, op.result_layout, may_sink=True)(result)


def _sink_through_layer(e: Expr) -> Expr | None:
    """Unlike the compiler, it keeps layers whole, and sinks through those that work along rows."""
    match e:
        case Call(Operator(suits_any_layout=True) as op, [Call(_, [x]) as operand, *rest]):
            if (change := restoring(operand)) is None:
                return sink_transpose(e)
        case Call(Abbreviation()):
            return None
        case _:
            return sink_transpose(e)
    result = (op.changed(axis=change.order[op["axis"]]) if "axis" in op else op)(x, *rest)
    if not isinstance(e.checked_type, TupleType):
        return change(result)
    fields = [TupleGetItem(result, n) for n, _ in enumerate(e.checked_type.fields)]
    images = 1 if rest else len(fields)  # A batch norm's other results are vectors.
    return Tuple([*map(change, fields[:images]), *fields[images:]])


def _by_its_layouts(e: Expr) -> Expr | None:
    if isinstance(e, Call) and (change := Relayout.of(e.attrs)):
        return LayoutTransform(change.source, change.target)(*e.args)
    return None
