"""Views of other arrays, and of lists and numbers."""

from __future__ import annotations

from typing import Any

from pkport import classifier, dtypes, strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import require_castable, through_numpy
from pkport.classifier import accept, is_usable
from pkport.dtypes import DType
from pkport.runtime import devices, recording
from pkport.runtime.spaces import MemorySpace
from pkport.strided import Data
from pkport.views.storage import Layout
from pkport.views.view import View, empty, share


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> View:
    """A View of `obj`. It shares the memory of an array unless it cannot, or `copy` is True.

    >>> pk.asarray([[1, 2], [3, 4]], dtype=pk.uint8)
    View([[1, 2],
          [3, 4]], uint8)
    """
    if isinstance(obj, View) and dtype is None and device is None and not copy:
        return obj
    wanted, data = None if dtype is None else dtypes.as_dtype(dtype), accept(obj)
    # An array stays where it is, and anything else goes to the default space's memory.
    stays = device is None and isinstance(data, strided.DATA_TYPES)
    gpu = strided.gpu_of(data) if stays else devices.resolve(device).index
    if not is_usable(data):
        if copy is False:
            raise ValueError(f"asarray must copy this {type(obj).__name__}, but copy is False")
        obj = data = through_numpy(data, wanted)
        copy = True if recording.current() else None  # each run must start from these values
    view = obj if isinstance(obj, View) else share(data)
    if wanted in (None, view.dtype) and devices.holds(device, gpu, view._array) and not copy:
        return view
    if copy is False:
        change = f"{view.dtype} on {view.device} to {wanted or view.dtype} on {devices.Device(gpu)}"
        raise ValueError(f"asarray must copy to convert {change}, but copy is False")
    return _converted(data, wanted or view.dtype, view.layout, gpu, device)


def _converted(data: Data, dtype: DType, layout: Layout, gpu: int | None, device: Any) -> View:
    require_castable("asarray", data.dtype, dtype)
    result = empty(data.shape, dtype, layout, gpu, device=device)
    copy_into(result._array, data, "asarray")
    return result


def array(obj: Any, space: MemorySpace | None = None, layout: Layout | None = None) -> View:
    """PyKokkos's `asarray`. `layout` never forces a copy of an array, and applies to a list.

    >>> data = np.zeros(2)
    >>> pk.array(data)[0] = 1
    >>> data
    array([1., 0.])
    """
    view = asarray(obj, device=space)
    if layout is None or Layout(layout) in (Layout.LayoutDefault, view.layout):
        return view
    if view.ndim < 2:
        view = share(view._array)
        view._layout = layout
        return view
    if classifier.array_of(obj) is not None:
        raise ValueError(
            f"this array has {view.layout.name}, so a {layout.name} View cannot share it"
        )
    return _converted(view._array, view.dtype, layout, view.device.index, view.space)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> View:
    """A View of an array that speaks DLPack, over the same memory unless it must be copied.

    >>> pk.from_dlpack(np.arange(2))
    View([0, 1], int64)
    """
    if not hasattr(x, "__dlpack__") or not hasattr(x, "__dlpack_device__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__; try asarray")
    try:
        data = classifier.adapt(x)
        dtypes.as_dtype(data.dtype)
    except TypeError as error:
        raise BufferError(f"from_dlpack cannot take this {type(x).__name__}: {error}") from None
    return asarray(share(data) if is_usable(data) else data, device=device, copy=copy)
