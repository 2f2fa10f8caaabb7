"""Fills a block's ghosts: one message each way for each neighbour, all in flight together."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pkport import strided
from pkport.array.mapping import copy_into
from pkport.array.operands import dtype_of
from pkport.distributed.split import Box, Split, within
from pkport.distributed.world import Channel, mpi, wait
from pkport.runtime import aborting, cuda_aware, devices
from pkport.runtime.transfers import copy_block, dense_like
from pkport.strided import Data
from pkport.views import storage

# MPI writes into their buffers until they finish, even if their Views are dropped.
_in_flight: set[Halo] = set()


def _copier(data: Data) -> Callable[[Any, Any], None]:
    return np.copyto if isinstance(data, np.ndarray) else copy_into


class _Parcels:
    """Parts of a block, packed end to end. Each rank's lie together, and make one message."""

    def __init__(self, parts: Mapping[int, Sequence[Data]], block: Data) -> None:
        dtype, self._gpu = dtype_of(block), strided.gpu_of(block)
        size = sum(each.size for own in parts.values() for each in own)
        self._packed = self._wire = storage.allocate((size,), dtype, self._gpu)
        if self._gpu is not None and not cuda_aware.is_supported():
            self._wire = dense_like(self._packed, None)
        self._copy = _copier(block)
        self._pairs: list[tuple[Data, Data]] = []
        self.messages: list[tuple[Any, int]] = []
        at = 0
        for rank, own in parts.items():
            start = at
            for part in own:
                # Ranks may differ in their layouts and devices, so a message is in C's order.
                steps = strided.dense_strides(part.shape, dtype.itemsize, range(part.ndim))
                slot = strided.restrided(self._packed, part.shape, steps, at * dtype.itemsize)
                self._pairs.append((part, slot))
                at += part.size
            address = strided.address(self._wire) + start * dtype.itemsize
            memory = mpi().buffer.fromaddress(address, (at - start) * dtype.itemsize)
            self.messages.append(((memory, mpi().BYTE), rank))

    def pack(self) -> None:
        for part, slot in self._pairs:
            self._copy(slot, part)
        if self._pairs and self._wire is not self._packed:
            copy_block(self._wire, self._packed)

    def unpack(self) -> None:
        if self._pairs and self._wire is not self._packed:
            copy_block(self._packed, self._wire)
        for part, slot in self._pairs:
            self._copy(part, slot)

    def settle(self) -> None:
        """MPI knows nothing of streams, so kernels must be done with memory that it is given."""
        if self._gpu is not None and self._wire is self._packed:
            devices.gpu(self._gpu).wait()


class Halo:
    """Every rank starts every exchange, but one whose cells are as they were sends no data.

    So ranks need not agree on whose cells have changed, and no rank can be left waiting.
    """

    def __init__(
        self,
        channel: Channel,
        split: Split,
        ghosts: Sequence[int],
        periodic: Sequence[bool],
        block: Data,
    ) -> None:
        self._comm, self._tag, rank = channel.comm, next(channel.tags), channel.rank
        padded = split.padded(rank, ghosts, periodic)

        def part(box: Box) -> Any:
            return strided.indexed(block, within(box, padded))

        incoming: dict[int, list[Data]] = {}
        self._mirrored = []
        for piece in split.pieces(rank, ghosts, periodic):
            if piece.owner == rank:
                self._mirrored.append((part(piece.ghosts), part(piece.cells)))
            else:
                incoming.setdefault(piece.owner, []).append(part(piece.ghosts))
        # Ghosts are as wide on both sides, so those that this rank needs also need it.
        outgoing = {
            other: [
                part(piece.cells)
                for piece in split.pieces(other, ghosts, periodic)
                if piece.owner == rank
            ]
            for other in incoming
        }
        self._in, self._out = _Parcels(incoming, block), _Parcels(outgoing, block)
        self._copy = _copier(block)
        self._nothing = b"", mpi().BYTE
        self._requests: list[Any] = []
        self._statuses = [mpi().Status() for _ in range(2 * len(incoming))]
        self.has_neighbours = bool(incoming)
        _finish_at_exit()

    def start(self, has_changed: bool) -> None:
        self.finish()
        if has_changed:
            self._out.pack()
            for ghosts, cells in self._mirrored:
                self._copy(ghosts, cells)
        if not self.has_neighbours:
            return
        self._in.settle()
        comm, tag = self._comm, self._tag
        _in_flight.add(self)
        for message, rank in self._in.messages:
            self._requests.append(comm.Irecv(message, rank, tag))
        for message, rank in self._out.messages:
            self._requests.append(comm.Isend(message if has_changed else self._nothing, rank, tag))

    def finish(self) -> None:
        if not self._requests:
            return
        wait(self._requests, self._statuses)
        self._requests = []
        _in_flight.discard(self)
        # An empty message leaves the last one's data in the buffer.
        for status in self._statuses[: len(self._in.messages)]:
            if status.Get_count():
                return self._in.unpack()


@functools.cache
def _finish_at_exit() -> None:
    @atexit.register
    def finish() -> None:
        for halo in () if aborting.failure() or mpi().Is_finalized() else list(_in_flight):
            halo.finish()
