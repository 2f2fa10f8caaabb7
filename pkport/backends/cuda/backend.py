"""The back end of the Cuda space."""

from __future__ import annotations

from pkport import _core
from pkport._core import Gpu
from pkport.backends.interface import Backend, Device


class CudaBackend(Backend):
    space = "Cuda"

    def current(self) -> Device:
        return Device(_core.get_gpu(), "cuda")

    def wait(self, device: Device, stream: int) -> None:
        Gpu.get(device.code).wait(stream)

    def follow(self, device: Device, stream: int) -> None:
        Gpu.get(device.code).follow(stream)


BACKEND = CudaBackend()
