"""The back end of the OpenMP and Serial spaces."""

from __future__ import annotations

from pkport.backends.interface import HOST, Backend, Device


class CpuBackend(Backend):
    space = "OpenMP"

    def current(self) -> Device:
        return HOST

    def wait(self, device: Device, stream: int) -> None:
        """A launch on the host has finished when it returns."""

    def follow(self, device: Device, stream: int) -> None:
        """The host has no streams."""


BACKEND = CpuBackend()
