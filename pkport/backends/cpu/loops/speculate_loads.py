"""Speculative loop-invariant code motion, for an item's own elements that a long loop reads again.

In lanes such a load is a masked gather in every iteration. The loop may never reach it, so its
index is tested first.

    for j in range(n):                   ->      own = x[i, 0] if (i, 0) is in range else 0
        if j != i: s += x[i, 0] - x[j, 0]        for j in range(n):
                                                     if j != i: s += own - x[j, 0]
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from pkport.analysis.cost import typical_trips
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.variables import closed_forms
from pkport.dtypes import bool_, uint64
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Expr,
    Extent,
    For,
    If,
    Kernel,
    Load,
    Loop,
    Storage,
    Var,
)

_FEWEST_TRIPS = 8
_MOST_HOISTED = 16  # more would be spilled

_Element = tuple[Array, tuple[Expr, ...]]


def speculate_invariant_loads(kernel: Kernel, body: Body, index: Var) -> Body:
    written = written_arrays(body)
    if (kernel.overlap and written) or synchronises(body):
        return body
    forms, inputs = closed_forms(kernel, body), {*kernel.indexes, *kernel.spans, *kernel.parameters}

    def element_of(load: Load) -> _Element | None:
        array, place = load.array, tuple(walk.substitute(k, forms) for k in load.index)
        is_plain = array.storage is Storage.PARAMETER and not (array.is_atomic or array.windows)
        variables = walk.variables(*place)
        is_own = index in variables and variables <= inputs
        return (array, place) if is_plain and is_own and array not in written else None

    repeated = (
        load
        for loop in walk.statements(body)
        if isinstance(loop, For | Loop) and typical_trips(loop) >= _FEWEST_TRIPS
        for load in walk.of_kind(loop.body, Load)
    )
    elements = [*dict.fromkeys(filter(None, map(element_of, repeated)))][:_MOST_HOISTED]
    held = {element: Var(element[0].name, element[0].dtype) for element in elements}
    changes = {
        load: (Assign(load.target, held[element], position=load.position),)
        for load in walk.of_kind(body, Load)
        if (element := element_of(load)) in held
    }
    if not changes:
        return body
    certain = set(map(element_of, _certain_loads(body)))
    early: Body = tuple(Load(held[element], *element) for element in held if element in certain)
    if doubtful := [element for element in held if element not in certain]:
        tests, is_safe = [is_in_range(*element) for element in doubtful], Var("is_safe", bool_)
        loads = tuple(Load(held[element], *element) for element in doubtful)
        tested = (If(test, (dataclasses.replace(e),)) for test, e in zip(tests, loads, strict=True))
        in_all_lanes = build.call("all_lanes", build.join_tests(build.both, tests), build.TRUE)
        early += Assign(is_safe, in_all_lanes), If(is_safe, loads, tuple(tested))
    return *early, *walk.replace(body, changes)


def is_in_range(array: Array, index: tuple[Expr, ...]) -> Expr:
    tests = [
        build.compare("less", build.cast(k, uint64), build.cast(Extent(array, axis), uint64))
        for axis, k in enumerate(index)
    ]
    return build.join_tests(build.both, tests)


def _certain_loads(body: Body) -> Iterator[Load]:
    """Those that every item makes, before anything could stop it."""
    for statement in body:
        if not isinstance(statement, Assign | Load):
            return
        if isinstance(statement, Load):
            yield statement
