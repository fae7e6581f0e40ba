"""What a processor has, as far as the schedules of kernels need to know."""

from attrs import frozen

from relay_lite.runtime.dtypes import ITEMSIZE


@frozen
class Machine:
    """What a schedule needs to know of the processor."""

    vector_bytes: int
    registers: int
    cache_bytes: int
    """Of the largest cache that a core has to itself."""
    workers: int = 1
    """The most that can run one iteration together. It is a power of two."""
    fast_convolution: bool = False
    """Whether a convolution may use Winograd's method."""

    @property
    def is_gpu(self) -> bool:
        """Then each worker has one lane, and there is no C library to call."""
        return self.vector_bytes == 0

    @staticmethod
    def gpu(workers: int = 256) -> "Machine":
        return Machine(vector_bytes=0, registers=64, cache_bytes=0, workers=workers)

    def lanes(self, dtype: str = "float32") -> int:
        # Narrow types get widened for most arithmetic, so they gain nothing from more lanes.
        return max(self.vector_bytes // max(ITEMSIZE[dtype], 4), 1)
