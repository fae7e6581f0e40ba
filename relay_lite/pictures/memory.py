"""A device's arena as a chart. A buffer is a rectangle: its bytes, by the steps that it lives."""

import itertools
from collections.abc import Iterator

import attrs

from relay_lite.graph_exec.plan.layout import ARENA
from relay_lite.graph_exec.plan.schedule import Storage
from relay_lite.pictures.compiled import Part
from relay_lite.pictures.labels import bytes_text, counted
from relay_lite.pictures.markup import Markup, joined, lines, shortened, tag
from relay_lite.runtime.devices import Device

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 640, 62, 6, 8, 20
_TALLEST, _BIN_HEIGHT, _MOST_TICKS = 190, 18, 12


@attrs.frozen
class _Buffer:
    storage: Storage
    steps: list[int]
    """Those that use it. The first writes it."""
    is_scratch: bool


def _buffers(part: Part, device: Device) -> list[_Buffer]:
    """What lies in the arena or in a bin, rather than with the weights or the caller."""
    plan, steps = part.graph.plans[device], part.graph.schedule.steps
    users: dict[Storage, dict[int, None]] = {}
    for number, used in enumerate(plan.uses):
        for storage in used:
            users.setdefault(storage, {})[number] = None
    tensors = {result for step in steps for result in step.results}
    slots = {ARENA, *range(plan.slots - len(plan.bins), plan.slots)}
    return [
        _Buffer(storage, list(numbers), storage not in tensors)
        for storage, numbers in users.items()
        if storage.nbytes and plan.addresses[storage][0] in slots
    ]


class _Chart:
    def __init__(self, part: Part, count: int, height: float, color: str) -> None:
        self.part, self.count, self.height, self.color = part, count, height, color
        self.pitch = (_WIDTH - _LEFT - _RIGHT) / count
        self.shapes: list[Markup] = []

    def x(self, step: float) -> float:
        return _LEFT + self.pitch * step

    def y(self, fraction: float) -> float:
        return _TOP + self.height * (1 - fraction)

    def level(self, fraction: float, label: str, is_ruled: bool = True) -> None:
        y = self.y(fraction)
        if is_ruled:
            self.shapes.append(tag("path", d=f"M{_LEFT} {y:.1f}H{_WIDTH - _RIGHT}", class_="rule"))
        self.shapes.append(tag("text", label, x=_LEFT - 6, y=y + 3, text_anchor="end"))

    def buffer(self, buffer: _Buffer, start: float, size: float, where: str) -> None:
        """`start` and `size` are fractions of the height."""
        first, last, keys = buffer.steps[0], buffer.steps[-1], [*map(self.part.key, buffer.steps)]
        details = [f"{'Scratch' if buffer.is_scratch else 'The result'} of #{keys[0]}", where]
        details += [f"Last read by #{keys[-1]}"] * (last > first)
        self.shapes.append(
            tag(
                "rect",
                tag("title", lines(details)),
                x=self.x(first),
                y=self.y(start + size),
                width=max(self.x(min(last + 1, self.count)) - self.x(first), 0.5),
                height=max(self.height * size, 1),
                class_="buffer scratch" if buffer.is_scratch else "buffer",
                data_step=keys[0],
                data_readers=" ".join(keys[1:]) or None,
            )
        )

    def _time_axis(self) -> Iterator[Markup]:
        for step in range(self.count):
            size = {"width": max(self.pitch, 0.5), "height": self.height}
            key = self.part.key(step)
            yield tag("rect", x=self.x(step), y=_TOP, **size, class_="moment", data_step=key)
        strides = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
        for step in range(0, self.count, next(s for s in strides if s * _MOST_TICKS >= self.count)):
            label = f"#{self.part.key(step)}"
            yield tag("text", label, x=self.x(step + 0.5), y=self.y(0) + 14, text_anchor="middle")

    def svg(self, description: str) -> Markup:
        return tag(
            "svg",
            self._time_axis(),
            self.shapes,
            viewBox=f"0 0 {_WIDTH} {_TOP + self.height + _BOTTOM}",
            class_="arena",
            style=f"color:{self.color}",
            role="img",
            aria_label=description,
        )


def memory_charts(part: Part, device: Device, count: int, color: str) -> Markup:
    """Over the first `count` steps."""
    plan, name = part.graph.plans[device], str(device)
    name = name if part.region is None else f"region{part.region} on {name}"
    buffers = [buffer for buffer in _buffers(part, device) if buffer.steps[0] < count]
    fixed = [buffer for buffer in buffers if plan.addresses[buffer.storage][0] == ARENA]
    varying = [buffer for buffer in buffers if plan.addresses[buffer.storage][0] != ARENA]
    facts, charts = [], []
    if total := plan.arena.nbytes:
        facts.append(f"an arena of {bytes_text(total)}")
        facts.append(f"at most {bytes_text(plan.arena.peak_live_bytes)} live")
    if fixed:
        chart = _Chart(part, count, min(40 + 15 * len(fixed), _TALLEST), color)
        stride = 1 << (total // 4).bit_length()
        for offset in range(0, total + 1, stride):
            chart.level(offset / total, bytes_text(offset))
        for buffer in fixed:
            offset, size = plan.addresses[buffer.storage][1], buffer.storage.static_bytes
            where = f"{bytes_text(size)} at offset {offset:,}"
            chart.buffer(buffer, offset / total, size / total, where)
        charts.append(chart.svg(f"The arena of {name}, as offset against time"))
    if varying:
        bins = len(plan.bins)
        facts.append(f"{counted(bins, 'bin')} that each run sizes")
        chart = _Chart(part, count, _BIN_HEIGHT * bins, color)
        for number in range(bins):
            chart.level((number + 0.5) / bins, f"bin {number}", is_ruled=False)
        for buffer in varying:
            number = plan.addresses[buffer.storage][0] - (plan.slots - bins)
            where = f"{shortened(str(buffer.storage.nbytes), 200)} bytes"
            chart.buffer(buffer, (number + 0.05) / bins, 0.9 / bins, where)
        charts.append(chart.svg(f"The bins of {name}, against time"))
    if not facts and part.region is not None:
        return joined()
    facts = facts or ["no intermediate tensors"]
    facts += [f"{bytes_text(plan.weight_bytes)} of weights"] * bool(plan.weight_bytes)
    caption = tag("figcaption", tag("b", name), " ", ", ".join(facts))
    return tag("figure", caption, joined(charts))
