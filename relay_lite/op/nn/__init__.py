"""Builders for neural-network operators. This package is `relay.nn`.

Strides, dilations and window sizes are one number, or one for each spatial axis. Padding may also
be all the amounts before and then all those after, such as (top, left, bottom, right).
"""

from typing import TYPE_CHECKING

from relay_lite.errors import no_attribute
from relay_lite.op.nn import convolutions, layers, padding, pools, resolution
from relay_lite.op.nn.convolutions import *  # noqa: F403
from relay_lite.op.nn.layers import *  # noqa: F403
from relay_lite.op.nn.padding import *  # noqa: F403
from relay_lite.op.nn.pools import *  # noqa: F403
from relay_lite.op.nn.resolution import *  # noqa: F403

__all__ = []
__all__ += convolutions.__all__
__all__ += layers.__all__
__all__ += padding.__all__
__all__ += pools.__all__
__all__ += resolution.__all__

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name, __all__)
