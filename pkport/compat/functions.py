"""PyKokkos's array functions and methods that the array API standard lacks, or spells otherwise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pkport import classifier, dtypes
from pkport.array import operands
from pkport.array.api import (
    creation,
    data_types,
    elementwise_functions,
    indexing,
    joining,
    manipulation,
    products,
    sets,
    statistics,
)
from pkport.array.api.conversion import asarray
from pkport.array.operands import as_data, as_data_or_tensor
from pkport.compat.arguments import ELEMENTWISE
from pkport.runtime import recording
from pkport.runtime.spaces import MemorySpace
from pkport.view_fields import memory_of, set_memory
from pkport.views import storage
from pkport.views.storage import Layout
from pkport.views.view import View, add_methods, empty, share, with_layout

if TYPE_CHECKING:
    power, true_divide = elementwise_functions.pow, elementwise_functions.divide
else:
    power, true_divide = ELEMENTWISE["pow"], ELEMENTWISE["divide"]


def array(obj: Any, space: MemorySpace | None = None, layout: Layout | None = None) -> View:
    """`asarray`, with a `layout` that applies to a list, and never forces a copy of an array.

    >>> data = np.zeros(2)
    >>> pk.array(data)[0] = 1
    >>> data
    array([1., 0.])
    """
    view = asarray(obj, device=space)
    if layout is None or Layout(layout) in (Layout.LayoutDefault, view.layout):
        return view
    if view.ndim < 2:
        return with_layout(view, layout)
    if classifier.array_of(obj) is not None:
        raise ValueError(
            f"this array has {view.layout.name}, so a {layout.name} View cannot share it"
        )
    result = empty(view.shape, view.dtype, layout, view.device, space=view.space)
    result[...] = view
    return result


def np_matmul(viewA: Any, viewB: Any, profiler_name: str | None = None) -> View:
    """`matmul`.

    >>> pk.np_matmul(pk.ones((2,)), pk.ones((2,)))
    View(2., float64)
    """
    return products.matmul(as_data(viewA), as_data(viewB))


def dot(viewA: Any, viewB: Any, *, profiler_name: str | None = None) -> View:
    """The inner product of two vectors, or the product of matrices.

    >>> pk.dot(pk.asarray([1, 2]), pk.asarray([3, 4]))
    View(11, int64)
    """
    a, b = as_data_or_tensor(viewA), as_data_or_tensor(viewB)
    if a.ndim == b.ndim == 1:
        return products.vecdot(elementwise_functions.conj(a) if a.dtype.kind == "c" else a, b)
    if not (a.ndim and b.ndim):
        product: View = elementwise_functions.multiply(a, b)
        return product
    return products.tensordot(a, b, axes=([-1], [-min(b.ndim, 2)]))


def copyto(dst: Any, src: Any, profiler_name: str | None = None) -> None:
    """`dst[...] = src`.

    >>> pk.copyto(v := pk.View([2]), pk.asarray([1, 2]))
    >>> print(v)
    [1. 2.]
    """
    target = classifier.array_of(dst)
    if target is None:
        raise TypeError(f"copyto writes into a View or an array, not a {type(dst).__name__}")
    share(target)[...] = src


def broadcast_view(val: Any, like: Any) -> View:
    """A new View of `val` stretched to the shape of `like`, and on its device.

    >>> pk.broadcast_view(7, pk.View([2]))
    View([7., 7.], float64)
    """
    dtype = data_types.result_type(like, val) if operands.is_weak(val) else as_data(val).dtype
    result = creation.empty_like(like if isinstance(like, View) else as_data(like), dtype=dtype)
    result[...] = val
    return result


def unique(v: Any, *, profiler_name: str | None = None) -> View:
    """The sorted distinct values, as float64.

    >>> pk.unique(pk.asarray([2, 1, 2]))
    View([1., 2.], float64)
    """
    values = sets.unique_values(v)
    result: View = data_types.astype(values, dtypes.float64, copy=False)
    if values.dtype.is_integer and values.dtype.itemsize == 8:
        large = values[abs(result) >= 2.0**53].tolist()
        if rounded := [value for value in large if float(value) != value]:
            raise OverflowError(
                f"unique gives float64, which cannot hold {rounded[0]}; use unique_values"
            )
    return result


def in1d(a: Any, b: Any, *, profiler_name: str | None = None) -> View:
    """`isin`, as a vector of int8.

    >>> pk.in1d(pk.asarray([1, 2]), pk.asarray([2]))
    View([0, 1], int8)
    """
    return ravel(
        data_types.astype(sets.isin(classifier.accept(a), classifier.accept(b)), dtypes.int8)
    )


def index(v: Any, idx: Any, profiler_name: str | None = None) -> View:
    """`v[idx]`.

    >>> pk.index(pk.asarray([5, 6]), pk.asarray([1], dtype=pk.int32))
    View([6], int64)
    """
    return indexing.take(as_data(v), classifier.accept(idx), axis=0)


def transpose(view: Any, axes: Any = None, profiler_name: str | None = None) -> View:
    """The axes in this order, by default reversed, over the same memory.

    >>> pk.transpose(pk.View([2, 3])).shape
    (3, 2)
    """
    if axes is None or isinstance(axes, str):  # PyKokkos has its label there
        axes = tuple(reversed(range(as_data_or_tensor(view).ndim)))
    return manipulation.permute_dims(view, axes)


def ravel(view: Any, order: str = "C", profiler_name: str | None = None) -> View:
    """The elements as a vector; with order "F", the first axis runs fastest.

    >>> pk.ravel(pk.asarray([[1, 2], [3, 4]]), "F")
    View([1, 3, 2, 4], int64)
    """
    return manipulation.reshape(view, (-1,), order=order)


def hstack(viewA: Any, viewB: Any, *, profiler_name: str | None = None) -> View:
    """Two vectors end to end, or two matrices side by side.

    >>> pk.hstack(pk.asarray([1]), pk.asarray([2]))
    View([1, 2], int64)
    """
    return joining.concat([viewA, viewB], axis=int(as_data_or_tensor(viewA).ndim > 1))


def col(view: Any, col: int, profiler_name: str | None = None) -> View:
    """A copy of one column.

    >>> pk.col(pk.eye(2), 1)
    View([0., 1.], float64)
    """
    return indexing.take(as_data(view), classifier.accept(col), axis=1)


def find_max(view: Any, *, profiler_name: str | None = None) -> Any:
    """The greatest element, as a NumPy scalar.

    >>> print(pk.find_max(pk.asarray([1, 7])))
    7
    """
    return statistics.max(as_data(view)).data[()]


def logspace(start: float, stop: float, num: int = 50, base: float = 10) -> View:
    """`base ** linspace(start, stop, num)`.

    >>> print(pk.logspace(0, 2, 3))
    [  1.  10. 100.]
    """
    result: View = elementwise_functions.pow(base, creation.linspace(start, stop, num))
    return result


def dgemm(alpha: float, view_a: Any, view_b: Any, beta: float = 0.0, view_c: Any = None) -> View:
    """`alpha * A @ B + beta * C`, as a new float64 View.

    >>> pk.linalg.dgemm(2.0, pk.eye(1), pk.eye(1), 3.0, pk.eye(1))
    View([[5.]], float64)
    """
    a, b = (data_types.astype(as_data(x), dtypes.float64, copy=False) for x in (view_a, view_b))
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"dgemm: shapes {a.shape} and {b.shape} cannot be multiplied")
    result = products.matmul(a, b)
    result *= alpha
    # As in BLAS, what C holds does not matter when beta is zero.
    if view_c is not None and beta != 0:
        result += beta * data_types.astype(as_data(view_c), dtypes.float64, copy=False)
    return result


def _move(view: View, destination: View) -> None:
    recording.note_move(memory_of(view))
    set_memory(view, memory_of(destination))


@add_methods
class _InPlaceMethods:
    def resize(self: Any, axis: int, size: int) -> None:
        """Change one extent, zeroing what is new. Earlier slices keep the old memory."""
        recording.require_readable(memory_of(self))
        self.extent(axis)  # raises IndexError for a bad axis
        extents = list(self.shape)
        extents[axis] = size
        shape = storage.as_shape(extents)
        resized = empty(shape, self.dtype, self.layout, self.device, zeroed=True, space=self.space)
        overlap = tuple(slice(min(pair)) for pair in zip(self.shape, shape, strict=True))
        resized[overlap] = self[overlap]
        _move(self, resized)

    def set_precision(self: Any, dtype: Any) -> None:
        """Convert the elements to `dtype`. Earlier slices keep the old memory."""
        recording.require_readable(memory_of(self))
        dtype = dtypes.of_elements(dtype)
        converted = empty(self.shape, dtype, self.layout, self.device, space=self.space)
        converted[...] = self
        _move(self, converted)
