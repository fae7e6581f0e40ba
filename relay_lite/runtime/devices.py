"""Where a tensor lives."""

import attrs

from relay_lite.errors import UnsupportedError

_CPU = 1  # DLPack's code, which is also Relay's.


@attrs.frozen(repr=False)
class Device:
    """A kind of device and the number of one such."""

    device_type: int
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self.device_type == _CPU

    def sync(self) -> None:
        """Waits for queued work. The CPU queues none."""

    def __repr__(self) -> str:
        if self.device_type == _CPU:
            return f"cpu({self.device_id})"
        return f"Device({self.device_type}, {self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    """The host's processor."""
    return Device(_CPU, dev_id)


def device(dev_type: object, dev_id: int = 0) -> Device:
    """The device for a type code, a name or a target such as `"llvm -mcpu=haswell"`."""
    if isinstance(dev_type, Device) and dev_type.exist:
        return dev_type
    if str(dev_type).partition(" ")[0] in (str(_CPU), "cpu", "llvm"):
        return cpu(dev_id)
    raise UnsupportedError(f"device {dev_type!r} is not supported; the only device is the CPU")
