"""The diagram of a schedule: its kernels, copies and effects, and the tensors between them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from relay_lite.graph_exec.plan.layout import Slot
from relay_lite.graph_exec.plan.schedule import CopyStep, ExternalStep, KernelStep, Step, Storage
from relay_lite.ir.expr import Expr, tensor_type
from relay_lite.ir.types import TensorType, Type, leaves
from relay_lite.pictures import labels
from relay_lite.pictures.compiled import Part, Timings
from relay_lite.pictures.diagram import Box, Diagram
from relay_lite.runtime.devices import Device

_Value = Storage | Slot


def _in_order(types: Iterable[Type], tensors: list[Storage], objects: list[Slot]) -> list[_Value]:
    storages, slots = iter(tensors), iter(objects)
    return [next(storages) if isinstance(t, TensorType) else next(slots) for t in types]


class _StepsDiagram:
    def __init__(self, part: Part, colors: Mapping[Device, str]) -> None:
        self.part, self.colors, self.diagram = part, colors, Diagram()
        self.makers: dict[_Value, Box] = {}
        self.weights: dict[_Value, str] = {}
        """The inputs that are written beside their one user."""

    def inputs(self, steps: Sequence[Step], is_whole: bool) -> None:
        schedule, named = self.part.graph.schedule, []
        for number, param in enumerate(self.part.graph.main.params):
            name = param.name_hint if self.part.region is None else f"in{number}"
            types = list(leaves(param.checked_type))
            for position, t in enumerate(types):
                named.append((name + f".{position}" * (len(types) > 1), t))
        values = _in_order((t for _, t in named), schedule.inputs, schedule.object_inputs)
        uses = Counter(value for step in steps for value in set(step.operands))
        in_kernels = {x for step in steps if isinstance(step, KernelStep) for x in step.operands}
        has_many = len(values) > labels.MANY_INPUTS
        for value, (name, t) in zip(values, named, strict=True):
            if has_many and value is not values[0] and uses[value] == 1 and value in in_kernels:
                self.weights[value] = f"%{name}"
            elif uses[value] or (is_whole and not has_many):
                box = self.terminal(name, value, t)
                self.makers[value], box.gives = box, labels.short_type(t)

    def outputs(self) -> None:
        schedule, names = self.part.graph.schedule, self.part.output_names
        types = list(leaves(self.part.graph.main.body.checked_type))
        if len(names) != len(types):
            names = [f"out{position}" for position in range(len(types))]
        values = _in_order(types, schedule.outputs, schedule.object_outputs)
        for value, name, t in zip(values, names, types, strict=True):
            self.terminal(str(name), value, t).sources = self.sources([value])

    def terminal(self, name: str, value: _Value, t: Type) -> Box:
        place = f" on {value.device}" if isinstance(value, Storage) else ""
        details = [name, labels.full_type(t) + place]
        return self.diagram.add(Box(name, details=details, is_terminal=True))

    def sources(self, values: Iterable[_Value]) -> list[Box]:
        return list(dict.fromkeys(self.makers[value] for value in values if value in self.makers))

    def step(self, step: Step, key: str) -> Box:
        box = Box(f"#{key}", sources=self.sources(step.operands), step=key)
        match step:
            case KernelStep(device, operands, _, kernel):
                written: dict[Expr, str] = {}
                for param, storage in zip(kernel.params, operands, strict=True):
                    if storage.constant is not None:
                        shape = tensor_type(param).concrete_shape
                        written[param] = labels.constant_text(storage.constant.reshape(shape))
                    elif storage in self.weights:
                        written[param] = self.weights[storage]
                box.title += f" {device}" * (len(self.colors) > 1)
                box.color, box.rows = self.colors[device], labels.kernel_rows(kernel, written)
                box.gives = labels.short_type(kernel.body.checked_type)
                box.details = [f"Kernel #{key}, on {device}"]
            case CopyStep(device, [source], [result]):
                box.title += f" copy {source.device} → {device}"
                box.color, box.is_copy = self.colors[device], True
                box.gives = "".join(maker.gives for maker in box.sources)
                box.details = [f"A copy of {result.nbytes} bytes"]
            case ExternalStep(call=call):
                box.title += f" {call.op}"
                box.gives = labels.short_type(call.checked_type)
                box.details = labels.call_details(call)
        self.makers.update(dict.fromkeys(step.results, box))
        return self.diagram.add(box)


def steps_diagram(
    part: Part, count: int, colors: Mapping[Device, str], timings: Timings | None
) -> Diagram:
    """Of the first `count` steps."""
    builder, steps = _StepsDiagram(part, colors), part.graph.schedule.steps
    builder.inputs(steps[:count], is_whole := count >= len(steps))
    slowest = timings.slowest if timings else 0
    for number, step in enumerate(steps[:count]):
        box = builder.step(step, key := part.key(number))
        if timings and (timed := timings.steps.get(key)):
            box.note, box.heat = labels.seconds_text(timed.seconds), timed.seconds / slowest
        elif timings:
            box.note = "not run"
    if is_whole:
        builder.outputs()
    return builder.diagram
