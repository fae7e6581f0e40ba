"""What a picture of a graph holds, before anything has a position."""

from collections.abc import Sequence

import attrs

# Each shows on white and on black, so a drawing need not know the colour of its page.
BLUE, ORANGE, GREEN, PURPLE, GREY = "#3b82f6", "#e8790c", "#16a36a", "#a663f0", "#858d99"
DEVICE_COLORS = BLUE, GREEN, PURPLE, "#e5509b", "#0ea5b7", ORANGE


@attrs.frozen
class OperatorRow:
    """An operator in a kernel's box."""

    name: str
    note: str
    reads: Sequence[int]
    """The earlier rows that it takes values from."""
    reads_outside: bool
    details: Sequence[str]


@attrs.define(eq=False)
class Box:
    title: str
    note: str = ""
    """Fainter text that follows the title."""
    color: str = GREY
    sources: Sequence["Box"] = ()
    gives: str = ""
    """The label of its outgoing edges."""
    details: Sequence[str] = ()
    """The lines of its tooltip."""
    rows: Sequence[OperatorRow] = ()
    panels: Sequence[tuple[str, "Diagram"]] = ()
    """The blocks inside it, each with a caption."""
    is_terminal: bool = False
    """An input, a result, or a value from elsewhere."""
    is_copy: bool = False
    keeps_order: bool = False
    """Whether edges arrive in the order of `sources`, even if they then cross."""
    step: str | None = None
    """The key that the parts of a page share, if they are about the same step of a run."""
    heat: float = 0
    """Its time, as a fraction of the slowest's."""


@attrs.define(eq=False)
class Diagram:
    boxes: list[Box] = attrs.Factory(list)
    """Each comes after its sources."""

    def add(self, box: Box) -> Box:
        self.boxes.append(box)
        return box
