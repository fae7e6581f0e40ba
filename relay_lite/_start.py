"""When the package began to load. A source file that changed since may not be the one in use."""

import time

IMPORTED_AT = time.time()
