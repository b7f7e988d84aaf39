from dataclasses import dataclass

from tegula import _core


@dataclass(frozen=True)
class DeviceInfo:
    """`description` says what the device is, or why it is unavailable."""

    name: str
    available: bool
    description: str


def devices() -> list[DeviceInfo]:
    """What `tegula devices` lists."""
    return [DeviceInfo(*row) for row in _core.devices()]


def device_name(device: object) -> str:
    """A torch.device prints as our name for it. An empty name leaves the choice to the library."""
    return "" if device is None else str(device)
