"""What an importer may have to ask of the inputs' sizes. Answering needs no importer."""

from collections.abc import Callable, Sequence

import attrs

from relay_lite.ir import dims


@attrs.frozen
class Question:
    """Whether a formula of the inputs' sizes is other than 0. A rank may depend on that."""

    formula: dims.Size
    places: tuple[tuple[str, str, int], ...]
    """Each of its symbols, with an input and an axis that has that size."""

    def answer(self, shape_of: Callable[[str], Sequence[int]]) -> bool:
        # An input of too low a rank is refused when the model is run.
        sizes = {name: [*shape_of(x)[axis:], 0][0] for name, x, axis in self.places}
        return dims.evaluate(self.formula, sizes) != 0
