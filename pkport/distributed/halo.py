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


def _copier(target: Any, source: Any) -> Callable[[], None]:
    if not isinstance(target, np.ndarray):
        return functools.partial(copy_into, target, source)
    return functools.partial(target.__setitem__, ..., source)


def _message(address: int, size: int) -> tuple[Any, Any]:
    return mpi().buffer.fromaddress(address, size), mpi().BYTE


class _Parcels:
    """Parts of a block, packed end to end. Each rank's lie together, and make one message."""

    def __init__(self, parts: Mapping[int, Sequence[Data]], block: Data) -> None:
        dtype, gpu = dtype_of(block), strided.gpu_of(block)
        size = sum(each.size for own in parts.values() for each in own)
        packed = wire = storage.allocate((size,), dtype, gpu)
        if gpu is not None and not cuda_aware.is_supported():
            wire = dense_like(packed, None)
        self._memory = packed, wire
        self.messages: list[tuple[Any, int]] = []
        self.packing: list[Callable[[], object]] = []
        self.unpacking: list[Callable[[], object]] = []
        at = 0
        for rank, own in parts.items():
            start = at
            for part in own:
                # Ranks may differ in their layouts and devices, so a message is in C's order.
                steps = strided.dense_strides(part.shape, dtype.itemsize, range(part.ndim))
                slot = strided.restrided(packed, part.shape, steps, at)
                self.packing.append(_copier(slot, part))
                self.unpacking.append(_copier(part, slot))
                at += part.size * dtype.itemsize
            self.messages.append((_message(strided.address(wire) + start, at - start), rank))
        if parts and wire is not packed:
            self.packing.append(functools.partial(copy_block, wire, packed))
            self.unpacking.insert(0, functools.partial(copy_block, packed, wire))


def _is_one_run(parts: Sequence[Data]) -> bool:
    return len(parts) == 1 and isinstance(parts[0], np.ndarray) and parts[0].flags.c_contiguous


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
        mirrors = []
        for piece in split.pieces(rank, ghosts, periodic):
            if piece.owner == rank:
                mirrors.append(_copier(part(piece.ghosts), part(piece.cells)))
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
        # Cells may change while a message travels, so only ghosts can go without a copy.
        direct = {other: own[0] for other, own in incoming.items() if _is_one_run(own)}
        self._in = _Parcels({k: own for k, own in incoming.items() if k not in direct}, block)
        self._out = _Parcels(outgoing, block)
        self._block = block
        self._receipts = self._in.messages + [
            (_message(strided.address(each), each.size * each.itemsize), other)
            for other, each in direct.items()
        ]
        self._nothing = [((b"", mpi().BYTE), other) for other in outgoing]
        self._copies = self._out.packing + mirrors
        gpu = strided.gpu_of(block)
        self._gpu = gpu if gpu is not None and cuda_aware.is_supported() else None
        self._requests: list[Any] = []
        self._statuses = [mpi().Status() for _ in range(2 * len(incoming))]
        self.has_neighbours = bool(incoming)
        _finish_at_exit()

    def start(self, has_changed: bool) -> None:
        if self._requests:
            self.finish()
        if has_changed:
            for copy in self._copies:
                copy()
        if not self.has_neighbours:
            return
        if self._gpu is not None:
            # MPI knows nothing of streams, so kernels must be done with memory that it is given.
            devices.gpu(self._gpu).wait()
        comm, tag, requests = self._comm, self._tag, self._requests
        _in_flight.add(self)
        for message, rank in self._receipts:
            requests.append(comm.Irecv(message, rank, tag))
        for message, rank in self._out.messages if has_changed else self._nothing:
            requests.append(comm.Isend(message, rank, tag))

    def finish(self) -> None:
        if not self._requests:
            return
        unpacking = self._in.unpacking
        wait(self._requests, self._statuses if unpacking else None)
        self._requests = []
        _in_flight.discard(self)
        # An empty message leaves the last one's data in the buffer.
        if unpacking and any(each.Get_count() for each in self._statuses[: len(self._in.messages)]):
            for copy in unpacking:
                copy()


@functools.cache
def _finish_at_exit() -> None:
    @atexit.register
    def finish() -> None:
        for halo in () if aborting.failure() or mpi().Is_finalized() else list(_in_flight):
            halo.finish()
