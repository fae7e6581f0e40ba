import numpy as np

import relay_lite as relay
from tests.helpers import function_of, random

X, UPDATES = ((8 * random(rows, 19)).astype("int32") for rows in (6, 3))
ROWS = np.array([[4], [-1], [4]], "int32")
ARGS = X, ROWS, UPDATES


def _best_of_an_update(x, rows, updates):
    updated = relay.scatter_elements(relay.cumsum(x, 1), rows, updates, reduction="add")
    return relay.topk(updated, 3).astuple()


def general_steps():
    """It has a kernel that works in place, and then one with two results. It takes `ARGS`."""
    return function_of(_best_of_an_update, *ARGS)
