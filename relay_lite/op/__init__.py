"""Functions that build operator calls, with Relay's names and defaults. Also at `relay.NAME`."""

from relay_lite.op import annotation as annotation
from relay_lite.op import effects, indexing, matching, ordering, reduce, tensor, transform
from relay_lite.op import image as image
from relay_lite.op import nn as nn
from relay_lite.op.annotation import device_copy as device_copy
from relay_lite.op.annotation import on_device as on_device
from relay_lite.op.effects import *  # noqa: F403
from relay_lite.op.indexing import *  # noqa: F403
from relay_lite.op.matching import *  # noqa: F403
from relay_lite.op.ordering import *  # noqa: F403
from relay_lite.op.reduce import *  # noqa: F403
from relay_lite.op.tensor import *  # noqa: F403
from relay_lite.op.transform import *  # noqa: F403
from relay_lite.ops import get as get

__all__ = ["annotation", "device_copy", "image", "nn", "on_device"]
__all__ += effects.__all__
__all__ += indexing.__all__
__all__ += matching.__all__
__all__ += ordering.__all__
__all__ += reduce.__all__
__all__ += tensor.__all__
__all__ += transform.__all__
