"""Moves blocks between their ranks and a whole array on one of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import strided
from pkport.array.kernels.mapping import copy_into
from pkport.distributed.split import Split, within
from pkport.distributed.world import Channel, wait
from pkport.strided import Data
from pkport.views import pool

LONGEST_MESSAGE = 2**30  # bytes; before MPI 4, a count is a C int


def _messages(array: NDArray[Any]) -> Iterator[NDArray[np.uint8]]:
    flat = array.reshape(-1).view(np.uint8)
    return (flat[at : at + LONGEST_MESSAGE] for at in range(0, flat.size, LONGEST_MESSAGE))


def _is_packed(data: Data, dtype: Any) -> bool:
    return isinstance(data, np.ndarray) and data.flags.c_contiguous and data.dtype == dtype


def _send(channel: Channel, source: Any, dtype: Any, rank: int) -> None:
    if not _is_packed(packed := source, dtype):
        copy_into(packed := pool.call(np.empty, source.shape, dtype), source)
    for message in _messages(packed):
        wait([channel.comm.Isend(message, rank)])


def _receive(channel: Channel, target: Any, rank: int) -> None:
    if not _is_packed(packed := target, target.dtype):
        packed = pool.call(np.empty, target.shape, target.dtype)
    for message in _messages(packed):
        wait([channel.comm.Irecv(message, rank, 0)])
    if packed is not target:
        copy_into(target, packed)


def _blocks(channel: Channel, split: Split, whole: Data) -> Iterator[tuple[int, Data]]:
    everything = tuple(map(range, split.shape))
    for rank in range(channel.size):
        yield rank, strided.indexed(whole, within(split.block(rank), everything))


def gather(channel: Channel, split: Split, cells: Data, root: int | None) -> NDArray[Any] | None:
    """The whole array on rank `root` and None elsewhere. With no `root`, every rank gets it."""
    whole = pool.call(np.empty, split.shape, cells.dtype) if root in (None, channel.rank) else None
    if whole is None or channel.rank != (root or 0):
        _send(channel, cells, cells.dtype, root or 0)
    else:
        for rank, block in _blocks(channel, split, whole):
            copy_into(block, cells) if rank == channel.rank else _receive(channel, block, rank)
    for message in _messages(whole) if root is None and whole is not None else ():
        wait([channel.comm.Ibcast(message)])
    return whole


def scatter(channel: Channel, split: Split, cells: Data, whole: Data | None, root: int) -> None:
    if whole is None:
        return _receive(channel, cells, root)
    for rank, block in _blocks(channel, split, whole):
        copy_into(cells, block) if rank == root else _send(channel, block, cells.dtype, rank)
