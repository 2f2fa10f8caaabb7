"""Fills a block's ghosts: one message each way for each neighbour, all in flight together."""

from __future__ import annotations

import atexit
import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import dtype_of
from pkport.backends.interface import HOST, device_of
from pkport.distributed.mpi_buffers import allocate_buffer
from pkport.distributed.split import Box, Split, within
from pkport.distributed.world import Channel, mpi, wait
from pkport.runtime import launcher, profiling
from pkport.runtime.steps import BranchStep, CallStep, FromSlot, Step, step_list
from pkport.runtime.transfers import copy_block
from pkport.strided import Data

Parts = dict[int, list[Data]]  # of a block, by the rank that they are exchanged with

# The slots of a halo's frame.
_HAS_CHANGED = 0  # the cells have, since the neighbours last heard from this rank
_IS_SHARED = 1  # the user has the cells, and so may change them at any time
_RESULT = 2

# The `finish` of each exchange in flight. MPI writes into its buffers even if its View is dropped.
_in_flight: dict[object, Callable[[], None]] = {}


def _copy_step(target: Any, source: Any) -> Step:
    if not isinstance(target, np.ndarray):
        return CallStep(copy_into, [target, source])
    return CallStep(operator.setitem, [target, ..., source])


def _message(address: int, size: int) -> tuple[Any, Any]:
    return mpi().buffer.fromaddress(address, size), mpi().BYTE


class _PackedMessages:
    """Parts of a block, packed end to end, with one message for each rank's parts."""

    def __init__(self, parts: Parts, block: Data) -> None:
        dtype, device = dtype_of(block), device_of(block)
        size = sum(part.size for group in parts.values() for part in group)
        packed = wire = allocate_buffer((size,), dtype, device)
        if not device.backend.is_reachable_by_mpi():
            wire = HOST.allocate_like(packed)
        self._memory = packed, wire
        self.messages: list[tuple[Any, int]] = []
        self.packing: list[Step] = []
        self.unpacking: list[Step] = []
        at = 0
        for rank, group in parts.items():
            start = at
            for part in group:
                # Ranks may differ in their layouts and devices, so a message is in C's order.
                strides = strided.dense_strides(part.shape, dtype.itemsize, range(part.ndim))
                slot = strided.restrided(packed, part.shape, strides, at)
                self.packing.append(_copy_step(slot, part))
                self.unpacking.append(_copy_step(part, slot))
                at += part.size * dtype.itemsize
            self.messages.append((_message(strided.address(wire) + start, at - start), rank))
        if parts and wire is not packed:
            self.packing.append(CallStep(copy_block, [wire, packed]))
            self.unpacking.insert(0, CallStep(copy_block, [packed, wire]))


def _is_one_run(parts: Sequence[Data]) -> bool:
    return len(parts) == 1 and isinstance(parts[0], np.ndarray) and parts[0].flags.c_contiguous


def _exchange_parts(rank: int, split: Split, block: Data) -> tuple[Parts, Parts, list[Step]]:
    """What comes from each neighbour, what goes to it, and the copies within this rank."""
    padded = split.padded(rank)

    def part(box: Box) -> Any:
        return strided.indexed(block, within(box, padded))

    incoming: Parts = {}
    mirrors = []
    for piece in split.pieces(rank):
        if piece.owner == rank:
            mirrors.append(_copy_step(part(piece.ghosts), part(piece.cells)))
        else:
            incoming.setdefault(piece.owner, []).append(part(piece.ghosts))
    # Ghosts are as wide on both sides, so those that this rank needs also need it.
    outgoing = {
        other: [part(piece.cells) for piece in split.pieces(other) if piece.owner == rank]
        for other in incoming
    }
    return incoming, outgoing, mirrors


class Halo:
    """The exchange of one View's ghosts. `start` and `finish` are lists of steps.

    Every rank starts every exchange, but one whose cells are as they were sends no data. So ranks
    need not agree on whose cells have changed, and no rank can be left waiting.
    """

    def __init__(self, channel: Channel, tag: int, split: Split, block: Data) -> None:
        incoming, outgoing, mirrors = _exchange_parts(channel.rank, split, block)
        # Cells may change while a message travels, so only ghosts can go without a copy.
        direct = {rank: parts[0] for rank, parts in incoming.items() if _is_one_run(parts)}
        inbox = _PackedMessages(
            {rank: incoming[rank] for rank in incoming if rank not in direct}, block
        )
        outbox = _PackedMessages(outgoing, block)
        in_place = [
            (_message(strided.address(part), part.size * part.dtype.itemsize), rank)
            for rank, part in direct.items()
        ]
        requests: list[Any] = []  # those in flight
        frame: list[Any] = [True, False, None, block, outbox]  # messages point into the last two
        self._frame = frame
        key = object()
        ending = [CallStep(requests.clear), CallStep(_in_flight.pop, [key, None])]
        finish = BranchStep(requests, [*_completion(requests, inbox, len(incoming)), *ending])
        self.finish = functools.partial(step_list([finish]).run, frame)
        start: list[Step] = [
            finish,
            BranchStep(FromSlot(_HAS_CHANGED), outbox.packing + mirrors),
        ]
        if incoming:
            # MPI knows nothing of streams, so kernels must be done with memory that it is given.
            if not (device := device_of(block)).is_host and device.backend.is_reachable_by_mpi():
                start.append(CallStep(device.wait))
            receives = [channel.comm.Recv_init(*x, tag) for x in inbox.messages + in_place]
            sends = [channel.comm.Send_init(*x, tag) for x in outbox.messages]
            empty = [channel.comm.Send_init((b"", mpi().BYTE), rank, tag) for rank in outgoing]
            # `_in_flight` keeps the outbox alive, so no request is freed during an exchange.
            weakref.finalize(outbox, _free, receives + sends + empty).atexit = False
            choices = ([CallStep(requests.extend, [receives + x])] for x in (sends, empty))
            start += [
                CallStep(_in_flight.setdefault, [key, self.finish]),
                BranchStep(FromSlot(_HAS_CHANGED), *choices),
                CallStep(mpi().Prequest.Startall, [requests]),
            ]
        start.append(CallStep(bool, [FromSlot(_IS_SHARED)], result=_HAS_CHANGED))
        self.start = functools.partial(step_list(start).run, frame)
        self.note_change = functools.partial(operator.setitem, frame, _HAS_CHANGED, True)
        _finish_at_exit()

    def note_shared(self) -> None:
        self._frame[_HAS_CHANGED] = self._frame[_IS_SHARED] = True


def _completion(requests: list[Any], inbox: _PackedMessages, neighbours: int) -> list[Step]:
    """The steps that wait for `requests`, whose first are the inbox's, and unpack the inbox."""
    if not inbox.messages:
        # With nothing to unpack, no Python need run. But a profile counts even waits of no length.
        waiting = [CallStep(wait, [requests])]
        test = CallStep(mpi().Request.Testall, [requests], result=_RESULT)
        unless_done = BranchStep(FromSlot(_RESULT), [], waiting)
        return [
            CallStep(getattr, [profiling, "is_observed"], result=_RESULT),
            BranchStep(FromSlot(_RESULT), waiting, [test, unless_done]),
        ]
    statuses = [mpi().Status() for _ in range(2 * neighbours)]
    unpacking, received = step_list(inbox.unpacking), statuses[: len(inbox.messages)]

    def complete() -> None:
        wait(requests, statuses)
        # An empty message leaves the last one's data in the buffer.
        if any(map(mpi().Status.Get_count, received)):
            unpacking.run([])

    return [CallStep(complete)]


def _free(persistent_requests: Sequence[Any]) -> None:
    if not mpi().Is_finalized():
        for request in persistent_requests:
            request.Free()


@functools.cache
def _finish_at_exit() -> None:
    @atexit.register
    def finish_all() -> None:
        if not (launcher.failure() or mpi().Is_finalized()):
            for finish in [*_in_flight.values()]:
                finish()
