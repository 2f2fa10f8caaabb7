"""This rank's share of one distributed launch: its items, and the exchanges that they need.

A launch's Python runs with caches that the last kernel has emptied, at half its usual speed. So
all that a time loop would work out again is kept in a plan, which holds no View's memory.
"""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pkport import _core, strided
from pkport.distributed import stages, steps
from pkport.distributed.accesses import Access, accesses
from pkport.distributed.placement import Block, Bounds, Placement, place
from pkport.distributed.view import View, living, refuse_recording
from pkport.distributed.world import Channel, channel_of
from pkport.ir.nodes import Pattern
from pkport.ir.schedule import Schedule
from pkport.parallel.launch import _SCHEDULE
from pkport.parallel.policies import MDRangePolicy, Policy, as_policy
from pkport.parallel.request import DISPATCH, STAGE
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace

_OPENMP, _SERIAL, _DEBUG = map(
    AVAILABLE.index, (ExecutionSpace.OpenMP, ExecutionSpace.Serial, ExecutionSpace.Debug)
)
_ONE_THREAD = {_SCHEDULE: sys.intern(Schedule(threads=()).to_json())}
_SURVEY = {Pattern.FOR: _core.survey_for, Pattern.REDUCE: _core.survey_reduce}
_block_of = operator.attrgetter("_block")
_accesses: weakref.WeakKeyDictionary[Executable, list[Access]] = weakref.WeakKeyDictionary()


@functools.lru_cache(1024)
def _policy(space: int, bounds: Bounds) -> Policy:
    return MDRangePolicy(bounds[::2], bounds[1::2], space=AVAILABLE[space])


@dataclass(frozen=True, slots=True)
class _Plan:
    channel: Channel
    placement: Placement
    hash_of_range: int
    parts: tuple[Policy, ...]  # the interior comes first, if it is run apart


@functools.lru_cache(1024)
def _plan(executable: Executable, space: int, bounds: Bounds, *blocks: Block) -> _Plan:
    if (found := _accesses.get(executable)) is None:
        found = _accesses[executable] = accesses(executable.translation.kernel)
    channel = blocks[found[0].number].channel if blocks else channel_of()
    placed = place(channel, found, blocks, bounds)
    parts = (_policy(space, each) for each in placed.interior_first or [placed.own_bounds])
    return _Plan(channel, placed, steps.hash_of(bounds), tuple(parts))


class Share:
    _views: list[View]

    def __init__(
        self, pattern: Pattern, positional: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        refuse_recording()
        self._dispatch = DISPATCH[pattern]
        is_labelled = bool(positional) and (positional[0] is None or type(positional[0]) is str)
        if len(positional) < 2 + is_labelled:
            self._dispatch(*positional)  # which says what it expects
        self.label = positional[0] if is_labelled else None
        policy, self.work = positional[is_labelled], positional[is_labelled + 1 :]
        policy = policy if isinstance(policy, Policy) else as_policy(policy)
        if policy._pkport_team or isinstance(self.work[0], (list, tuple)):
            raise TypeError(
                "a distributed launch takes one workunit, and a count, a RangePolicy or an "
                "MDRangePolicy"
            )
        self._space, self._queue = policy._pkport_range[0], policy._pkport_queue
        self.bounds: Bounds = policy._pkport_range[1:]
        self.keywords = keywords
        keywords[STAGE] = stages.items
        if self._space == _SERIAL:
            # No order can hold across ranks, so a kernel that needs one must be refused.
            self._space = _OPENMP
            keywords |= _ONE_THREAD
        if self._space != policy._pkport_range[0] or self._space == _DEBUG:
            policy = self.compiled_policy(self.bounds)
        # The Views may be among the keywords, the members and the globals.
        self.executable, self._views, self._counters = _SURVEY[pattern](
            policy, *self.work, **keywords
        )
        if not self._views:
            self._refuse_local_cells(pattern, policy)
        plan = _plan(self.executable, self._space, self.bounds, *map(_block_of, self._views))
        self.channel, self.placement, self._parts = plan.channel, plan.placement, plan.parts
        self.channel.steps.ranges += plan.hash_of_range
        if self._queue:
            self._parts = self.policies(each._pkport_range[1:] for each in plan.parts)

    def _refuse_local_cells(self, pattern: Pattern, policy: Policy) -> None:
        values = policy, *self.work, *self.keywords.values()
        arrays = _core.freeze(pattern, values, tuple(self.keywords))[0].arrays
        if any(strided.is_same(each, view._own) for view in living for each in arrays):
            raise TypeError(
                "a distributed launch has global indexes, and `.local` starts at 0 on every "
                "rank. Pass the distributed View itself, or launch with pk.parallel_for."
            )

    def policies(self, parts: Iterable[Bounds]) -> tuple[Policy, ...]:
        if queue := self._queue:
            return tuple(MDRangePolicy(each[::2], each[1::2], space=queue[2]) for each in parts)
        return tuple(_policy(self._space, each) for each in parts)

    def compiled_policy(self, bounds: Bounds) -> Policy:
        return _policy(_OPENMP, bounds) if self._space == _DEBUG else self.policies([bounds])[0]

    def start(self) -> None:
        for number in self.placement.exchanged:
            self._views[number]._start()
        for number in self.placement.written:
            self._views[number]._has_changed = True

    def run_early(self) -> Sequence[Policy]:
        """Run the items that need no messages, if there is a wait to hide. Returns the rest."""
        if not self.placement.interior_first:
            return self._parts
        self._run(self._parts[:1], is_early=True)
        return self._parts[1:]

    def run_late(self, parts: Sequence[Policy]) -> list[Any]:
        for number in self.placement.exchanged:
            self._views[number]._halo.finish()
        return self._run(parts, is_early=False)

    def _run(self, parts: Sequence[Policy], *, is_early: bool) -> list[Any]:
        results, views, exchanged = [], self._views, self.placement.exchanged
        try:
            for number in exchanged:
                view = views[number]
                view._pkport_cells, view._windows = view._early if is_early else view._padded
            for policy in parts:
                # The parts draw random numbers as the one launch that they are.
                for owner, name, count in self._counters:
                    setattr(owner, name, count)
                results.append(self._dispatch(self.label, policy, *self.work, **self.keywords))
        finally:
            for number in exchanged:
                view = views[number]
                view._pkport_cells, view._windows = view._bare
        return results
