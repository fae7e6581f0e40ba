"""With this folder on PYTHONPATH, every Python process behaves as if compat/ had been deleted."""

import sys

sys.modules["relay_lite.compat"] = None
