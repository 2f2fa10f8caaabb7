"""Runs a tile's items in groups, jammed and packed, and holds the rule for when that pays."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from dataclasses import dataclass

from pkport.analysis.cost import cost, has_loops, trip_count
from pkport.analysis.effects import synchronises
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.memory.packing import Corners, Pack, Packable, packable_loads
from pkport.backends.cpu.vectorize.cost_model import LOGICAL_LANES
from pkport.backends.scheduling.resolved import ResolvedSchedule
from pkport.backends.vector_target import VectorTarget
from pkport.errors import ScheduleError
from pkport.ir import walk
from pkport.ir.nodes import (
    Assign,
    Atomic,
    Body,
    Call,
    For,
    Kernel,
    Load,
    Loop,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.ir.schedule import Schedule
from pkport.ir.walk import exits

_MOST_COPIES = 64
_MOST_STATEMENTS = 2000  # after jamming; more take seconds to compile
_LONGEST_BY_DEFAULT = 100  # statements before jamming
_MOST_PACKS = 4
_SHORT_LOOP = 8  # passes; the processor overlaps one item's with the next item's by itself


@dataclass(frozen=True)
class RegisterTile:
    """The body for a whole group of items. What is left of a tile runs without it."""

    body: Body
    width: int
    lane_bytes: int
    packs: tuple[Pack, ...]
    corners: Corners
    is_masked: bool  # so that the last group of a row may lack some items


def chosen_packs(
    kernel: Kernel, body: Body, schedule: ResolvedSchedule, requested: Schedule, *, may_group: bool
) -> list[Packable]:
    """By default, what every row of a tile reads again."""
    found = packable_loads(kernel, body) if may_group and not kernel.accumulator else []
    if requested.pack is None:
        is_reused = len(schedule.order) > 1 and requested.width != 1 and _is_short(body)
        found = [each for each in found if is_reused and each.axis == schedule.order[-1]]
        return found if len(found) <= _MOST_PACKS else []
    for name in requested.pack:
        if not any(each.load.array.name == name for each in found):
            raise ScheduleError(
                f"'{kernel.name}' cannot pack '{name}'. That takes a parallel_for whose items all "
                "read the array, and none writes it, in a loop with the same bounds for all, at an "
                "index that follows that loop and one axis of the range"
            )
    found = [each for each in found if each.load.array.name in requested.pack]
    if len(found) > _MOST_PACKS:
        raise ScheduleError(f"pack={requested.pack} needs {len(found)} copies; the most is 4")
    return found


def check_jam(kernel: Kernel, body: Body, schedule: ResolvedSchedule, obstacle: str) -> None:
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
    if not obstacle and (copies > _MOST_COPIES or copies * _length(body) > _MOST_STATEMENTS):
        obstacle = f"{copies} copies of its body would take too long to compile"
    if obstacle:
        raise ScheduleError(f"'{kernel.name}' cannot take jam={schedule.jam}: {obstacle}")


def default_jam(
    kernel: Kernel, wide: Body, schedule: ResolvedSchedule, target: VectorTarget
) -> tuple[int, ...]:
    """As many running values as the registers hold, where inner loops would wait for their own."""
    jam = [1] * len(schedule.order)
    loops = [each for each in walk.statements(wide) if _is_innermost_loop(each)]
    inner = schedule.order[-1]
    if not loops or not all(map(_gains, loops)):
        return tuple(jam)
    if any(_scatters(each) and not _is_search(each) for each in loops):
        # Gathers that wait for nothing keep a core busy, but after a scatter they wait for it.
        if all(map(_appends, loops)) and _length(wide) <= 2 * _LONGEST_BY_DEFAULT:
            jam[inner] = min(2, LOGICAL_LANES // schedule.width)
        return tuple(jam)
    if not _is_short(wide):
        return tuple(jam)
    local = temporaries(wide)
    carried = max(sum(var.wide for var in walk.assigned((each,)) - local) for each in loops)
    if not carried:
        return tuple(jam)
    room = max(1, target.registers * 3 // 4 // carried)
    if kernel.accumulator:
        jam[inner] = min(2 if room > 2 else 1, LOGICAL_LANES // schedule.width)
    elif len(jam) > 1 and _rows_share_loads(kernel, wide, loops, schedule.order[-2]):
        jam[inner] = 4 if room >= 24 else 2 if room >= 8 else 1
        jam[schedule.order[-2]] = min(room // jam[inner], 6)
    else:
        jam[inner] = _vectors_side_by_side(loops, room)
    return tuple(jam)


def _vectors_side_by_side(loops: list[Statement], room: int) -> int:
    if any(map(_scatters, loops)):
        return 4  # a search, whose every load waits for the last, has time even for spills
    if any(isinstance(each, Loop) or exits((each,)) for each in loops):
        return 4 if room >= 3 else 2  # each pass waits for its test, which leaves time for spills
    return 4 if room >= 8 else 2 if room >= 3 else 1


def default_scalar_jam(kernel: Kernel, item: Body, schedule: ResolvedSchedule) -> tuple[int, ...]:
    """Four items, where each only adds up floats, and so waits for every addition."""
    inner, local = schedule.order[-1], temporaries(item)
    found = divergence(item, [kernel.indexes[inner]])

    def only_adds(loop: Statement) -> bool:
        return (
            isinstance(loop, For)
            and loop not in found.statements
            and not found.varies(*walk.operands(loop))
            and trip_count(loop) >= _SHORT_LOOP
            and cost(loop.body) < _SHORT_LOOP
            and all(isinstance(each, Assign | Load) for each in loop.body)
            and any(var.dtype.kind == "f" for var in walk.assigned(loop.body) - local)
        )

    loops = list(filter(_is_innermost_loop, walk.statements(item)))
    pays = loops and all(map(only_adds, loops)) and _is_short(item) and not synchronises(item)
    return tuple(4 if pays and axis == inner else 1 for axis in range(len(schedule.order)))


def _length(body: Body) -> int:
    return sum(1 for _ in walk.statements(body))


def _is_short(body: Body) -> bool:
    return _length(body) <= _LONGEST_BY_DEFAULT


def _is_innermost_loop(statement: Statement) -> bool:
    return isinstance(statement, For | Loop) and not has_loops(statement.body)


def _scatters(loop: Statement) -> bool:
    accesses = (e for e in walk.statements((loop,)) if isinstance(e, Load | Store | Atomic))
    return any(index.wide for each in accesses for index in each.index)


def _appends(loop: Statement) -> bool:
    """Whether some lanes store at places of their own, as when each fills a list."""
    stores = (each for each in walk.statements((loop,)) if isinstance(each, Store))
    return any(each.mask and index.wide for each in stores for index in each.index)


def _is_search(loop: Statement) -> bool:
    """Whether what a gather finds decides where it looks in the next pass."""
    inside = list(walk.statements((loop,)))
    users: defaultdict[Var, list[Var]] = defaultdict(list)
    for each in inside:
        if target := walk.target(each):
            given = each.index if isinstance(each, Load) else walk.operands(each)
            for var in walk.variables(*given):
                users[var].append(target)
    for load in inside:
        if isinstance(load, Load) and any(index.wide for index in load.index):
            reached, waiting = set(), [load.target]
            while waiting:
                fresh = [var for var in users[waiting.pop()] if var not in reached]
                reached.update(fresh)
                waiting += fresh
            if load.target in reached:
                return True
    return False


def _gains(loop: Statement) -> bool:
    """A call spills every register."""
    if isinstance(loop, For) and trip_count(loop) < _SHORT_LOOP:
        return False
    for each in walk.statements((loop,)):
        for expr in walk.subexpressions(*walk.operands(each)):
            if isinstance(expr, Call) and expr.wide:
                if expr.args[0].dtype.kind not in expr.op.vector_kinds:
                    return False
    return True


def _rows_share_loads(kernel: Kernel, wide: Body, loops: list[Statement], axis: int) -> bool:
    found = divergence(wide, [kernel.indexes[axis]])
    return any(
        isinstance(each, Load) and each.target.wide and each.target not in found.varying
        for loop in loops
        if isinstance(loop, For)
        for each in loop.body
        if each not in found.statements
    )


def masks_pay(wide: Body, schedule: ResolvedSchedule, target: VectorTarget) -> bool:
    """Whether a group that is partly empty beats running what is left of its rows one by one."""
    loops = filter(_is_innermost_loop, walk.statements(wide))
    loads = (each for each in walk.statements(loops) if isinstance(each, Load) and each.target.wide)
    are_free = target.vector_bytes == 64 or all(e.array.storage is Storage.PACK for e in loads)
    return are_free and math.prod(schedule.jam[axis] for axis in schedule.order[:-1]) > 1


def tile_for_groups(schedule: ResolvedSchedule) -> ResolvedSchedule:
    """Whole groups. Where rows share what they load, the core picks a nearly square tile."""
    pairs = zip(schedule.tile, schedule.group, strict=True)
    tile = (0 if schedule.shares_rows else -(-size // step) * step for size, step in pairs)
    return dataclasses.replace(schedule, tile=tuple(tile))
