"""Rough costs of a body."""

from __future__ import annotations

import math

from pkport.ir import walk
from pkport.ir.nodes import (
    Atomic,
    Barrier,
    Block,
    Body,
    Call,
    Combine,
    Const,
    For,
    If,
    Lanes,
    Load,
    Loop,
    Print,
    Store,
)

HEAVY_ITEM = 1000  # additions; such an item is spread like one with a loop of unknown length
_NANOSECONDS_AN_ADDITION = 0.15


def has_loops(body: Body) -> bool:
    return any(isinstance(each, For | Loop) for each in walk.statements(body))


def trip_count(loop: For) -> float:
    match loop.start, loop.stop, loop.step:
        case Const(int(start)), Const(int(stop)), Const(int(step)) if step:
            return max(0, -((start - stop) // step))
    return math.inf


def cost(body: Body) -> float:
    """A rough count of additions' worth of work. Infinite if a loop's length is unknown."""
    total = 0.0
    for statement in body:
        calls = walk.subexpressions(*walk.operands(statement))
        total += sum(expr.op.cost for expr in calls if isinstance(expr, Call))
        match statement:
            case Load() | Store():
                total += 1
            case Atomic():
                total += 60
            case Loop() | Print():
                return math.inf
            case For() if trip_count(statement):
                total += trip_count(statement) * (1 + cost(statement.body))
            case Barrier() | Combine():
                total += 20
            case If() | Block() | Lanes():
                total += sum(map(cost, walk.bodies(statement)))
    return total


def item_nanoseconds(body: Body) -> float:
    work = 1 + cost(body)
    return work * _NANOSECONDS_AN_ADDITION if work < HEAVY_ITEM else math.inf
