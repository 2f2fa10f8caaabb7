"""The distributed View."""

from __future__ import annotations

import copy
import math
import operator
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport.array.api.conversion import fill
from pkport.array.operands import as_data
from pkport.classifier import BlockBase
from pkport.distributed import gathering
from pkport.distributed.call_log import hash_of
from pkport.distributed.halo import Halo
from pkport.distributed.placement import Subdomain
from pkport.distributed.split import MOST_SPLIT_AXES, Box, Split, choose, within
from pkport.distributed.world import channel_of
from pkport.dtypes import DType
from pkport.errors import TracingError
from pkport.runtime import recording
from pkport.runtime.spaces import MemorySpace
from pkport.view_fields import memory_of, set_memory
from pkport.views import storage
from pkport.views import view as views
from pkport.views.storage import Layout

MOST_PERIODS = 8  # times that ghosts may wrap around a periodic axis; each takes a copy

VisibleCells = tuple[strided.Data, tuple[int, ...]]  # the cells that kernels see, and their windows

living: weakref.WeakSet[View] = weakref.WeakSet()


class _Description(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    ghosts: tuple[int, ...]
    periodic: tuple[bool, ...]
    ranks: tuple[int, ...]


def _by_axis(name: str, value: Any, ndim: int, later: Any) -> tuple[Any, ...]:
    """One value stands for the first three axes, and those after them get `later`."""
    if not isinstance(value, Iterable):
        return tuple(value if axis < MOST_SPLIT_AXES else later for axis in range(ndim))
    if len(values := tuple(value)) != ndim:
        raise ValueError(f"{name}={value!r} needs one entry for each of the {ndim} axes")
    return values


def _whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool):
        raise TypeError(f"{name} takes whole numbers, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} takes numbers from {least} up, not {value}")
    return operator.index(value)


def _describe(
    shape: Any, dtype: Any, ghosts: Any, periodic: Any, ranks: Any, size: int
) -> _Description:
    if not (extents := storage.as_shape(shape)):
        raise ValueError("a distributed View has at least one axis")
    ndim = len(extents)
    widths = [_whole_number("ghosts", width, 0) for width in _by_axis("ghosts", ghosts, ndim, 0)]
    wraps = _by_axis("periodic", periodic, ndim, False)
    if not all(isinstance(flag, bool | np.bool_) for flag in wraps):
        raise TypeError(f"periodic takes True or False, or one for each axis, not {periodic!r}")
    counts = [
        None if count is None else _whole_number("ranks", count, 1)
        for count in _by_axis("ranks", ranks, ndim, 1)
    ]
    spatial = 0
    for axis, (extent, width) in enumerate(zip(extents, widths, strict=True)):
        if spatial == MOST_SPLIT_AXES and counts[axis] is None:
            counts[axis] = 1
        spatial += bool(width or wraps[axis] or counts[axis] != 1)
        if spatial > MOST_SPLIT_AXES:
            raise ValueError(
                f"at most {MOST_SPLIT_AXES} axes can be split, periodic or have ghosts"
            )
        if wraps[axis] and width > MOST_PERIODS * extent > 0:
            raise ValueError(
                f"ghosts={width} would go around axis {axis}, of size {extent}, more than "
                f"{MOST_PERIODS} times"
            )
    grid = choose(extents, size, tuple(counts)).ranks
    name = dtypes.of_elements(dtype).name
    return _Description(extents, name, tuple(widths), tuple(map(bool, wraps)), grid)


class _LocalView(views.View):
    """What `View.local` gives. It refuses to change its memory, which is the rank's block."""

    def __init__(self, cells: strided.Data) -> None:
        set_memory(self, memory_of(views.share(cells)))

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(
            "this View is a rank's block of a distributed View, whose shape and dtype are fixed. "
            "Make a new distributed View, or change a .copy() of the block."
        )

    resize = set_precision = _refuse

    def __copy__(self) -> Any:
        return copy.copy(views.share(memory_of(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return views.share(memory_of(self)).__reduce__()


class View(BlockBase):
    """An array of zeros of which each rank holds one block, and `ghosts` cells around that.

    `ghosts` and `periodic` are one value, or one for each axis. `ranks` has the number of blocks
    along each axis, with None where pkport is to choose. All ranks of `comm` must make the View,
    and call its methods, in the same order.

    >>> u = dist.View([4, 6], pk.int64, ghosts=1, periodic=(True, False))
    >>> @pk.workunit
    ... def number(i, j, u):
    ...     u[i, j] = 10 * i + j
    >>> dist.parallel_for(pk.MDRangePolicy([0, 0], [4, 6]), number, u=u)
    >>> u.gather(root=None)[3]
    array([30, 31, 32, 33, 34, 35])

    Attributes:
        shape: The extents of the whole array.
        ranks: The number of blocks along each axis.
        begin: The global index of this rank's first cell.
        end: One past that of its last, on each axis.
    """

    def __init__(
        self,
        shape: storage.Shape,
        dtype: Any = None,
        space: MemorySpace = MemorySpace.MemorySpaceDefault,
        layout: Layout = Layout.LayoutDefault,
        *,
        ghosts: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = False,
        ranks: Sequence[int | None] | None = None,
        comm: Any = None,
    ) -> None:
        refuse_recording()
        channel = self._channel = channel_of(comm)
        description = channel.agree(
            "a distributed View",
            lambda: _describe(shape, dtype, ghosts, periodic, ranks, channel.size),
        )
        self.shape, self.ranks = description.shape, description.ranks
        self.ghosts, self.periodic = description.ghosts, description.periodic
        self.dtype: DType = dtypes.of_elements(dtype)
        self._split = Split(self.shape, self.ranks, self.ghosts, self.periodic)
        block = self._split.block(channel.rank)
        padded = self._split.padded(channel.rank)
        self.begin = tuple(span.start for span in block)
        self.end = tuple(span.stop for span in block)

        memory = memory_of(views.View([*map(len, padded)], self.dtype, space, layout))

        def visible(box: Box) -> VisibleCells:
            sides = zip(self.shape, block, box, strict=True)
            windows = ((n, span.start, own.start - span.start, len(own)) for n, own, span in sides)
            return strided.indexed(memory, within(box, padded)), sum(windows, ())

        # Kernels see a ghost only just after it is filled, so none can read a stale one. Along an
        # axis that is not split, they are filled as soon as an exchange starts.
        sides = zip(block, padded, self.ranks, strict=True)
        self._bare, self._padded = visible(block), visible(padded)
        self._early = visible(tuple(own if count > 1 else wide for own, wide, count in sides))
        self._pkport_cells, self._windows = self._bare
        self._own = self._pkport_cells
        tag = next(channel.tags)
        self._halo = Halo(channel, tag, self._split, memory)
        pieces = self._split.pieces(channel.rank)
        has_neighbours = any(piece.owner != channel.rank for piece in pieces)
        self._block = Subdomain(channel, tag, self._split, has_neighbours)
        living.add(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of cells on all ranks together."""
        return math.prod(self.shape)

    def extent(self, axis: int) -> int:
        """`shape[axis]`."""
        return self.shape[axis]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def local(self) -> views.View:
        """This rank's own cells, as an ordinary View that starts at 0. Any rank may use it alone.

        >>> u = dist.View([5])
        >>> u.local[...] = np.arange(u.begin[0], u.end[0])
        >>> u.gather(root=None)
        array([0., 1., 2., 3., 4.])
        """
        self._halo.note_shared()
        return _LocalView(self._own)

    @local.setter
    def local(self, cells: Any) -> None:
        self.local[...] = cells

    def fill(self, value: Any) -> None:
        """Set every cell to `value`.

        >>> dist.View([5]).fill(1.5)
        """
        self._halo.note_change()
        fill(self._own, value, "fill")

    def _root(self, root: Any) -> int:
        if (number := _whole_number("root", root, 0)) >= self._channel.size:
            raise ValueError(f"root is {root}, and there are {self._channel.size} rank(s)")
        return number

    def gather(self, root: int | None = 0) -> NDArray[Any] | None:
        """The whole array on rank `root`, and None on the others. With `root=None`, on all.

        >>> whole = dist.View([2, 3]).gather()
        >>> whole.shape == (2, 3) if dist.rank() == 0 else whole is None
        True
        """
        refuse_recording()
        root = self._channel.agree("gather", lambda: None if root is None else self._root(root))
        return gathering.gather(self._channel, self._split, self._own, root)

    def scatter(self, whole: Any, root: int = 0) -> None:
        """Set every cell from the array that rank `root` has. What the others pass is ignored.

        >>> u = dist.View([3])
        >>> u.scatter(np.array([1.0, 2.0, 3.0]) if dist.rank() == 0 else None)
        >>> u.gather(root=None)
        array([1., 2., 3.])
        """
        refuse_recording()
        data = None

        def check() -> int:
            nonlocal data
            if self._root(root) != self._channel.rank:
                return self._root(root)
            if whole is None:
                raise TypeError(f"scatter needs the whole array on rank {root}, and got None")
            data = as_data(whole)
            if data.shape != self.shape:
                raise ValueError(f"scatter needs an array of shape {self.shape}, not {data.shape}")
            if not np.can_cast(data.dtype, self._own.dtype, "same_kind"):
                raise TypeError(f"scatter: {data.dtype} does not fit in {self.dtype}")
            return self._channel.rank

        root = self._channel.agree("scatter", check)
        self._halo.note_change()
        gathering.scatter(self._channel, self._split, self._own, data, root)

    def start_exchange(self) -> Exchange:
        """Send the cells as they are now, and return at once. Launches do this by themselves.

        >>> u = dist.View([4], ghosts=1, periodic=True)
        >>> exchange = u.start_exchange()
        >>> total = pk.sum(u.local)  # while the messages travel
        >>> len(exchange.wait()) - len(u.local)
        2
        """
        refuse_recording()
        self._channel.calls.add(hash_of("exchange"))
        self._halo.start()
        return Exchange(self)

    def __repr__(self) -> str:
        return f"distributed.View({list(self.shape)}, {self.dtype}, ranks={self.ranks})"

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "a distributed View is spread over ranks. Outside a distributed launch, use .local for "
            "this rank's cells, or .gather() for all."
        )

    __getitem__ = __setitem__ = __array__ = __reduce_ex__ = _refuse


class Exchange:
    """A halo exchange that `View.start_exchange` has started.

    Attributes:
        origin: The global index of the first element of what `wait` returns.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self.origin: tuple[int, ...] = view._padded[1][1::4]

    def wait(self) -> views.View:
        """The rank's block with its ghosts, as a read-only View of the same memory.

        >>> u = dist.View([4], periodic=True)
        >>> u.fill(7)
        >>> float(u.start_exchange().wait()[0])
        7.0
        """
        self._view._halo.finish()
        memory, _ = self._view._padded
        return views.share(strided.viewed(memory, np.broadcast_to, memory.shape))


def refuse_recording() -> None:
    if recording.current():
        raise TracingError("pk.Graph cannot record what pkport.distributed does")
