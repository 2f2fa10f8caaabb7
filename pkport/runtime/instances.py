"""Execution space instances: a space, and on a GPU the stream that its launches go to."""

from __future__ import annotations

from typing import Any, SupportsIndex

from pkport.backends.interface import DEFAULT_STREAM, HOST
from pkport.runtime import background, devices, spaces
from pkport.runtime.spaces import ExecutionSpace


class ExecutionSpaceInstance:
    """Stands in for a space in a policy. It fixes the GPU and, on Cuda, the stream.

    `stream` is a CuPy or PyTorch stream, a raw handle, "new" for one of the instance's own, or
    None for the default stream. `device` is the current GPU by default.

    >>> pk.RangePolicy(pk.ExecutionSpaceInstance(pk.Serial), 0, 4).space.name
    'Serial'
    """

    def __init__(
        self,
        space: ExecutionSpace | str = ExecutionSpace.Default,
        stream: Any = None,
        *,
        device: SupportsIndex | None = None,
    ) -> None:
        self.space = spaces.resolve(space)
        self.stream, self.handle, self.device = stream, DEFAULT_STREAM, HOST
        if self.space.is_host:
            if stream is not None or device is not None:
                raise ValueError(f"streams and devices are for a GPU space, not {self.space.name}")
            return
        number = devices.current(self.space).index if device is None else device
        self.device = devices.numbered(self.space.kind, number)
        if stream is not None:
            self.stream, self.handle = self.space.backend.stream(self.device, stream)

    def fence(self) -> None:
        """Wait for this instance's stream or, on the host, for non-blocking runs."""
        self.device.wait(self.handle)
        for task in background.pending() if self.device.is_host else ():
            task.wait()
