"""Register tiling: the rules for how many items to jam together, and which loads to pack.

A group is the block of items that run together. unroll_and_jam.py and memory/packing.py make its
code.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from pkport.analysis.cost import cost, has_loops, trip_count
from pkport.analysis.effects import synchronises
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import reachable, temporaries, users_of
from pkport.backends.cpu.memory.packing import Corners, Pack, Packable, packable_loads
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.cost_model import LOGICAL_LANES, carried_chain
from pkport.backends.cpu.vectorize.moves.lane_indexes import is_scattered
from pkport.backends.cpu.vectorize.private_lists import interleaved_lists, list_bytes
from pkport.backends.cpu.vectorize.vectorize_items import has_vector_form
from pkport.backends.scheduling.resolved import ResolvedSchedule, refuse
from pkport.errors import ScheduleError
from pkport.ir import walk
from pkport.ir.nodes import Assign, Body, For, Kernel, Load, Loop, Storage, Store

_MOST_COPIES = 64
_MOST_STATEMENTS = 2000  # after jamming; more take seconds to compile
_LONGEST_BY_DEFAULT = 100  # statements before jamming
_LARGEST_GROUP = 6 * 4 * 16  # items, by default
_MOST_STACK_BYTES = 256 << 10
_MOST_PACKS = 4
_LONG_BODY = 10  # additions
_SHORT_LOOP = 8  # iterations; the processor overlaps one item's with the next item's by itself


@dataclass(frozen=True)
class RegisterTile:
    """The body for a whole group of items. What is left of a tile runs without it."""

    body: Body
    width: int
    lane_bytes: int
    packs: tuple[Pack, ...]
    corners: Corners
    is_masked: bool  # so that the last group of a row may lack some items


def choose_packs(scheduler: Scheduler, body: Body) -> list[Packable]:
    """The requested loads or, by default, those that rows of a tile, or outer loops, read again."""
    kernel, schedule, requested = scheduler.kernel, scheduler.schedule, scheduler.requested
    loads = [] if scheduler.obstacle() or kernel.accumulator else packable_loads(kernel, body)
    if requested.pack is None:
        loads = [packable for packable in loads if packable.axis == schedule.order[-1]]
        if len(schedule.order) == 1:
            # A packed body is not reshaped, which a loop that stores needs more.
            stores = walk.contains(_innermost_loops(body), Store)
            loads = [e for e in loads if _is_reread_row(e, kernel) and not stores]
        is_wanted = requested.width != 1 and _is_short(body)
        return loads if is_wanted and len(loads) <= _MOST_PACKS else []
    for name in requested.pack:
        if not any(packable.load.array.name == name for packable in loads):
            raise ScheduleError(
                f"'{kernel.name}' cannot pack '{name}'. That takes a parallel_for whose items all "
                "read the array, and none writes it, in a loop with the same bounds for all, at an "
                "index that follows that loop and one axis of the range"
            )
    loads = [packable for packable in loads if packable.load.array.name in requested.pack]
    if len(loads) > _MOST_PACKS:
        raise ScheduleError(f"pack={requested.pack} needs {len(loads)} copies; the most is 4")
    return loads


def _is_reread_row(packable: Packable, kernel: Kernel) -> bool:
    """Whether an item reads a long row of its own in each iteration of a long outer loop."""
    along = packable.load.array.unit_axis
    if along is None or kernel.indexes[packable.axis] in walk.variables(packable.index[along]):
        return False
    counts = (math.prod(map(trip_count, loops)) for loops in (packable.loops, packable.repeating))
    return min(counts) > _SHORT_LOOP


def check_jam(scheduler: Scheduler, body: Body, wide: Body) -> None:
    kernel, schedule, obstacle = scheduler.kernel, scheduler.schedule, scheduler.obstacle()
    copies = math.prod(schedule.jam)
    if copies == 1:
        return
    if not obstacle and synchronises(body):
        obstacle = "its items may wait for each other through atomics"
    elif not obstacle and kernel.accumulator:
        if copies != schedule.jam[schedule.order[-1]] or schedule.width == 1:
            obstacle = "a reduction jams only vectors, along the innermost axis"
        elif LOGICAL_LANES % (copies * schedule.width):
            obstacle = f"a reduction's {LOGICAL_LANES} partial sums must make whole groups"
    if not obstacle and (copies > _MOST_COPIES or copies * walk.length(body) > _MOST_STATEMENTS):
        obstacle = f"{copies} copies of its body would take too long to compile"
    if not obstacle and _stack_bytes(wide, math.prod(schedule.group)) > _MOST_STACK_BYTES:
        obstacle = f"the lists of {math.prod(schedule.group)} items would not fit on the stack"
    if obstacle:
        refuse(kernel, "jam", schedule.jam, obstacle)


def _stack_bytes(wide: Body, items: int) -> int:
    return items * list_bytes(interleaved_lists(wide))


def default_jam(scheduler: Scheduler, wide: Body) -> dict[int, int]:
    """Jams to hide the latency of values that inner loops carry, as far as registers allow."""
    kernel, (*outer, inner) = scheduler.kernel, scheduler.schedule.order
    two_vectors = min(2, LOGICAL_LANES // scheduler.schedule.width)
    loops = _innermost_loops(wide)
    if _stack_bytes(wide, _LARGEST_GROUP) > _MOST_STACK_BYTES:
        return {}
    if not loops:
        return {inner: two_vectors} if _has_long_chains(wide) and not kernel.accumulator else {}
    if not all(map(_suits_jamming, loops)):
        return {}
    if any(_scatters(loop) and not _is_search(loop) for loop in loops):
        # Gathers that wait for nothing keep a core busy, but after a scatter they wait for it.
        pays = all(map(_appends, loops)) and walk.length(wide) <= 2 * _LONGEST_BY_DEFAULT
        return {inner: two_vectors} if pays else {}
    local = temporaries(wide)
    carried = max(sum(var.wide for var in walk.assigned((loop,)) - local) for loop in loops)
    if not (carried and _is_short(wide)):
        return {}
    room = max(1, scheduler.target.registers * 3 // 4 // carried)
    if kernel.accumulator:
        return {inner: two_vectors} if room > 2 else {}
    if outer and _rows_share_loads(kernel, wide, loops, outer[-1]):
        vectors = 4 if room >= 24 else 2 if room >= 8 else 1
        return {inner: vectors, outer[-1]: min(room // vectors, 6)}
    return {inner: _vectors_side_by_side(loops, room)}


def _has_long_chains(wide: Body) -> bool:
    """Whether a short body waits for several math routines, or sums over a table of weights."""
    routines = sum(bool(expr.wide and expr.op.vector_routine) for expr in walk.all_calls(wide))
    weights = sum(not load.target.wide for load in walk.of_kind(wide, Load))
    return (routines >= 3 or weights >= 16) and walk.length(wide) <= 2 * _LONGEST_BY_DEFAULT


def _vectors_side_by_side(loops: list[For | Loop], room: int) -> int:
    if any(map(_scatters, loops)):
        return 4  # a search, whose every load waits for the last, has time even for spills
    if any(isinstance(loop, Loop) or walk.exits((loop,)) for loop in loops):
        return 4 if room >= 3 else 2  # waiting for each iteration's test leaves time for spills
    # The processor overlaps the iterations of a long body by itself, unless they form a chain.
    chains = (cost(tuple(carried_chain(loop))) for loop in loops)
    is_long = all(
        cost(loop.body) > _LONG_BODY + 4 * chain for loop, chain in zip(loops, chains, strict=True)
    )
    return 4 if room >= 8 and not is_long else 2 if room >= 3 else 1


def default_scalar_jam(kernel: Kernel, item: Body, inner: int) -> dict[int, int]:
    """Jams four items if each only adds up floats, and so waits for every addition."""
    local, varying = temporaries(item), divergence(item, [kernel.indexes[inner]])

    def only_adds(loop: For | Loop) -> bool:
        return (
            isinstance(loop, For)
            and loop not in varying.statements
            and not varying.varies(*walk.operands(loop))
            and trip_count(loop) >= _SHORT_LOOP
            and cost(loop.body) < _SHORT_LOOP
            and all(isinstance(statement, Assign | Load) for statement in loop.body)
            and any(var.dtype.kind == "f" for var in walk.assigned(loop.body) - local)
        )

    loops = _innermost_loops(item)
    pays = loops and all(map(only_adds, loops)) and _is_short(item) and not synchronises(item)
    return {inner: 4} if pays else {}


def _is_short(body: Body) -> bool:
    return walk.length(body) <= _LONGEST_BY_DEFAULT


def _innermost_loops(body: Body) -> list[For | Loop]:
    loops = (loop for loop in walk.statements(body) if isinstance(loop, For | Loop))
    return [loop for loop in loops if not has_loops(loop.body)]


def _scatters(loop: For | Loop) -> bool:
    return any(map(is_scattered, walk.accesses([loop])))


def _appends(loop: For | Loop) -> bool:
    """Whether some lanes store at places of their own, as when each fills a list."""
    return any(store.mask and is_scattered(store) for store in walk.of_kind([loop], Store))


def _is_search(loop: For | Loop) -> bool:
    """Whether what a gather finds decides where it looks in the next iteration."""
    users = users_of([loop])
    gathered = (load.target for load in walk.of_kind([loop], Load) if is_scattered(load))
    return any(var in reachable(users[var], users.__getitem__) for var in gathered)


def _suits_jamming(loop: For | Loop) -> bool:
    """Whether the loop is long. A call spills every register, which pays only on a chain."""
    if isinstance(loop, For) and trip_count(loop) < _SHORT_LOOP:
        return False
    calls = [expr for expr in walk.all_calls([loop]) if expr.wide and not has_vector_form(expr)]
    chained = {*walk.all_calls(carried_chain(loop))} if calls else set()
    is_awaited = bool(walk.exits((loop,))) or not chained.isdisjoint(calls)
    return not calls or (is_awaited and all(expr.op.vector_routine for expr in calls))


def _rows_share_loads(kernel: Kernel, wide: Body, loops: list[For | Loop], axis: int) -> bool:
    by_row = divergence(wide, [kernel.indexes[axis]])
    return any(
        isinstance(load, Load) and load.target.wide and load.target not in by_row.varying
        for loop in loops
        if isinstance(loop, For)
        for load in loop.body
        if load not in by_row.statements
    )


def masks_pay(wide: Body, schedule: ResolvedSchedule, target: VectorTarget) -> bool:
    """Whether a group that is partly empty beats running what is left of its rows one by one."""
    loads = (load for load in walk.of_kind(_innermost_loops(wide), Load) if load.target.wide)
    are_free = target.vector_bytes == 64 or all(e.array.storage is Storage.PACK for e in loads)
    return are_free and math.prod(schedule.jam[axis] for axis in schedule.order[:-1]) > 1


def tile_for_groups(schedule: ResolvedSchedule) -> tuple[int, ...]:
    """Rounds the tile up to whole groups. Where rows share loads, the core picks the tile."""
    pairs = zip(schedule.tile, schedule.group, strict=True)
    return tuple(0 if schedule.shares_rows else -(-size // step) * step for size, step in pairs)
