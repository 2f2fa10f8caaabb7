"""Buffers for MPI, and for the Views that mpi4py cannot take as they are."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pkport import strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import as_data, dtype_of
from pkport.backends.interface import HOST, Device, device_of
from pkport.distributed.world import mpi
from pkport.dtypes import DType
from pkport.views import storage
from pkport.views.view import View, share


def allocate_buffer(shape: tuple[int, ...], dtype: DType, device: Device) -> Any:
    """An array in C's order on `device`, in memory that suits MPI if MPI reaches it."""
    if device.is_host or not device.backend.is_reachable_by_mpi():
        return storage.allocate(shape, dtype, device)
    return device.allocate(shape, dtype, range(len(shape)), for_mpi=True)


@contextmanager
def staged(view: Any, /, *, receives: bool = True) -> Iterator[View]:
    """The elements of any View as a buffer for mpi4py: in C's order, where this MPI can reach them.

    If that takes a copy, it is copied back at the end of the block, unless `receives` is false.
    Calls that use the buffer must complete inside the block.

    >>> from mpi4py import MPI
    >>> table = pk.ones((3, 2))
    >>> with dist.staged(table[:, 0]) as column:
    ...     MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, column)
    >>> table[0].tolist() == [dist.size(), 1]
    True
    """
    mpi()
    data = as_data(view)
    device = device_of(data)
    place = device if device.backend.is_reachable_by_mpi() else HOST
    in_order = strided.dense_strides(data.shape, data.dtype.itemsize, range(data.ndim))
    if place is device and strided.same_steps(data, in_order) and device.backend.suits_mpi(data):
        yield share(data)
        return
    copy_into(buffer := allocate_buffer(data.shape, dtype_of(data), place), data)
    yield share(buffer)
    if receives and strided.is_writeable(data):
        copy_into(data, buffer)
