"""Execution space instances: a space, and on a GPU the stream that its launches go to."""

from __future__ import annotations

from typing import Any, SupportsIndex

from pkport import _core
from pkport.backends.interface import HOST, Device
from pkport.errors import DeviceError
from pkport.runtime import background, devices, spaces
from pkport.runtime.spaces import ExecutionSpace

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


def _handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(handle, int) or not (
        0 <= handle <= PER_THREAD_STREAM or handle is not stream or handle >= 4096
    ):
        raise TypeError(f"stream is a CuPy or PyTorch stream, 'new' or a handle, not {stream!r}")
    return handle or LEGACY_STREAM


class ExecutionSpaceInstance:
    """Stands in for a space in a policy. On Cuda it fixes the GPU and the stream.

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
        self.stream = stream
        self.device = HOST
        self.handle = LEGACY_STREAM
        if self.space is not ExecutionSpace.Cuda:
            if stream is not None or device is not None:
                raise ValueError(
                    f"streams and devices are for the Cuda space, not {self.space.name}"
                )
            return
        gpu = devices.gpu(devices.get_device() if device is None else device)
        self.device = Device(gpu.number)
        if stream is None:
            return
        self.stream = _core.Stream(gpu) if isinstance(stream, str) and stream == "new" else stream
        self.handle = _handle(self.stream)
        if not gpu.owns_stream(self.handle):
            raise DeviceError(
                f"this stream is not on GPU {gpu.number}; pass device=, or call pk.set_device"
            )

    def fence(self) -> None:
        """Wait for this instance's stream or, on the host, for non-blocking runs."""
        if not self.device.is_host:
            return self.device.wait(self.handle)
        for task in background.pending():
            task.wait()
