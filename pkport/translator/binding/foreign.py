"""Takes other libraries' arrays and numbers as they are, or says why that is not possible."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from pkport import _core, dtypes, strided
from pkport.strided import MOST_AXES

_DLPACK_CUDA = 2, 13  # plain and managed memory
_LEGACY_STREAM = 1


class TensorBase:
    """What the layers before `pk.Tensor` know of it."""

    __slots__ = ()

    if TYPE_CHECKING:

        def _memory(self) -> Any:
            """Its computed elements, read-only. Raises TypeError if that would lose a gradient."""

        @staticmethod
        def _elementwise(name: str, *values: Any) -> Any: ...


class BlockBase:
    """What the layers before `pkport.distributed` know of its View."""

    periodic: tuple[bool, ...]
    _pkport_cells: strided.Data  # those that kernels may touch just now
    _windows: tuple[int, ...]  # axis after axis, the values of the variables of a `Window`


def adapt(value: Any) -> Any:
    """An ndarray or a DeviceArray over the same memory, or a plain number, or else `value`."""
    if isinstance(value, _core.ViewBase):
        return value._array
    if isinstance(value, np.ndarray):
        if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
            raise TypeError("it is a masked array, whose mask would be ignored; pass .filled(...)")
        return _core.settled(np.asarray(value))
    if isinstance(value, np.generic | str | type | _core.DeviceArray):
        return value
    for plain in dtypes.OF_PYTHON:
        if isinstance(value, plain):
            return plain(value)
    if isinstance(value, TensorBase):
        return value._memory()
    try:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return _from_torch(torch, value)
        if interface := getattr(value, "__cuda_array_interface__", None):
            _introduce_cupy(value)
            return _from_cuda_interface(interface, value)
        if hasattr(type(value), "__dlpack__"):
            on_gpu = value.__dlpack_device__()[0] in _DLPACK_CUDA
            if on_gpu:
                return _from_gpu_dlpack(value, _LEGACY_STREAM)
            return _core.settled(np.from_dlpack(value))
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"its memory cannot be shared: {error}") from error
    try:
        return _core.settled(np.asarray(memoryview(value)))
    except TypeError:
        return value


def model_of(value: Any) -> Any:
    """As `adapt`, for a caller that needs no elements, and so need not wait for a View's."""
    return value._model if isinstance(value, _core.ViewBase) else adapt(value)


def _introduce_cupy(value: Any) -> None:
    """Later launches read CuPy's arrays without Python, if its stream 0 is the legacy stream."""
    if (cupy := sys.modules.get("cupy")) and type(value) is cupy.ndarray:
        if "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM" not in os.environ:
            _core.know_cupy(cupy.ndarray, cupy.cuda.get_current_stream)


def _from_torch(torch: Any, tensor: Any) -> Any:
    # PyTorch's DLPack export would drop a pending negation.
    if tensor.is_neg():
        raise TypeError("it is a negated view; pass .resolve_neg()")
    if not tensor.is_cuda:
        return _core.settled(tensor.numpy())
    # PyTorch exports only from its current device.
    with torch.cuda.device(tensor.device):
        data = _from_gpu_dlpack(tensor, torch.cuda.current_stream().cuda_stream or _LEGACY_STREAM)
    # The core looks for the tensor here, to raise its version on a write.
    where = data.device, data.writeable, (data.owner, tensor), data.stream
    return _core.DeviceArray(data.address, data.kind, data.shape, data.strides, *where)


def _from_gpu_dlpack(value: Any, stream: int) -> _core.DeviceArray:
    """The producer makes `stream` wait for its own work, and launches are ordered with it."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # the standard's way to tell a producer from before DLPack 1.0
        capsule = value.__dlpack__(stream=stream)
    array = _core.DeviceArray.from_dlpack(capsule)
    array.stream = stream
    return array


def _from_cuda_interface(interface: dict[str, Any], owner: Any) -> _core.DeviceArray:
    if interface.get("mask") is not None:
        raise TypeError("it is a masked array, whose mask would be ignored")
    if interface.get("stream") == 0:
        raise TypeError("its __cuda_array_interface__ names stream 0, which is not allowed")
    dtype, shape = dtypes.as_dtype(interface["typestr"]), interface["shape"]
    _require_few_axes(len(shape))
    address, is_read_only = interface["data"]
    strides = interface.get("strides") or strided.dense_strides(
        shape, dtype.itemsize, range(len(shape))
    )
    gpu = _core.gpu_of(address) if address else _core.get_gpu()
    kind, stream = dtypes.ALL.index(dtype), interface.get("stream") or 0
    return _core.DeviceArray(address, kind, shape, strides, gpu, not is_read_only, owner, stream)


def _require_few_axes(count: int) -> None:
    if count > MOST_AXES:
        raise TypeError(f"it has {count} axes, and the limit is {MOST_AXES}")


def require_usable(array: strided.Data) -> None:
    """Raise TypeError unless a kernel can address `array` in place."""
    if _core.describe(array):
        return
    if not array.dtype.isnative:
        raise TypeError("it is byte-swapped; convert it with .astype(x.dtype.newbyteorder('='))")
    dtypes.as_dtype(array.dtype)
    _require_few_axes(array.ndim)
    raise TypeError(
        "its elements are unaligned, or its strides are no whole number of them; "
        "pass a .copy(), and copy results back"
    )
