"""The vectoriser's cost model: how many lanes a body can have, and whether they pay."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection

from pkport.analysis.cost import (
    cost,
    has_loops,
    is_innermost_unit_loop,
    trip_count,
    typical_counts,
    typical_trips,
)
from pkport.analysis.variables import reachable, temporaries, users_of
from pkport.backends.cpu.loops.loop_indexes import LoopIndexes
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.moves.lane_indexes import evenly_spaced, is_scattered
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.nodes import (
    Assign,
    Atomic,
    Body,
    Call,
    Check,
    For,
    If,
    Index,
    Load,
    Loop,
    Statement,
    Store,
    Var,
)
from pkport.ir.primitives import PRIMITIVES

LOGICAL_LANES = 16  # a reduction's partial sums in one tile, whatever the vector width

_WRAPPED = 3  # additions, for a periodic index, which seldom needs its division
_WAIT, _LONGEST_WAIT = 3, 30  # additions, for each on a chain from one iteration to the next
_WORTH_A_GATHER = 6  # additions
_LIGHT_ITEM = 64  # additions, outside its loops
_MISPREDICTED = 12  # additions, for a choice in a `while`, which seldom follows a pattern


def _lane_sizes(wide: Body) -> set[int]:
    sizes: set[int] = set()
    for statement in walk.statements(wide):
        operands = walk.operands(statement)
        if isinstance(statement, Load | Store) and evenly_spaced(statement):
            operands = [operand for operand in operands if operand not in statement.index]
        exprs = [*walk.subexpressions(*operands), walk.target(statement)]
        sizes.update(e.dtype.itemsize for e in exprs if e and e.wide and e.dtype.kind != "b")
    return sizes


def lane_count(wide: Body, target: VectorTarget) -> int:
    """As many lanes as fill a register with the body's widest type."""
    return target.vector_bytes // max({4, *_lane_sizes(wide)})


def possible_widths(wide: Body, target: VectorTarget) -> list[int]:
    """The legal numbers of lanes. Two narrow numbers are too few for any vector instruction."""
    most, least = lane_count(wide, target), 2 if _lane_sizes(wide) == {8} else 4
    return [width for width in (2, 4, 8, 16) if min(least, most) <= width <= most]


def _is_narrow_integer_work(body: Body) -> bool:
    """Whether it is like a sum of pixels, which the C++ compiler vectorises in 16-bit lanes."""
    accesses = (access for access in walk.accesses(body) if not isinstance(access, Atomic))
    widest = max((access.array.dtype.itemsize for access in accesses), default=4)
    if widest > 2 or has_loops(body) or walk.contains(body, Check | Index | If):
        return False
    operands = (expr for statement in walk.statements(body) for expr in walk.operands(statement))
    is_widened = any(expr.op.name == "convert" for expr in walk.all_calls(body))
    has_floats = any(expr.dtype.kind == "f" for expr in walk.subexpressions(*operands))
    return (is_widened or widest == 1) and not has_floats


def vectorizing_pays(
    scalar: Body,
    wide: Body,
    width: int,
    target: VectorTarget,
    transposed: Collection[Statement] = (),
) -> bool:
    """The `transposed` accesses of `wide` are no gathers: see `transpose_rows`."""
    if _is_narrow_integer_work(scalar) or _is_bound_by_gathers(scalar, wide):
        return False
    vector_cost = _cost(wide, width, target, transposed)
    # Lanes that move nothing across are quick however short an inner loop is.
    loops = (loop for loop in walk.statements(wide) if isinstance(loop, For | Loop))
    saved = _saved(scalar, target) if any(map(is_scattered, walk.accesses(loops))) else 0
    return vector_cost < 0.75 * width * (_cost(scalar, width, target, ()) - saved)


def is_bound_by_strides(wide: Body, transposed: Collection[Statement]) -> bool:
    """Whether a body with no loops does at most an addition for each access that is strided.

    Lanes would then be filled one by one for nothing, and keep fewer cache misses in flight.
    """
    strided = [e for e in walk.accesses(wide) if evenly_spaced(e) and e not in transposed]
    calls = (call for step in walk.of_kind(wide, Assign) for call in walk.calls(step))
    stored = (walk.subexpressions(store.value) for store in walk.of_kind(wide, Store))
    work = {e for e in itertools.chain(calls, *stored) if isinstance(e, Call) and e.wide}
    return bool(strided) and sum(e.op.cost for e in work if e.op.name != "splat") <= len(strided)


def gathers_in(loop: For) -> list[Load]:
    """The loads whose indexes the loop itself reads from memory."""
    loads = walk.of_kind(loop.body, Load)
    loaded = reachable((load.target for load in loads), users_of(loop.body).__getitem__)
    return [load for load in loads if loaded & walk.reads(load)]


def _is_bound_by_gathers(scalar: Body, wide: Body) -> bool:
    """Whether it follows a list of indexes and computes little, as a sparse matrix's row does.

    Its scalar loads overlap well, so lanes would only add the cost of gathering.
    """
    loads = walk.of_kind(wide, Load)
    gathered = {load.array for load in loads if any(index.wide for index in load.index)}
    for loop in filter(is_innermost_unit_loop, walk.of_kind(scalar, For)):
        gathers = [load for load in gathers_in(loop) if load.array in gathered]
        work = sum(call.op.cost for call in walk.all_calls(loop.body) if call.op.name != "convert")
        if trip_count(loop) > 8 and work < _WORTH_A_GATHER * len(gathers):
            if set(gathers).isdisjoint(carried_chain(loop)):  # lanes do overlap a chase's waits
                return cost(tuple(step for step in scalar if not has_loops((step,)))) < _LIGHT_ITEM
    return False


def _cost(body: Body, width: int, target: VectorTarget, transposed: Collection[Statement]) -> float:
    total, indexes = 0.0, _index_variables(body)
    for statement, times in typical_counts(body):
        is_index = isinstance(statement, Index) or walk.target(statement) in indexes
        total += times * statement_cost(
            statement, width, target, is_index=is_index, is_transposed=statement in transposed
        )
        if isinstance(statement, For | Loop) and not has_loops(statement.body):
            total += times * typical_trips(statement) * _latency(statement)
        if isinstance(statement, Loop):
            choices = sum(isinstance(inner, If) and bool(inner.orelse) for inner in statement.body)
            total += times * typical_trips(statement) * choices * _MISPREDICTED
    return total


def _index_variables(body: Body) -> set[Var]:
    checked = (check.value for check in walk.of_kind(body, Index))
    return walk.variables(*checked, *(k for access in walk.accesses(body) for k in access.index))


def carried_chain(loop: For | Loop) -> list[Assign | Index | Load]:
    """The statements whose results depend on their own, from an earlier iteration."""
    users = users_of(loop.body)
    steps = (step for step in walk.statements(loop.body) if isinstance(step, Assign | Index | Load))
    copies = {step.target for step in walk.of_kind(loop.body, Assign)} - temporaries(loop.body)
    sources = reachable(copies, users.__getitem__)
    feeding = defaultdict(list)
    for var, dependents in users.items():
        for dependent in dependents:
            feeding[dependent].append(var)
    on_cycles = sources & reachable((v for c in copies for v in feeding[c]), feeding.__getitem__)
    return [step for step in steps if step.target in on_cycles]


def _latency(loop: For | Loop) -> float:
    """What an iteration waits for the one before it. A vector waits no longer than a scalar."""
    chain = carried_chain(loop)
    floats = (call for step in chain for call in walk.calls(step) if call.dtype.kind == "f")
    waits = sum(call.op.cost for call in floats) + 2 * len(walk.of_kind(chain, Load))
    return min(_WAIT * waits, _LONGEST_WAIT)


def _saved(scalar: Body, target: VectorTarget) -> float:
    """What the C++ compiler saves by vectorising inner loops. It gains about half of the lanes."""
    saved, local = 0.0, temporaries(scalar)
    for loop, times in typical_counts(scalar):
        if isinstance(loop, For) and is_innermost_unit_loop(loop) and trip_count(loop) > 8:
            if lanes := _automatic_lanes(loop, local, target):
                saved += times * _cost((loop,), 1, target, ()) * (1 - min(2 / lanes, 1))
    return saved


def _automatic_lanes(loop: For, local: set[Var], target: VectorTarget) -> int:
    """The lanes in which the C++ compiler would run the loop, or 0."""
    kinds = Assign | Load | Store | If
    if not all(isinstance(statement, kinds) for statement in walk.statements(loop.body)):
        return 0
    if any(call.dtype.kind not in call.op.vector_kinds + "b" for call in walk.all_calls(loop.body)):
        return 0
    chain = carried_chain(loop)
    if walk.contains(chain, Load) or any(step.target.dtype.kind == "f" for step in chain):
        return 0
    indexes, accesses = LoopIndexes(loop, local), walk.accesses(loop.body)
    moving = [access for access in accesses if set(indexes.strides(access) or [None]) != {0}]
    if not moving or any(indexes.moving_axis(e) != e.array.unit_axis for e in moving):
        return 0
    pairs = itertools.product(walk.of_kind(moving, Load), walk.of_kind(moving, Store))
    if any(a.array is b.array and (indexes.lead(a, b) or 0) < 0 for a, b in pairs):
        return 0
    return target.vector_bytes // max(access.array.dtype.itemsize for access in moving)


def _access_cost(statement: Statement, width: int, *, is_transposed: bool) -> float:
    if isinstance(statement, Atomic):
        return 3 * width if statement.operands[0].wide else 3
    if not isinstance(statement, Load | Store):
        return 0
    if not any(index.wide for index in statement.index):
        return 1
    if is_transposed:
        return width / 2
    return width * (1.25 if evenly_spaced(statement) and not statement.mask else 2)


def statement_cost(
    statement: Statement,
    width: int,
    target: VectorTarget,
    *,
    is_index: bool = True,
    is_transposed: bool = False,
) -> float:
    total = _access_cost(statement, width, is_transposed=is_transposed)
    if isinstance(statement, Load | Store) and evenly_spaced(statement):
        statement = dataclasses.replace(statement, index=())
    for expr in walk.calls(statement):
        if expr.op.name == "splat":
            continue
        op, dtype = expr.op, expr.args[0].dtype
        has_routine = op.vector_routine and dtype.kind == "f"
        if is_index and not expr.wide and op.name == "remainder" and dtype is int64:
            total += _WRAPPED
        elif dtype.kind == "c" and op.name not in ("real", "imag"):
            total += PRIMITIVES["hypot"].cost if op.name == "absolute" else 4 * op.cost
        elif not expr.wide or (
            has_routine
            and target.vector_routine(
                op.vector_routine or "", len(expr.args), max(dtype.itemsize, 4)
            )
        ):
            total += op.cost
        elif dtype.kind in op.vector_kinds:
            # A core has one divider, however wide its registers are.
            total += op.cost * (width / 2 if op.cost >= 8 else 1)
        else:
            total += width * (op.cost + 2)
    return total
