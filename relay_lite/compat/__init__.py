"""Running code that was written for Apache TVM: `install()` makes `import tvm` work.

All that only TVM's users need lives in this package, and nothing else imports it. Where such a
thing has a name in `relay_lite` too, the table in the package's `__init__` loads it on first use.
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
