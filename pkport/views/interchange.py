"""Hands a View's memory to other libraries: DLPack, and CUDA's array interface."""

from __future__ import annotations

from typing import Any

from pkport.backends.interface import GPU_KINDS, HOST, Device, backend_of, device_of
from pkport.strided import Data


def dlpack_device(data: Data) -> tuple[int, int]:
    device = device_of(data)
    return device.backend.dlpack_type, device.index or 0


def requested_device(dl_device: tuple[int, int]) -> Device:
    dlpack_type, number = dl_device
    for kind in HOST.kind, *GPU_KINDS:
        if backend_of(kind).dlpack_type == dlpack_type:
            return Device(number, kind) if kind in GPU_KINDS else HOST
    raise BufferError(f"pkport cannot export to the DLPack device {dl_device}")


def is_reversed(data: Data) -> bool:
    return any(stride < 0 and n > 1 for stride, n in zip(data.strides, data.shape, strict=True))


def dlpack(data: Data, stream: Any, max_version: tuple[int, int] | None, *, is_copy: bool) -> Any:
    return device_of(data).backend.to_dlpack(data, stream, max_version, is_copy=is_copy)


def cuda_array_interface(data: Data) -> dict[str, Any]:
    return device_of(data).backend.cuda_array_interface(data)
