"""Rough costs of a body, counted in additions, and the facts about loops that they rest on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pkport.ir import walk
from pkport.ir.build import ONE
from pkport.ir.nodes import (
    Atomic,
    Barrier,
    Block,
    Body,
    Combine,
    Const,
    For,
    If,
    Lanes,
    Load,
    Loop,
    Print,
    Statement,
    Store,
)

HEAVY_ITEM = 1000  # additions; such an item is spread like one with a loop of unknown length
_TYPICAL_TRIPS = 32
_NANOSECONDS_AN_ADDITION = 0.15


class OverBudgetError(Exception):
    pass


@dataclass
class Budget:
    """A limit on the compiler's own work, such as solver calls or copied statements."""

    left: int

    def spend(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise OverBudgetError


def has_loops(body: Body) -> bool:
    return walk.contains(body, For | Loop)


def is_innermost_unit_loop(loop: For) -> bool:
    """Whether the loop counts up by one and has no loop inside."""
    return loop.step == ONE and not has_loops(loop.body)


def trip_count(loop: For) -> float:
    match loop.start, loop.stop, loop.step:
        case Const(int(start)), Const(int(stop)), Const(int(step)) if step:
            return max(0, -((start - stop) // step))
    return math.inf


def cost(body: Body) -> float:
    """A rough count of additions' worth of work. Infinite if a loop's length is unknown."""
    total = 0.0
    for statement in body:
        total += sum(expr.op.cost for expr in walk.calls(statement))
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


def typical_counts(body: Body, times: float = 1) -> Iterator[tuple[Statement, float]]:
    """Each statement at any depth, with a guess at how many times it runs."""
    for statement in body:
        yield statement, times
        for inner in walk.bodies(statement):
            yield from typical_counts(inner, times * typical_trips(statement))


def typical_trips(statement: Statement) -> float:
    """A guess at how many times the statement runs its body. Long loops all count alike."""
    match statement:
        case For(body=(Lanes(width=width), *_)):
            return min(trip_count(statement), _TYPICAL_TRIPS) / width
        case For(is_brief=False):  # a brief loop runs only what a vectorised one leaves over
            return min(trip_count(statement), _TYPICAL_TRIPS)
        case Loop():
            return _TYPICAL_TRIPS
    return 1
