"""One self-contained page: a compiled program's graph, its memory and its profile."""

import base64
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import resources

from relay_lite.graph_exec.plan.schedule import CopyStep, ExternalStep
from relay_lite.graph_exec.profiling.report import KernelProfile
from relay_lite.pictures.compiled import Compiled, Part, Timings
from relay_lite.pictures.diagram import DEVICE_COLORS, GREY
from relay_lite.pictures.drawing import svg
from relay_lite.pictures.labels import bytes_text, counted, seconds_text
from relay_lite.pictures.markup import Content, Markup, joined, lines, shortened, tag
from relay_lite.pictures.memory import memory_charts
from relay_lite.pictures.steps import steps_diagram
from relay_lite.runtime.devices import Device

MOST_STEPS, MOST_LINES = 2000, 10_000
_REGION = re.compile(r"((?<= run )region\d+|^region\d+)")
_FOLDER = re.compile(r"^.*/(?=[^/]*:\d+:\d+$)")
_KEY = "A box is a kernel. A filled dot reads from outside it. Constants are on the right."


def page(title: str, compiled: Compiled, timings: Timings | str) -> str:
    """In place of timings it takes the reason that there are none."""
    devices = sorted({device for part in compiled.parts for device in part.graph.plans})
    colors = dict(zip(devices, itertools.cycle(DEVICE_COLORS), strict=False))
    known = timings if isinstance(timings, Timings) else None
    counts, budget = dict[Part, int](), MOST_STEPS
    for part in compiled.parts:
        if budget:
            counts[part] = min(len(part.graph.schedule.steps), budget)
            budget -= counts[part]
    charts = [
        memory_charts(part, device, count, colors[device])
        for part, count in counts.items()
        for device in part.graph.plans
    ]
    memory = tag(
        "section",
        _heading("Memory", "Offset against time. Pale buffers are a kernel's scratch."),
        tag(
            "div",
            charts if any(charts) else _notice("No region has intermediate tensors."),
            class_="scrolls",
        ),
        id="memory",
    )
    body = [
        tag("header", tag("h1", title), tag("ul", _facts(compiled, colors, known))),
        tag(
            "main",
            tag("section", _graphs(compiled, counts, colors, known), id="graph"),
            tag("aside", memory, tag("section", _profile(timings, colors), id="profile")),
        ),
    ]
    return _document(title, body)


def _document(title: str, body: Content) -> str:
    style, script = (
        Markup(resources.files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", style),
    ]
    whole = tag("html", tag("head", head), tag("body", body, tag("script", script)), lang="en")
    return f"<!doctype html>\n{whole}\n"


def _heading(title: str, key: str) -> Markup:
    return tag("div", tag("h2", title), tag("span", key), class_="heading")


def _notice(text: str) -> Markup:
    return tag("p", lines(text.split("\n")), class_="notice")


def _facts(
    compiled: Compiled, colors: Mapping[Device, str], timings: Timings | None
) -> Iterator[Markup]:
    plans = [pair for part in compiled.parts for pair in part.graph.plans.items()]
    for device, color in colors.items():
        kernels = sum(len(plan.launches) for own, plan in plans if own == device)
        swatch = tag("i", style=f"background:{color}")
        told = f" {counted(kernels, 'kernel')}"
        yield tag("li", swatch, tag("b", str(device)), told, title=str(compiled.targets[device]))
    kinds = Counter(type(step) for part in compiled.parts for step in part.graph.schedule.steps)
    if kinds[CopyStep]:
        yield tag("li", counted(kinds[CopyStep], "copy", "copies"))
    if kinds[ExternalStep]:
        yield tag("li", counted(kinds[ExternalStep], "effect"))
    if compiled.bytecode:
        yield tag("li", f"{counted(len(compiled.parts), 'region')} on the VM")
    elif arenas := sum(plan.arena.nbytes for _, plan in plans):
        yield tag("li", f"{bytes_text(arenas)} of arena")
    if weights := sum(plan.weight_bytes for _, plan in plans):
        yield tag("li", f"{bytes_text(weights)} of weights")
    if timings and timings.steps:
        profile = timings.profile
        yield tag("li", f"{seconds_text(profile.seconds)} on {counted(profile.threads, 'thread')}")


def _graphs(
    compiled: Compiled,
    counts: Mapping[Part, int],
    colors: Mapping[Device, str],
    timings: Timings | None,
) -> Markup:
    parts = []
    if (steps := sum(len(part.graph.schedule.steps) for part in compiled.parts)) > MOST_STEPS:
        limit = f"The graph and the memory show only the first {MOST_STEPS:,} of {steps:,} steps."
        parts.append(_notice(f"{limit} --stage fused prints them all."))
    if compiled.bytecode:
        parts.append(_bytecode(compiled.bytecode, {f"region{part.region}" for part in counts}))
    for part, count in counts.items():
        name = None if part.region is None else f"region{part.region}"
        picture = svg(steps_diagram(part, count, colors, timings), f"Kernels of {name or 'main'}")
        caption = tag("figcaption", tag("b", name)) if name else ""
        parts.append(tag("figure", caption, picture, id=name))
    return joined(_heading("Graph", _KEY), tag("div", parts, class_="scrolls"))


def _bytecode(text: str, drawn: set[str]) -> Markup:
    def linked(line: str) -> Content:
        pieces = _REGION.split(shortened(line, 400))
        return [tag("a", piece, href=f"#{piece}") if piece in drawn else piece for piece in pieces]

    shown = text.split("\n")
    if (hidden := len(shown) - MOST_LINES) > 0:
        shown[MOST_LINES:] = [f"{counted(hidden, 'more line')}; --stage bytecode prints them all"]
    return tag(
        "details", tag("summary", "Bytecode"), tag("pre", lines(map(linked, shown))), open=""
    )


def _profile(timings: Timings | str, colors: Mapping[Device, str]) -> Markup:
    if isinstance(timings, str):
        return joined(_heading("Profile", ""), _notice(f"There is no profile: {timings}"))
    if not timings.steps:
        return joined(_heading("Profile", ""), _notice("The run launched no kernel."))
    profile, slowest = timings.profile, timings.slowest
    whole, peaks = profile.seconds, profile.peaks

    def row(key: str, kernel: KernelProfile) -> Markup:
        def rate(value: float, peak: float) -> Markup:
            share = f"{value / peak:.0%} of the peak" if kernel.device.is_host else None
            return tag("td", f"{value:.1f}", title=share)

        color = colors.get(kernel.device, GREY)
        bar = tag("i", style=f"width:{kernel.seconds / slowest:.1%};background:{color}")
        name = f"{kernel.launches:,} \N{MULTIPLICATION SIGN} " * (kernel.launches > 1) + kernel.name
        return tag(
            "tr",
            tag("td", key),
            tag("td", seconds_text(kernel.seconds)),
            tag("td", bar, tag("span", f"{kernel.seconds / whole:.1%}"), class_="share"),
            rate(kernel.gflops, peaks.gflops),
            rate(kernel.gbps, peaks.gbps),
            tag(
                "td",
                name,
                " ",
                tag("small", ", ".join(_FOLDER.sub("", layer) for layer in kernel.layers)),
                title=lines([name, *kernel.layers]),
            ),
            data_step=key,
            tabindex=0,
        )

    ranked = sorted(timings.steps.items(), key=lambda pair: -pair[1].seconds)
    headings = (tag("th", each) for each in ("#", "time", "share", "GFLOP/s", "GB/s", "kernel"))
    rows = itertools.starmap(row, ranked[:MOST_STEPS])
    parts = [tag("table", tag("thead", tag("tr", headings)), tag("tbody", rows))]
    if rest := [kernel.seconds for _, kernel in ranked[MOST_STEPS:]]:
        parts.append(_notice(f"And {len(rest):,} more, in {seconds_text(sum(rest))}."))
    key = f"Medians of {profile.runs} runs. The CPU's peaks are {peaks.gflops:.0f} GFLOP/s"
    key += f" and {peaks.gbps:.0f} GB/s."
    return joined(_heading("Profile", key), tag("div", parts, class_="scrolls"))
