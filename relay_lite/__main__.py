"""`python -m relay_lite` is the `relay-lite` command."""

import sys

from relay_lite.cli import main

sys.exit(main())
