"""Running code that was written for Apache TVM: after `install()`, `import tvm` gives us.

Every spelling that only old code needs lives in this package, and nothing else imports it.
"""

import sys

from relay_lite.compat.tvm.aliases import AliasFinder
from relay_lite.errors import ArgumentError

__all__ = ["install"]


def install() -> None:
    """Makes `tvm` and its submodules resolve to relay_lite in this process. Nothing is written."""
    if any(isinstance(finder, AliasFinder) for finder in sys.meta_path):
        return
    if "tvm" in sys.modules:
        raise ArgumentError("another tvm is already imported; call install() before `import tvm`")
    sys.meta_path.insert(0, AliasFinder())
