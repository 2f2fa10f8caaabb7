"""This rank's share of one distributed launch: its items, and the exchanges that they need."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from pkport import _core, strided
from pkport.distributed import stages
from pkport.distributed.accesses import Access, accesses
from pkport.distributed.placement import place
from pkport.distributed.view import owners, refuse_recording
from pkport.distributed.world import Channel, channel_of
from pkport.ir.nodes import Pattern
from pkport.ir.schedule import Schedule
from pkport.parallel.launch import _SCHEDULE
from pkport.parallel.policies import MDRangePolicy, Policy, as_policy
from pkport.parallel.request import DISPATCH, STAGE
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace

_OPENMP, _SERIAL, _DEBUG = map(
    AVAILABLE.index, (ExecutionSpace.OpenMP, ExecutionSpace.Serial, ExecutionSpace.Debug)
)
_ONE_THREAD = {_SCHEDULE: sys.intern(Schedule(threads=()).to_json())}
_accesses: weakref.WeakKeyDictionary[Any, tuple[Access, ...]] = weakref.WeakKeyDictionary()


@functools.lru_cache(1024)
def _policy(space: int, bounds: tuple[int, ...]) -> Policy:
    return MDRangePolicy(bounds[::2], bounds[1::2], space=AVAILABLE[space])


class Share:
    def __init__(
        self, pattern: Pattern, positional: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        refuse_recording()
        self._dispatch = DISPATCH[pattern]
        is_labelled = bool(positional) and (positional[0] is None or type(positional[0]) is str)
        if len(positional) < 2 + is_labelled:
            self._dispatch(*positional)  # which says what it expects
        self.label = positional[0] if is_labelled else None
        policy, *self.work = positional[is_labelled:]
        policy = policy if isinstance(policy, Policy) else as_policy(policy)
        if policy._pkport_team or isinstance(self.work[0], list | tuple):
            raise TypeError(
                "a distributed launch takes one workunit, and a count, a RangePolicy or an "
                "MDRangePolicy"
            )
        self.space, self._queue = policy._pkport_range[0], policy._pkport_queue
        self.bounds: tuple[int, ...] = policy._pkport_range[1:]
        self.keywords = keywords
        keywords[STAGE] = stages.items
        if self.space == _SERIAL:
            # No order can hold across ranks, so a kernel that needs one must be refused.
            self.space = _OPENMP
            keywords |= _ONE_THREAD
        self.compiled_space = _OPENMP if self.space == _DEBUG else self.space
        self._find_views(pattern)

    def _find_views(self, pattern: Pattern) -> None:
        """Among the keywords, members and globals that the core has just followed."""
        policy = self.policy(self.compiled_space, self.bounds)
        values = policy, *self.work, *self.keywords.values()
        frozen, attributes = _core.freeze(pattern, values, tuple(self.keywords))
        self._counters = [
            (owner, name, getattr(owner, name)) for owner, name, _, counts in attributes if counts
        ]
        self.executable = frozen.executable
        if (found := _accesses.get(self.executable)) is None:
            found = _accesses[self.executable] = tuple(accesses(self.executable.translation.kernel))
        arrays = frozen.arrays
        views = [owners[id(arrays[each.number])] for each in found]
        self.channel: Channel = views[0]._channel if views else channel_of()
        if not views and any(
            strided.is_same(each, view._own) for view in owners.values() for each in arrays
        ):
            raise TypeError(
                "a distributed launch has global indexes, and `.local` starts at 0 on every "
                "rank. Pass the distributed View itself, or launch with pk.parallel_for."
            )
        blocks = tuple([view._block for view in views])
        self.placement = placed = place(self.channel, found, blocks, self.bounds)
        self._written = [views[number] for number in placed.written]
        self._exchanged = [views[number] for number in placed.exchanged]

    def policy(self, space: int, bounds: tuple[int, ...]) -> Policy:
        if not self._queue or space == _OPENMP:
            return _policy(space, bounds)
        return MDRangePolicy(bounds[::2], bounds[1::2], space=self._queue[2])

    def start(self) -> None:
        for view in self._exchanged:
            view._start()
        for view in self._written:
            view._has_changed = True

    def run_early(self) -> Sequence[tuple[int, ...]]:
        """Run the items that need no messages, if there is a wait to hide. Returns the rest."""
        if not (parts := self.placement.interior_first):
            return [self.placement.own_bounds]
        self._run(parts[:1], is_early=True)
        return parts[1:]

    def run_late(self, parts: Sequence[tuple[int, ...]]) -> list[Any]:
        for view in self._exchanged:
            view._halo.finish()
        return self._run(parts, is_early=False)

    def _run(self, parts: Sequence[tuple[int, ...]], *, is_early: bool) -> list[Any]:
        results = []
        try:
            for view in self._exchanged:
                view._cells, view._windows = view._early if is_early else view._padded
            for bounds in parts:
                # The parts draw random numbers as the one launch that they are.
                for owner, name, count in self._counters:
                    setattr(owner, name, count)
                policy = self.policy(self.space, bounds)
                results.append(self._dispatch(self.label, policy, *self.work, **self.keywords))
        finally:
            for view in self._exchanged:
                view._cells, view._windows = view._bare
        return results
