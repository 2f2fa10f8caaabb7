"""A team member's methods, and scratch memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pkport.dtypes import float64, int64
from pkport.ir import build, hierarchy
from pkport.ir.build import call, compare, const
from pkport.ir.messages import NEGATIVE_SCRATCH, scratch_fault
from pkport.ir.nodes import Array, Assign, Barrier, Const, Expr, Level, Storage, Team, Var
from pkport.translator.frame import Frame
from pkport.translator.language.conversions import as_int64
from pkport.translator.library.registry import Handler
from pkport.translator.values import NONE, ArrayRef, Number, ScratchValue, Value, describe


def team_of(frame: Frame) -> Team:
    assert frame.context.team
    return frame.context.team


def _barrier(frame: Frame, member: Value, /) -> Value:
    if frame.context.levels:
        frame.out.refuse(*hierarchy.BARRIER_IN_LAUNCH)
    if not team_of(frame).is_solo:
        frame.out.emit(Barrier(Level.THREAD))
    return NONE


def _scratch(is_private: bool, frame: Frame, member: Value, level: Value, /) -> Value:
    number = as_int64(frame.out, level, "a scratch level")
    if not (isinstance(number, Const) and number.value in (0, 1)):
        frame.out.refuse(
            "a scratch level is 0 or 1", "Write it as a literal, or pass a pk.Const[int]."
        )
    return ScratchValue(int(number.value == 1), is_private)


METHODS: dict[str, Handler] = {
    "league_rank": lambda frame, member, /: Number(frame.context.indexes[0], weak=True),
    "league_size": lambda frame, member, /: Number(frame.context.spans[0], weak=True),
    "team_rank": lambda frame, member, /: Number(team_of(frame).own_rank, weak=True),
    "team_size": lambda frame, member, /: Number(team_of(frame).own_size, weak=True),
    "team_barrier": _barrier,
    "team_scratch": functools.partial(_scratch, False),
    "team_shmem": lambda frame, member, /: ScratchValue(0, False),
    "thread_scratch": functools.partial(_scratch, True),
}


def _round_up(size: Expr, multiple: int) -> Expr:
    return call("bitwise_and", call("add", size, const(multiple - 1)), const(-multiple))


def scratch_view(frame: Frame, kind: hierarchy.ScratchView, args: Sequence[Value]) -> ArrayRef:
    """Allocate the next bytes of a scratch level, which holds the team's and then each thread's."""
    out, scratch = frame.out, frame.context.scratch
    memory = args[0] if args else None
    if not isinstance(memory, ScratchValue) or len(args) not in (1, 1 + kind.rank):
        out.wrong_type(
            f"ScratchView{kind.rank}D takes scratch memory and {kind.rank} extent(s), not "
            f"{', '.join(map(describe, args)) or 'nothing'}",
            "Write pk.ScratchView1D(team.team_scratch(0), n).",
        )
    if frame.context.levels:
        out.refuse(*hierarchy.SCRATCH_IN_LAUNCH)
    if kind.element is None and isinstance(frame.expected, hierarchy.ScratchView):
        kind = kind[frame.expected.element]
    try:
        dtype = kind.dtype
    except (TypeError, ValueError):
        out.wrong_type(
            f"scratch holds numbers, not {kind.element!r:.60}", "Name a dtype, such as pk.float64."
        )
    team, level = team_of(frame), memory.level
    extents = [out.share(as_int64(out, arg, "an extent")) for arg in args[1:]]
    extents = extents or [const(0)] * kind.rank

    if memory not in scratch:
        scratch[memory] = Var("scratch_used", int64)
        with out.into(frame.context.preamble):
            out.emit(Assign(scratch[memory], const(0)))  # type: ignore[arg-type]
    used = scratch[memory]
    array = scratch.setdefault(
        (level, dtype), Array(f"scratch{level}_{dtype}", dtype, 1, 0, Storage.SCRATCH, level=level)
    )
    assert isinstance(used, Var) and isinstance(array, Array)
    of_team, of_thread = team.reserved[2 * level : 2 * level + 2]
    reserved = of_thread if memory.is_private else of_team
    start = out.variable("start", _round_up(used, dtype.itemsize))

    # In floats, so that no product of extents can wrap around and seem small.
    size: Expr = const(dtype.itemsize, float64)
    for extent in extents:
        out.check(compare("greater_equal", extent, const(0)), NEGATIVE_SCRATCH, extent)
        size = call("multiply", size, build.cast(extent, size.dtype))
    end = out.variable("end", call("add", size, build.cast(start, size.dtype)))
    message = scratch_fault(level, memory.is_private)
    out.check(compare("less_equal", end, build.cast(reserved, end.dtype)), message, end, reserved)
    out.emit(Assign(used, call("convert", end, dtype=int64)))

    first: Expr = start
    if memory.is_private:
        alignment = hierarchy.SCRATCH_ALIGNMENT
        thread_start = call("multiply", team.own_rank, _round_up(of_thread, alignment))
        first = call("add", call("add", _round_up(of_team, alignment), thread_start), start)
    offset = call("shift_down", first, const(dtype.itemsize.bit_length() - 1))
    return ArrayRef.dense(array, "", out.variable("offset", offset), extents)
