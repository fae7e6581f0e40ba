"""The contexts that applied tuning logs. Each warns, reads nothing, and lets the script go on."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any


def _not_needed(name: str) -> Callable[..., contextlib.AbstractContextManager[None]]:
    def context(*args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
        warnings.warn(f"relay_lite needs no tuning log, so {name} has no effect", stacklevel=2)
        return contextlib.nullcontext()

    return context


ApplyHistoryBest = _not_needed("ApplyHistoryBest")
ApplyHistoryBestOrSample = _not_needed("ApplyHistoryBestOrSample")
apply_graph_best = _not_needed("apply_graph_best")
apply_history_best = _not_needed("apply_history_best")
tophub_context = _not_needed("tophub.context")
