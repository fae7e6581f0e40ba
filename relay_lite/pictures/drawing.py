"""A diagram as SVG. It has no ids and needs no style sheet, so it can go into any page."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from relay_lite._walk import post_order
from relay_lite.pictures.diagram import Box, Diagram, OperatorRow
from relay_lite.pictures.layout import GraphLayout, far_edges, lay_out, levels_of
from relay_lite.pictures.markup import Markup, columns, joined, lines, shortened, tag

FONT = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
_CHARACTER, _SMALL_CHARACTER = 7.3, 6.1  # At 12 and at 10 pixels.
_HEAD, _ROW, _LABEL, _GAP, _PAD, _GUTTER, _ARROW = 24, 17, 14, 20, 10, 28, 6
_LONGEST_TEXT = 44


@attrs.frozen
class _Drawn:
    markup: Markup
    width: float
    height: float


def svg(diagram: Diagram, description: str) -> Markup:
    drawn: dict[Diagram, _Drawn] = {}
    for part in post_order(diagram, lambda d: (p for box in d.boxes for _, p in box.panels)):
        drawn[part] = _graph(part, drawn)
    whole = drawn[diagram]
    return tag(
        "svg",
        whole.markup,
        xmlns="http://www.w3.org/2000/svg",
        width=whole.width,
        height=whole.height,
        viewBox=f"0 0 {whole.width:.1f} {whole.height:.1f}",
        # A wide graph shrinks to fit, but only while it can be read.
        style=f"max-width:100%;min-width:{0.7 * whole.width:.0f}px;height:auto",
        font_family=FONT,
        font_size=12,
        fill="currentColor",
        role="img",
        aria_label=description,
    )


def _cut(text: str) -> str:
    return shortened(text, _LONGEST_TEXT)


def _width(text: str, note: str = "") -> float:
    gap = _PAD * bool(text and note)
    return _CHARACTER * columns(_cut(text)) + gap + _SMALL_CHARACTER * columns(_cut(note))


def _note(text: str, x: float, y: float, anchor: str | None = None) -> Markup:
    if not text:
        return joined()
    return tag("text", _cut(text), x=x, y=y, font_size=10, opacity="0.72", text_anchor=anchor)


def _tooltip(details: Sequence[str]) -> Markup:
    return tag("title", lines(details)) if details else joined()


def _moved(x: float, y: float, *content: Markup) -> Markup:
    return tag("g", content, transform=f"translate({x:.1f} {y:.1f})")


def _rows(rows: Sequence[OperatorRow], color: str, width: float) -> Iterator[Markup]:
    """A rail on the left joins each operator to those that it reads."""
    x, ys = _GUTTER - _PAD, [_HEAD + _ROW * (number + 0.5) for number in range(len(rows))]
    rail = []
    for number, row in enumerate(rows):
        for read in row.reads:
            start, end, bend = ys[read], ys[number], x - min(8 + 2 * (number - read), 19)
            arc = f"M{x - 3} {start}C{bend} {start} {bend} {end} {x - 3} {end}"
            rail.append(f"M{x} {start + 3}V{end - 3}" if read == number - 1 else arc)
    yield tag("path", d="".join(rail), fill="none", stroke=color)
    for row, y in zip(rows, ys, strict=True):
        yield tag(
            "g",
            _tooltip(row.details),
            tag(
                "circle", cx=x, cy=y, r=3, stroke=color, fill=color if row.reads_outside else "none"
            ),
            tag("text", _cut(row.name), x=_GUTTER, y=y + 4),
            _note(row.note, width - _PAD, y + 4, "end"),
        )


def _box(box: Box, drawn: dict[Diagram, _Drawn]) -> _Drawn:
    panels = [(caption, drawn.pop(panel)) for caption, panel in box.panels]
    widths = [max(panel.width, _width("", caption) + _PAD) for caption, panel in panels]
    width = max(
        _width(box.title, box.note) + 2 * _PAD,
        _ARROW * min(len(box.sources), 40) + 2 * _PAD,
        sum(widths) + _ARROW * (len(panels) + 1),
        *(_width(row.name, row.note) + _GUTTER + _PAD for row in box.rows),
    )
    inner = max((panel.height + _LABEL for _, panel in panels), default=_ROW * len(box.rows))
    height = _HEAD + inner + _ARROW * bool(inner)
    weight = "bold" if inner or box.is_copy else None
    parts = [
        _tooltip(box.details),
        tag(
            "rect",
            width=width,
            height=height,
            rx=_HEAD / 2 if box.is_terminal else 5,
            fill=box.color,
            fill_opacity="0.05" if panels or box.is_copy else "0.14",
            stroke=box.color,
            stroke_dasharray="5 3" if box.is_copy else None,
        ),
        tag("text", _cut(box.title), x=_PAD, y=16, font_weight=weight),
        _note(box.note, width - _PAD, 16, "end"),
        *(_rows(box.rows, box.color, width) if box.rows else ()),
    ]
    if box.heat:
        length = max(box.heat * (width - 8), 1)
        parts.append(
            tag("path", d=f"M4 {height - 2}h{length:.1f}", stroke=box.color, stroke_width=3)
        )
    x, spare = float(_ARROW), width - sum(widths) - _ARROW * (len(panels) + 1)
    for (caption, panel), own in zip(panels, widths, strict=True):
        own += spare / len(panels)
        frame = tag(
            "rect", width=own, height=inner, rx=3, fill="none", stroke=box.color, opacity="0.4"
        )
        content = _moved((own - panel.width) / 2, _LABEL, panel.markup)
        parts.append(_moved(x, _HEAD, frame, _note(caption, 5, 12), content))
        x += own + _ARROW
    kind = "box stand-in" if box.is_terminal and box.step else "box"
    return _Drawn(tag("g", parts, class_=kind, data_step=box.step), width, height)


def _layered(diagram: Diagram) -> tuple[list[Box], list[list[int]], list[int]]:
    """With a stand-in for each source that is too far above its user."""
    boxes, numbers = list(diagram.boxes), {box: n for n, box in enumerate(diagram.boxes)}
    sources = [[numbers[source] for source in box.sources] for box in boxes]
    levels = levels_of(sources)
    for source, user in sorted(far_edges(sources, levels)):
        far = boxes[source]
        sources[user] = [len(boxes) if each == source else each for each in sources[user]]
        boxes.append(Box(f"↑ {far.title}", "", far.color, (), far.gives, far.details))
        boxes[-1].is_terminal, boxes[-1].step = True, far.step
        sources.append([])
        levels.append(levels[user] - 1)
    return boxes, sources, levels


def _graph(diagram: Diagram, drawn: dict[Diagram, _Drawn]) -> _Drawn:
    if not diagram.boxes:
        return _Drawn(joined(), _PAD, _PAD)
    boxes, sources, levels = _layered(diagram)
    shapes = [_box(box, drawn) for box in boxes]
    extents = [
        (shape.width / 2, max(shape.width / 2, _width("", box.gives) + 5))
        for box, shape in zip(boxes, shapes, strict=True)
    ]
    layout = lay_out(sources, levels, extents)
    spans: list[Any] = list(itertools.zip_longest(layout.xs, extents, fillvalue=(0, 0)))
    left, right = min(x - own[0] for x, own in spans), max(x + own[1] for x, own in spans)
    layout = attrs.evolve(layout, xs=[x - left + _PAD for x in layout.xs])

    # A layer's boxes hang from its top, and edges bend only in the gap below it.
    heights, gaps = [0.0] * (max(levels) + 1), [float(_GAP)] * (max(levels) + 1)
    for box, shape, level in zip(boxes, shapes, levels, strict=True):
        heights[level] = max(heights[level], shape.height + _LABEL * bool(box.gives))
    for node, starts in enumerate(layout.above):
        for start in starts:
            level, across = layout.levels[start], abs(layout.xs[node] - layout.xs[start])
            gaps[level] = max(gaps[level], min(_GAP + across / 8, 4 * _GAP))
    tops = list(itertools.accumulate(map(sum, zip(heights, gaps, strict=True)), initial=_PAD))
    bottoms = [top + height for top, height in zip(tops, heights, strict=False)]

    parts = list(_edges(boxes, shapes, layout, tops, bottoms))
    for box, shape, x, level in zip(boxes, shapes, layout.xs, levels, strict=False):
        parts.append(_moved(x - shape.width / 2, tops[level], shape.markup))
        parts.append(_note(box.gives, x + 5, tops[level] + shape.height + 12))
    return _Drawn(joined(parts), right - left + 2 * _PAD, bottoms[-1] + _PAD)


def _edges(
    boxes: Sequence[Box],
    shapes: Sequence[_Drawn],
    layout: GraphLayout,
    tops: Sequence[float],
    bottoms: Sequence[float],
) -> Iterator[Markup]:
    """One path for all that leaves a box, and one for its arrowheads."""
    xs, owners = layout.xs, list(range(len(boxes)))
    for starts in layout.above[len(boxes) :]:
        owners.append(owners[starts[0]])
    paths: list[list[str]] = [[] for _ in boxes]
    heads: list[list[str]] = [[] for _ in boxes]
    for node, starts in enumerate(layout.above):
        level, is_box = layout.levels[node], node < len(boxes)
        if is_box and not boxes[node].keeps_order:
            starts = sorted(starts, key=xs.__getitem__)
        pitch = min((shapes[node].width - _PAD) / max(len(starts), 1), 26) if is_box else 0
        for port, start in enumerate(starts):
            x, y = xs[node] + pitch * (port - (len(starts) - 1) / 2), tops[level] - _ARROW * is_box
            middle = (bottoms[level - 1] + y) / 2
            path = f"M{xs[start]:.1f} {bottoms[level - 1]:.1f}"
            path += f"C{xs[start]:.1f} {middle:.1f} {x:.1f} {middle:.1f} {x:.1f} {y:.1f}"
            paths[owners[start]].append(path if is_box else f"{path}V{bottoms[level]:.1f}")
            if is_box:
                heads[owners[start]].append(f"M{x - 3.5:.1f} {y:.1f}h7l-3.5 {_ARROW}z")
    for node, (box, shape) in enumerate(zip(boxes, shapes, strict=True)):
        if paths[node]:
            level = layout.levels[node]
            stem = f"M{xs[node]:.1f} {tops[level] + shape.height:.1f}V{bottoms[level]:.1f}"
            yield tag(
                "g",
                tag("path", d=stem + "".join(paths[node]), fill="none", stroke="currentColor"),
                tag("path", d="".join(heads[node])),
                opacity="0.55",
                class_="edge",
                data_step=box.step,
            )
