"""Rough costs of a body, counted in additions, and the facts about loops that they rest on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import ONE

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


def has_loops(body: ir.Body) -> bool:
    return walk.contains(body, ir.For | ir.Loop)


def is_innermost_unit_loop(loop: ir.For) -> bool:
    """Whether the loop counts up by one and has no loop inside."""
    return loop.step == ONE and not has_loops(loop.body)


def trip_count(loop: ir.For) -> float:
    match loop.start, loop.stop, loop.step:
        case ir.Const(int(start)), ir.Const(int(stop)), ir.Const(int(step)) if step:
            return max(0, -((start - stop) // step))
    return math.inf


def cost(body: ir.Body) -> float:
    """A rough count of additions' worth of work. Infinite if a loop's length is unknown."""
    total = 0.0
    for statement in body:
        total += sum(expr.op.cost for expr in walk.calls(statement))
        match statement:
            case ir.Load() | ir.Store():
                total += 1
            case ir.Atomic():
                total += 60
            case ir.Loop() | ir.Print():
                return math.inf
            case ir.For() if trip_count(statement):
                total += trip_count(statement) * (1 + cost(statement.body))
            case ir.Barrier() | ir.Combine():
                total += 20
            case ir.If() | ir.Block() | ir.Lanes():
                total += sum(map(cost, walk.bodies(statement)))
    return total


def item_nanoseconds(body: ir.Body) -> float:
    work = 1 + cost(body)
    return work * _NANOSECONDS_AN_ADDITION if work < HEAVY_ITEM else math.inf


def typical_counts(body: ir.Body, times: float = 1) -> Iterator[tuple[ir.Statement, float]]:
    """Each statement at any depth, with a guess at how many times it runs."""
    for statement in body:
        yield statement, times
        for inner in walk.bodies(statement):
            yield from typical_counts(inner, times * typical_trips(statement))


def typical_trips(statement: ir.Statement) -> float:
    """A guess at how many times the statement runs its body. Long loops all count alike."""
    match statement:
        case ir.For(body=(ir.Lanes(width=width), *_)):
            return min(trip_count(statement), _TYPICAL_TRIPS) / width
        case ir.For(is_brief=False):  # a brief loop runs only what a vectorised one leaves over
            return min(trip_count(statement), _TYPICAL_TRIPS)
        case ir.Loop():
            return _TYPICAL_TRIPS
    return 1
