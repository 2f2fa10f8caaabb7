"""Hands a View's memory to other libraries: DLPack, and CUDA's array interface."""

from __future__ import annotations

from typing import Any

from pkport import _core, strided
from pkport._core import DeviceArray, Gpu
from pkport.backends.cuda import mpi_support
from pkport.runtime import devices
from pkport.strided import Data

_CPU, _CUDA = 1, 2
_LEGACY_STREAM = 1


def dlpack_device(data: Data) -> tuple[int, int]:
    gpu = strided.gpu_of(data)
    return (_CPU, 0) if gpu is None else (_CUDA, gpu)


def requested_gpu(dl_device: tuple[int, int]) -> int | None:
    kind, number = dl_device
    if kind not in (_CPU, _CUDA):
        raise BufferError(f"pkport cannot export to the DLPack device {dl_device}")
    return number if kind == _CUDA else None


def is_reversed(data: Data) -> bool:
    return any(stride < 0 and n > 1 for stride, n in zip(data.strides, data.shape, strict=True))


def _release(data: DeviceArray) -> None:
    """Waiting suits the consumer's every stream, and keeps a fault's results from getting out."""
    Gpu.get(data.device).wait()
    if isinstance(data.owner, _core.Allocation):
        data.owner.was_exported = True


def dlpack(data: Data, stream: Any, max_version: tuple[int, int] | None, *, is_copy: bool) -> Any:
    if not isinstance(data, DeviceArray):
        return data.__dlpack__(stream=stream, max_version=max_version)
    if not (stream is None or (isinstance(stream, int) and (stream > 0 or stream == -1))):
        raise ValueError(
            f"{stream!r} is no DLPack stream: 1 is the legacy stream, and 2 the thread's"
        )
    # This is how mpi4py asks, and an MPI that took the address for the host's would crash.
    if stream == -1 and not devices.is_managed(data) and mpi_support.is_ruled_out():
        raise BufferError(
            "this MPI is not CUDA-aware, so it cannot take a View on a GPU. Pass what "
            "`with pkport.distributed.staged(view) as buffer:` gives, or if it is CUDA-aware "
            "after all, set PKPORT_CUDA_AWARE_MPI=1."
        )
    _release(data)
    return data.to_dlpack(max_version is not None and max_version[0] >= 1, is_copy)


def cuda_array_interface(data: Data) -> dict[str, Any]:
    if not isinstance(data, DeviceArray) or strided.gpu_of(data) is None:
        raise AttributeError("a View on the host has no __cuda_array_interface__")
    _release(data)
    in_c_order = strided.dense_strides(data.shape, data.dtype.itemsize, range(data.ndim))
    return {
        "version": 3,
        "shape": data.shape,
        "typestr": data.dtype.str,
        "data": (data.address if data.size else 0, not data.writeable),
        "strides": None if strided.same_steps(data, in_c_order) else data.strides,
        "stream": _LEGACY_STREAM,
    }
