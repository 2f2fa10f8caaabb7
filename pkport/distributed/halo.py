"""Fills a block's ghosts: one message each way for each neighbour, all in flight together."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import _core, strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import dtype_of
from pkport.backends.interface import device_of
from pkport.distributed.split import Box, Split, within
from pkport.distributed.world import Channel, mpi, wait
from pkport.runtime import aborting
from pkport.runtime.transfers import copy_block, dense_like
from pkport.strided import Data
from pkport.views import storage

Task = Callable[[], object]
Parts = dict[int, list[Data]]  # of a block, by the rank that they are exchanged with


def _copier(target: Any, source: Any) -> Task:
    if not isinstance(target, np.ndarray):
        return functools.partial(copy_into, target, source)
    return functools.partial(target.__setitem__, ..., source)


def _message(address: int, size: int) -> tuple[Any, Any]:
    return mpi().buffer.fromaddress(address, size), mpi().BYTE


class _Parcels:
    """Parts of a block, packed end to end. Each rank's lie together, and make one message."""

    def __init__(self, parts: Parts, block: Data) -> None:
        dtype, gpu = dtype_of(block), strided.gpu_of(block)
        size = sum(each.size for own in parts.values() for each in own)
        packed = wire = storage.allocate((size,), dtype, gpu)
        if not device_of(block).backend.is_reachable_by_mpi():
            wire = dense_like(packed, None)
        self._memory = packed, wire
        self.messages: list[tuple[Any, int]] = []
        self.packing: list[Task] = []
        self.unpacking: list[Task] = []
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


def _exchanged(
    rank: int, split: Split, ghosts: Sequence[int], periodic: Sequence[bool], block: Data
) -> tuple[Parts, Parts, list[Task]]:
    """What comes from each neighbour, what goes to it, and the copies within this rank."""
    padded = split.padded(rank, ghosts, periodic)

    def part(box: Box) -> Any:
        return strided.indexed(block, within(box, padded))

    incoming: Parts = {}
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
    return incoming, outgoing, mirrors


def make_halo(
    channel: Channel,
    tag: int,
    split: Split,
    ghosts: Sequence[int],
    periodic: Sequence[bool],
    block: Data,
) -> _core.Halo:
    """See bindings/halo.hpp."""
    incoming, outgoing, mirrors = _exchanged(channel.rank, split, ghosts, periodic, block)
    # Cells may change while a message travels, so only ghosts can go without a copy.
    direct = {other: own[0] for other, own in incoming.items() if _is_one_run(own)}
    inbox = _Parcels({other: own for other, own in incoming.items() if other not in direct}, block)
    outbox = _Parcels(outgoing, block)
    in_place = [
        (_message(strided.address(each), each.size * each.dtype.itemsize), other)
        for other, each in direct.items()
    ]
    device = device_of(block)
    statuses = [mpi().Status() for _ in range(2 * len(incoming))]

    def posts(post: Callable[..., Any], messages: Sequence[tuple[Any, int]]) -> list[Task]:
        return [functools.partial(post, message, other, tag) for message, other in messages]

    def complete(requests: list[Any]) -> None:
        wait(requests, statuses)
        # An empty message leaves the last one's data in the buffer.
        if any(each.Get_count() for each in statuses[: len(inbox.messages)]):
            for copy in inbox.unpacking:
                copy()

    # MPI knows nothing of streams, so kernels must be done with memory that it is given.
    settling = [device.wait] if not device.is_host and device.backend.is_reachable_by_mpi() else []
    _finish_at_exit()
    return _core.Halo(
        memory=(block, inbox, outbox),
        copies=outbox.packing + mirrors,
        settling=settling if incoming else [],
        receives=posts(channel.comm.Irecv, inbox.messages + in_place),
        sends=posts(channel.comm.Isend, outbox.messages),
        empty_sends=posts(channel.comm.Isend, [((b"", mpi().BYTE), other) for other in outgoing]),
        is_complete=None if inbox.messages else mpi().Request.Testall,
        complete=complete,
    )


@functools.cache
def _finish_at_exit() -> None:
    @atexit.register
    def finish() -> None:
        if not (aborting.failure() or mpi().Is_finalized()):
            _core.finish_halos()
