"""The static plan of a run: which kernels run in what order, and where each tensor lies."""
