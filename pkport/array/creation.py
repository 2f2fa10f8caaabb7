"""Creation functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes, strided
from pkport.array.mapping import COPY, copy_into, map_into
from pkport.dtypes import DType
from pkport.runtime import devices
from pkport.runtime.spaces import MemorySpace
from pkport.strided import Data
from pkport.translator import foreign
from pkport.translator.conversions import fits
from pkport.views import storage
from pkport.views.storage import Layout, Shape
from pkport.views.view import View, empty, share


def _adapted(obj: Any) -> Any:
    try:
        found = foreign.adapt(obj)
        if strided.gpu_of(found) is not None:
            foreign.require_usable(found)
    except TypeError as error:
        raise TypeError(f"pkport cannot take this {type(obj).__name__}: {error}") from None
    return found


def _is_usable(data: Any) -> bool:
    return isinstance(data, strided.DATA_TYPES) and bool(_core.describe(data))


def as_data(obj: Any) -> Data:
    """The memory of an array, where it is; anything else as a new host array."""
    data = _adapted(obj)
    return data if _is_usable(data) else _through_numpy(data, None)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> View:
    """A View of `obj`. It shares the memory of an array unless it cannot, or `copy` is True.

    >>> pk.asarray([[1, 2], [3, 4]], dtype=pk.uint8)
    View([[1, 2],
          [3, 4]], uint8)
    """
    wanted, data = None if dtype is None else dtypes.as_dtype(dtype), _adapted(obj)
    # An array stays where it is, and anything else goes to the default space's memory.
    stays = device is None and isinstance(data, strided.DATA_TYPES)
    gpu = strided.gpu_of(data) if stays else devices.resolve(device)
    if not _is_usable(data):
        if copy is False:
            raise ValueError(f"asarray must copy this {type(obj).__name__}, but copy is False")
        obj = data = _through_numpy(data, wanted)
        copy = None
    view = obj if isinstance(obj, View) else share(data)
    if wanted in (None, view.dtype) and devices.holds(device, gpu, view._array) and not copy:
        return view
    if copy is False:
        change = f"{view.dtype} on {view.device} to {wanted or view.dtype} on {devices.Device(gpu)}"
        raise ValueError(f"asarray must copy to convert {change}, but copy is False")
    return _converted(data, wanted or view.dtype, view.layout, gpu, device)


def _through_numpy(data: Any, dtype: DType | None) -> NDArray[Any]:
    found = np.array(data, dtype and dtype.dtype)
    storage.as_shape(found.shape)
    return found.astype(dtypes.as_dtype(found.dtype.newbyteorder("=")).dtype, copy=False)


def _converted(data: Data, dtype: DType, layout: Layout, gpu: int | None, device: Any) -> View:
    if data.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"converting {data.dtype} to {dtype} would lose the imaginary parts")
    result = empty(data.shape, dtype, layout, gpu, device=device)
    copy_into(result._array, data, "asarray")
    return result


def array(obj: Any, space: MemorySpace | None = None, layout: Layout | None = None) -> View:
    """PyKokkos's `asarray`. An array's memory is always shared; `layout` applies to a copy.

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
    if isinstance(foreign.adapt(obj), strided.DATA_TYPES):
        raise ValueError(
            f"this array has {view.layout.name}, so a {layout.name} View cannot share it"
        )
    return _converted(view._array, view.dtype, layout, view.device.index, view.space)


def fill(target: Any, value: Any, label: str = "fill") -> None:
    data = foreign.adapt(target)
    if type(value) in (int, float) and data.dtype.kind == "f":
        map_into(data, COPY, np.asarray(value, data.dtype), label=label)
        return
    scalar, dtype = foreign.adapt(value), dtypes.as_dtype(data.dtype)
    if strided.gpu_of(scalar) is not None and not scalar.ndim:
        scalar = share(scalar).data
    if not (
        isinstance(scalar, int | float | complex | np.number | np.bool_ | np.ndarray)
        and np.ndim(scalar) == 0
    ):
        raise TypeError(f"{label} needs one number to fill with, not {value!r:.60}")
    if np.iscomplexobj(scalar) and dtype.kind not in "bc":
        raise TypeError(f"{label}: a {dtype} View cannot hold {value!r}")
    if isinstance(scalar, int) and dtype.is_integer and not fits(scalar, dtype):
        raise OverflowError(f"{label}: Python integer {scalar} out of bounds for {dtype}")
    map_into(data, COPY, np.asarray(scalar, dtype), label=label)


def _filled(
    label: str,
    shape: Shape,
    value: Any,
    dtype: Any,
    device: Any,
    layout: Layout = Layout.LayoutRight,
) -> View:
    dtype = dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    view = empty(storage.as_shape(shape), dtype, layout, devices.resolve(device), device=device)
    fill(view, value, label)
    return view


def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: Any = None) -> View:
    """A View filled with `fill_value`, of that value's type by default.

    >>> pk.full((2,), 7)
    View([7, 7], int64)
    """
    if dtype is None:
        own = foreign.adapt(fill_value)
        dtype = dtypes.OF_PYTHON.get(type(own), getattr(own, "dtype", None))
    return _filled("full", shape, fill_value, dtype, device)


def zeros(shape: Shape, *, dtype: Any = None, device: Any = None) -> View:
    """A View of zeros, float64 by default.

    >>> pk.zeros((2,))
    View([0., 0.], float64)
    """
    return _filled("zeros", shape, 0, dtype, device)


def ones(shape: Shape, *, dtype: Any = None, device: Any = None) -> View:
    """A View of ones, float64 by default.

    >>> pk.ones((2,), dtype=pk.bool)
    View([ True,  True], bool)
    """
    return _filled("ones", shape, 1, dtype, device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> View:
    """A View of ones with the shape and layout of `x`, and by default its dtype and device.

    >>> pk.ones_like(pk.View([2], pk.int8))
    View([1, 1], int8)
    """
    like = asarray(x)
    return _filled(
        "ones_like",
        like.shape,
        1,
        like.dtype if dtype is None else dtype,
        like.device if device is None else device,
        like.layout,
    )
