"""Functions that build operator calls, with Relay's names and defaults. Also at `relay.NAME`."""

from relay_lite.op import nn as nn
from relay_lite.op import reduce, tensor, transform
from relay_lite.op.reduce import *  # noqa: F403
from relay_lite.op.tensor import *  # noqa: F403
from relay_lite.op.transform import *  # noqa: F403
from relay_lite.ops import get as get

__all__ = ["nn"]
__all__ += reduce.__all__
__all__ += tensor.__all__
__all__ += transform.__all__
