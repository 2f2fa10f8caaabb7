"""What a processor or a GPU says of itself, and the peak rates that follow from it."""

from __future__ import annotations

from pkport.backends.hardware import Hardware
from pkport.runtime import devices, spaces
from pkport.runtime.spaces import ExecutionSpace


def describe(space: ExecutionSpace = ExecutionSpace.Default) -> Hardware:
    """What the space's launches run on: the current GPU, or the cores that its threads fill.

    >>> from pkport.tuning import hardware
    >>> hardware.describe(pk.OpenMP).bandwidth.rate is None
    True
    """
    space = spaces.resolve(space)
    return space.backend.hardware(devices.current(space), spaces.threads_of(space))
