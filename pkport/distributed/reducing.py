"""A reduction over all ranks. Every rank gathers all partial results, and joins them in order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core
from pkport.distributed import kernels
from pkport.distributed.call_log import first_different, hash_of
from pkport.distributed.shares import SharePlan
from pkport.distributed.world import Channel, mpi, wait
from pkport.ir.nodes import Accumulator
from pkport.parallel.policies import MDRangePolicy, Policy, Space
from pkport.parallel.request import REWRITE

_FIELD = 16  # bytes; kernels need strides that are whole numbers of any element
_JOIN = hash_of("join")
_HEADER = {"failed": bool, "digest": np.int64, "types": np.int64}


@functools.lru_cache(256)
def _types(total: Accumulator) -> tuple[str, int]:
    names = ", ".join(var.dtype.name for var in total.variables)
    return names, hash_of(names)


def _require_same_types(channel: Channel, total: Accumulator) -> None:
    """Types follow from a rank's arguments. An empty list's sum, for one, is an int."""
    everyone = channel.allgather(_types(total)[0])
    if other := first_different(everyone):
        raise TypeError(
            f"this reduction is in {everyone[0]} on rank 0, and in {everyone[other]} on rank "
            f"{other}. Pass the same types on every rank, or annotate the accumulator, as in "
            "`acc: pk.Acc[float]`."
        )


@functools.lru_cache(256)
def _record_dtype(total: Accumulator) -> np.dtype[Any]:
    """What a rank sends: the header, and then the accumulator's numbers."""
    names = [*_HEADER, *map(kernels.partial_name, range(len(total.variables)))]
    formats = [*_HEADER.values(), *(var.dtype.dtype for var in total.variables)]
    size = _FIELD * len(names)
    offsets = [*range(0, size, _FIELD)]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _gather_records(plan: SharePlan, total: Accumulator, mine: NDArray[Any]) -> NDArray[Any]:
    """All ranks' records, in the order of their items."""
    channel, byte = plan.channel, mpi().BYTE
    if not plan.rows:
        everyone = np.empty(channel.size, mine.dtype)
        wait([channel.comm.Iallgather((mine, byte), (everyone, byte))])
        channel.calls.require_same(everyone["digest"].tolist())
        if len(set(everyone["types"].tolist())) > 1:
            _require_same_types(channel, total)
        return everyone
    starts = [bounds[::2] for rows in plan.rows for bounds in rows]
    everyone = np.empty(len(starts), mine.dtype)
    sizes = [len(rows) * mine.itemsize for rows in plan.rows]
    wait([channel.comm.Iallgatherv((mine, byte), (everyone, sizes, byte))])
    return everyone[sorted(range(len(starts)), key=starts.__getitem__)]


def _partials(
    plan: SharePlan, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> NDArray[Any]:
    channel, total = plan.channel, plan.accumulator
    assert total
    if total.keeps_order and len(plan.bounds) > 2:
        channel.agree("parallel_reduce's range", lambda: plan.bounds)  # the messages depend on it
        _require_same_types(channel, total)
    channel.calls.add(_JOIN)
    mine = np.ones(len(plan.rows[channel.rank]) if plan.rows else 1, _record_dtype(total))
    failure = None
    try:
        for k, numbers in enumerate(_core.share_reduce(*positional, **keywords)[: len(mine)]):
            mine[k] = False, 0, 0, *numbers
    except Exception as error:
        failure = error
    mine["digest"], mine["types"] = channel.calls.digest, _types(total)[1]
    everyone = _gather_records(plan, total, mine)
    if np.count_nonzero(everyone["failed"]):
        failures = channel.allgather(failure)
        if not failure:
            channel.raise_first_error(failures, None)
    if failure:
        raise failure
    return everyone


@functools.cache
def _one_item(space: Space, rank: int) -> Policy:
    return MDRangePolicy([0] * rank, [1] * rank, space=space)


def reduce(positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    plan: SharePlan = _core.plan_reduce(*positional, **keywords)
    partials = _partials(plan, positional, keywords)
    columns = {name: partials[name] for name in (partials.dtype.names or ())[len(_HEADER) :]}
    policy, *work = positional[isinstance(positional[0], str | None) :]
    rank, queue = len(plan.bounds) // 2, getattr(policy, "_pkport_queue", None)
    if queue and not plan.space.is_host:
        one_item = _one_item.__wrapped__(queue[2], rank)  # a cache would keep the stream
    else:
        one_item = _one_item(plan.space, rank)
    keywords |= columns | {REWRITE: kernels.join_partials}
    return _core.parallel_reduce("join ranks", one_item, *work, **keywords)
