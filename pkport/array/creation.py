"""Creation functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes
from pkport.array.mapping import COPY, map_into
from pkport.dtypes import DType
from pkport.runtime.spaces import MemorySpace
from pkport.translator import foreign
from pkport.views import storage
from pkport.views.storage import Layout, Shape
from pkport.views.view import View, empty, share


def _require_host(device: Any) -> None:
    if device not in (None, "cpu", *MemorySpace):
        raise ValueError(f"pkport has no device {device!r}; leave it out, or pass 'cpu'")


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> View:
    """A View of `obj`. It shares the memory of an array unless it cannot, or `copy` is True.

    >>> pk.asarray([[1, 2], [3, 4]], dtype=pk.uint8)
    View([[1, 2],
          [3, 4]], uint8)
    """
    _require_host(device)
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    try:
        data = foreign.adapt(obj)
    except TypeError as error:
        raise TypeError(f"asarray cannot take this {type(obj).__name__}: {error}") from None
    if not (isinstance(data, np.ndarray) and _core.describe(data)):
        if copy is False:
            raise ValueError(f"asarray must copy this {type(obj).__name__}, but copy is False")
        return share(_through_numpy(data, wanted))
    converts = wanted is not None and wanted.dtype != data.dtype
    if not (converts or copy):
        return obj if isinstance(obj, View) else share(data)
    if copy is False:
        raise ValueError(
            f"asarray must copy to convert {data.dtype} to {wanted}, but copy is False"
        )
    return _converted(data, wanted or dtypes.as_dtype(data.dtype), storage.layout_of(data))


def _through_numpy(data: Any, dtype: DType | None) -> NDArray[Any]:
    found = np.array(data, dtype and dtype.dtype)
    storage.as_shape(found.shape)
    return found.astype(dtypes.as_dtype(found.dtype.newbyteorder("=")).dtype, copy=False)


def _converted(data: NDArray[Any], dtype: DType, layout: Layout) -> View:
    if data.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"converting {data.dtype} to {dtype} would lose the imaginary parts")
    result = empty(data.shape, dtype, layout)
    map_into(result.data, COPY, data, label="asarray")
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
        view = share(view.data)
        view._layout = layout
        return view
    if isinstance(foreign.adapt(obj), np.ndarray):
        raise ValueError(
            f"this array has {view.layout.name}, so a {layout.name} View cannot share it"
        )
    return _converted(view.data, view.dtype, layout)


def fill(view: Any, value: Any, label: str = "fill") -> None:
    scalar = foreign.adapt(value)
    if not (
        isinstance(scalar, int | float | complex | np.number | np.bool_ | np.ndarray)
        and np.ndim(scalar) == 0
    ):
        raise TypeError(f"{label} needs one number to fill with, not {value!r:.60}")
    if np.iscomplexobj(scalar) and view.dtype.kind not in "bc":
        raise TypeError(f"{label}: a {view.dtype} View cannot hold {value!r}")
    map_into(view.data, COPY, np.asarray(scalar, view.dtype), label=label)


def _filled(
    label: str,
    shape: Shape,
    value: Any,
    dtype: Any,
    device: Any,
    layout: Layout = Layout.LayoutRight,
) -> View:
    _require_host(device)
    view = empty(
        storage.as_shape(shape), dtypes.float64 if dtype is None else dtypes.as_dtype(dtype), layout
    )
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
    """A View of ones with the shape and layout of `x`, and by default its dtype.

    >>> pk.ones_like(pk.View([2], pk.int8))
    View([1, 1], int8)
    """
    like = asarray(x)
    return _filled(
        "ones_like", like.shape, 1, like.dtype if dtype is None else dtype, device, like.layout
    )
