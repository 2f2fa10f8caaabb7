"""A reduction over all ranks. Each gathers all partial results, and joins them in one order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core
from pkport.distributed import stages
from pkport.distributed.call_log import hash_of
from pkport.distributed.shares import SharePlan
from pkport.distributed.world import Channel, mpi, wait
from pkport.ir.nodes import Accumulator
from pkport.parallel.policies import MDRangePolicy, Policy, Space
from pkport.parallel.request import STAGE

_FIELD = 16  # bytes; kernels need strides that are whole numbers of any element
_JOIN = hash_of("join")
_HEADER = {"failed": bool, "digest": np.int64, "types": np.int64}


@functools.lru_cache(256)
def _types(total: Accumulator) -> tuple[str, int]:
    names = ", ".join(var.dtype.name for var in total.variables)
    return names, hash_of(names)


def _require_same_types(channel: Channel, total: Accumulator) -> None:
    """They follow from the arguments, and an empty list's sum is an int where others are floats."""
    everyone = channel.everyones(_types(total)[0])
    for number, each in enumerate(everyone):
        if each != everyone[0]:
            raise TypeError(
                f"this reduction is in {everyone[0]} on rank 0, and in {each} on rank {number}. "
                "Pass the same types on every rank, or annotate the accumulator, as in "
                "`acc: pk.Acc[float]`."
            )


@functools.lru_cache(256)
def _record(total: Accumulator) -> np.dtype[Any]:
    """The header, and then the accumulator's numbers."""
    names = [*_HEADER, *map(stages.partial_name, range(len(total.variables)))]
    formats = [*_HEADER.values(), *(var.dtype.dtype for var in total.variables)]
    size = _FIELD * len(names)
    offsets = [*range(0, size, _FIELD)]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _everyones(plan: SharePlan, total: Accumulator, mine: NDArray[Any]) -> NDArray[Any]:
    """All ranks' records, in the order of their items."""
    channel, byte = plan.channel, mpi().BYTE
    if not plan.rows:
        everyone = np.empty(channel.size, mine.dtype)
        wait([channel.comm.Iallgather((mine, byte), (everyone, byte))])
        channel.calls.require_same(everyone["digest"].tolist())
        if len(set(everyone["types"].tolist())) > 1:
            _require_same_types(channel, total)
        return everyone
    starts = [each[::2] for own in plan.rows for each in own]
    everyone = np.empty(len(starts), mine.dtype)
    sizes = [len(own) * mine.itemsize for own in plan.rows]
    wait([channel.comm.Iallgatherv((mine, byte), (everyone, sizes, byte))])
    return everyone[sorted(range(len(starts)), key=starts.__getitem__)]


def _partials(
    plan: SharePlan, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> NDArray[Any]:
    channel, total = plan.channel, plan.accumulator
    assert total
    if total.keeps_order and len(plan.bounds) > 2:
        channel.agreed("parallel_reduce's range", lambda: plan.bounds)  # it decides the messages
        _require_same_types(channel, total)
    channel.calls.add(_JOIN)
    mine, failure = np.ones(len(plan.rows[channel.rank]) if plan.rows else 1, _record(total)), None
    try:
        for k, numbers in enumerate(_core.share_reduce(*positional, **keywords)[: len(mine)]):
            mine[k] = False, 0, 0, *numbers
    except Exception as error:
        failure = error
    mine["digest"], mine["types"] = channel.calls.digest, _types(total)[1]
    everyone = _everyones(plan, total, mine)
    if np.count_nonzero(everyone["failed"]):
        failures = enumerate(channel.everyones(failure))
        number, first = next((k, each) for k, each in failures if each is not None)
        raise failure or channel.from_rank(number, first)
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
    keywords |= columns | {STAGE: stages.join}
    return _core.parallel_reduce("join ranks", one_item, *work, **keywords)
