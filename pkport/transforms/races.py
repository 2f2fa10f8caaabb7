"""Refuses updates that provably race, such as `out[0] += x[i]` and `u[i] = u[i - 1]`."""

from __future__ import annotations

import dataclasses
import functools
import heapq
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from pkport.analysis.effects import arrays, synchronises
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import temporaries
from pkport.errors import DataRaceError
from pkport.ir import build, walk
from pkport.ir.messages import fault
from pkport.ir.nodes import (
    Assign,
    Atomic,
    Body,
    Call,
    Check,
    Const,
    Expr,
    For,
    Index,
    Kernel,
    Level,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms.aliases import refuse_aliases

_ATOMIC_UPDATES = (
    "add",
    "subtract",
    "multiply",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "min",
    "max",
)
_FARTHEST = 2**63 - 1
_REMEDY = "Use parallel_reduce, an atomic such as pk.atomic_add, or {}."


def refuse_races(kernel: Kernel) -> Kernel:
    """Put a check that there are too few items to race before each store that would."""
    if synchronises(kernel.body):
        return kernel
    checks: defaultdict[Statement, list[Statement]] = defaultdict(list)
    doubtful: set[Store] = set()
    is_empty = functools.reduce(
        build.either, (build.compare("equal", span, build.const(0)) for span in kernel.spans)
    )
    for store, is_safe, text in (*_shared_updates(kernel, doubtful), *_neighbours(kernel)):
        message = fault(DataRaceError, text)
        checks[store].append(
            Check(build.either(is_safe, is_empty), message, position=store.position)
        )
    atomics = _as_atomics(kernel.body, doubtful)
    # Where nothing can skip the store, the launch is refused before any item runs.
    early = tuple(check for statement in kernel.body for check in checks.pop(statement, ()))
    early += tuple(
        refuse_aliases(kernel, _offsets(kernel.body), is_empty) if kernel.overlap else ()
    )
    body = walk.rewrite(kernel.body, lambda each: (*checks.get(each, ()), atomics.get(each, each)))
    return dataclasses.replace(kernel, setup=kernel.setup + early, body=body)


def _shared_updates(kernel: Kernel, doubtful: set[Store]) -> Iterator[tuple[Store, Expr, str]]:
    """Updates of one element by every item. Those that only some items make go into `doubtful`."""
    private = [*arrays(kernel.body, Storage.LIST), *arrays(kernel.body, Storage.SCRATCH)]
    updates = [store for store in _updates(kernel) if store.array not in private]
    axes = [
        (index, span, [index]) for index, span in zip(kernel.indexes, kernel.spans, strict=True)
    ]
    in_ranges: set[Statement] = set()
    if (team := kernel.team) and not team.is_solo:
        shared = [
            each
            for each in walk.statements(kernel.body)
            if isinstance(each, For) and each.level is Level.THREAD
        ]
        axes.append((team.rank, team.size, [team.rank, *(each.target for each in shared)]))
        in_ranges = set(walk.statements(shared))  # which may have only one index
    for index, span, seeds in axes if updates else ():
        found, is_rank = (
            divergence(kernel.body, [*seeds, *kernel.totals], private),
            index not in kernel.indexes,
        )
        for store in updates:
            if found.varies(*store.index):
                continue
            if store not in found.statements and not (is_rank and store in in_ranges):
                problem = (
                    f"every value of '{index.name}' updates the same element of "
                    f"'{store.array.name}', so updates would be lost. "
                )
                yield (
                    store,
                    build.compare("equal", span, build.const(1)),
                    problem + _REMEDY.format("pk.single" if is_rank else "the Serial space"),
                )
            elif not is_rank or store in in_ranges:
                doubtful.add(store)


def _as_atomics(body: Body, stores: set[Store]) -> dict[Statement, Statement]:
    """`if hit: count[0] += 1` is no race if one item hits, and would lose updates if more did."""
    # A load beside its store, since a loop around the store alone would add again and again.
    lists = (
        [body, *(inner for each in walk.statements(body) for inner in walk.bodies(each))]
        if stores
        else []
    )
    beside: dict[Statement, dict[Var, Load]] = {}
    for own in lists:
        loads = {each.target: each for each in own if isinstance(each, Load)}
        beside |= dict.fromkeys(stores.intersection(own), loads)
    split = _offsets(body if stores else ())
    found: dict[Statement, Statement] = {}
    for store in stores:
        loads = beside[store]
        match store.value:
            case Call(op, (Var() as old, term)) if op.name in _ATOMIC_UPDATES and old in loads:
                places = ([*map(split, each.index)] for each in (loads[old], store))
                same = loads[old].array is store.array and operator.eq(*places)
                if (
                    same
                    and old not in walk.variables(term)
                    and (old.dtype.kind != "c" or op.name == "add")
                ):
                    found[store] = Atomic(
                        None, store.array, store.index, op, (term,), position=store.position
                    )
    # The element must not change between the load and the store, other than by other items.
    writers = Counter(
        each.array for each in walk.statements(body) if isinstance(each, Store | Atomic)
    )
    return {
        store: each
        for store, each in found.items()
        if isinstance(each, Atomic) and writers[each.array] == 1
    }


def _offsets(body: Body) -> Callable[[Expr], tuple[Expr | None, int]]:
    """Splits an index into what it is made from, if anything, and a constant added to that."""
    local = temporaries(body)
    known: dict[Expr, tuple[Expr | None, int]] = {}

    def split(expr: Expr) -> tuple[Expr | None, int]:
        match expr:
            case Const(int(value)):
                return None, value
            case Call(op, (inner, Const(int(value)))) if op.name in ("add", "subtract"):
                base, offset = split(inner)
                return base, offset + (value if op.name == "add" else -value)
        return known.get(expr, (expr, 0))

    for each in walk.statements(body):
        if (
            isinstance(each, Assign | Index)
            and each.target in local
            and each.value.dtype is each.target.dtype
        ):
            known[each.target] = split(each.value)
    return split


def _neighbours(kernel: Kernel) -> Iterator[tuple[Store, Expr, str]]:
    """Stores that every item makes to an element that another item is sure to load."""
    stores = [
        each
        for each in kernel.body
        if isinstance(each, Store) and each.array.storage is Storage.PARAMETER
    ]
    written = {store.array for store in stores if not store.array.is_atomic}
    loads = [each for each in kernel.body if isinstance(each, Load) and each.array in written]
    split = _offsets(kernel.body if loads else ())
    spans: dict[object, Var] = dict(zip(kernel.indexes, kernel.spans, strict=True))
    known = {None, *spans, *kernel.parameters}

    def placed(access: Load | Store) -> tuple[object, tuple[tuple[object, int], ...]]:
        """What accesses share if they differ only in their shifts along the range, and those."""
        parts = [split(index) for index in access.index]
        shifts = tuple(part for part in parts if part[0] in spans)
        is_plain = len(dict(shifts)) == len(shifts) and all(base in known for base, _ in parts)
        line = access.array, *(part[0] if part[0] in spans else part for part in parts)
        return is_plain and line, shifts

    loaded: defaultdict[object, dict[tuple[tuple[object, int], ...], None]] = defaultdict(dict)
    for line, shifts in map(placed, loads):
        loaded[line][shifts] = None
    for store in stores if loads else ():
        line, shifts = placed(store)
        if line and (other := next((each for each in loaded[line] if each != shifts), None)):
            too_few = (
                build.compare("less_equal", spans[index], build.const(min(abs(m - n), _FARTHEST)))
                for (index, m), (_, n) in zip(shifts, other, strict=True)
                if m != n
            )
            text = (
                f"one item writes an element of '{store.array.name}' that another reads, and "
                "items run in any order. Write into a second View, or use the Serial space."
            )
            yield store, functools.reduce(build.either, too_few), text


def _updates(kernel: Kernel) -> Iterator[Store]:
    """The stores whose value comes from a load of the same element."""
    every, local = list(walk.statements(kernel.body)), temporaries(kernel.body)
    numbers: dict[object, int] = {}

    def number(expr: Expr) -> int:
        """The same for expressions that differ only in the temporaries that they go through."""
        key = (expr.op, expr.dtype, *map(number, expr.args)) if isinstance(expr, Call) else expr
        return numbers.setdefault(key, len(numbers))

    def place(access: Load | Store) -> object:
        return access.array, *map(number, access.index)

    for each in every:
        if isinstance(each, Assign | Index) and each.target in local:
            numbers[each.target] = number(each.value)
    stores = {each: place(each) for each in every if isinstance(each, Store)}
    bits = {where: 1 << k for k, where in enumerate(dict.fromkeys(stores.values()))}
    sources: defaultdict[Var, int] = defaultdict(int)
    for each in every:
        if isinstance(each, Load) and (bit := bits.get(place(each))):
            sources[each.target] |= bit
    if sources:
        _spread(sources, [each for each in every if isinstance(each, Assign)])
        for store, where in stores.items():
            if any(sources[var] & bits[where] for var in walk.variables(store.value)):
                yield store


def _spread(bits: defaultdict[Var, int], assignments: list[Assign]) -> None:
    """Give each variable the bits of all those that it is computed from."""
    reads = list(map(walk.reads, assignments))
    readers: defaultdict[Var, list[int]] = defaultdict(list)
    for k, variables in enumerate(reads):
        for var in variables:
            readers[var].append(k)
    # In sweeps through the program, so that what a loop hands back travels together.
    pending, waiting = [(0, k) for k in range(len(reads))], set(range(len(reads)))
    while pending:
        sweep, k = heapq.heappop(pending)
        waiting.remove(k)
        old = bits[target := assignments[k].target]
        bits[target] = functools.reduce(operator.or_, map(bits.__getitem__, reads[k]), old)
        for reader in readers[target] if bits[target] != old else ():
            if reader not in waiting:
                waiting.add(reader)
                heapq.heappush(pending, (sweep + (reader <= k), reader))
