"""Refuses updates that provably race, such as `out[0] += x[i]` and `u[i] = u[i - 1]`."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from pkport.errors import DataRaceError
from pkport.ir import build, walk
from pkport.ir.analysis import arrays, divergence, synchronises, temporaries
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
    beside = {store: each for each in lists for store in stores.intersection(each)}
    found: dict[Statement, Statement] = {}
    for store in stores:
        loads = {each.target: each for each in beside[store] if isinstance(each, Load)}
        match store.value:
            case Call(op, (Var() as old, term)) if op.name in _ATOMIC_UPDATES and old in loads:
                same = loads[old].array is store.array and _same_places(body, loads[old], store)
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


def _same_places(body: Body, a: Load, b: Store) -> bool:
    split = _offsets(body)
    return [*map(split, a.index)] == [*map(split, b.index)]


def _neighbours(kernel: Kernel) -> Iterator[tuple[Store, Expr, str]]:
    """Stores that every item makes to an element that another item is sure to load."""
    stores = [
        each
        for each in kernel.body
        if isinstance(each, Store) and each.array.storage is Storage.PARAMETER
    ]
    written = {store.array for store in stores if not store.array.is_atomic}
    loads = [each for each in kernel.body if isinstance(each, Load) and each.array in written]
    split = _offsets(kernel.body) if loads else None
    spans: dict[object, Var] = dict(zip(kernel.indexes, kernel.spans, strict=True))
    for store in stores:
        for load in loads:
            if not split or load.array is not store.array:
                continue
            pairs = [(*split(a), *split(b)) for a, b in zip(store.index, load.index, strict=True)]
            bases = [a for a, _, _, _ in pairs if a in spans]
            shifted = [(a, abs(m - n)) for a, m, _, n in pairs if m != n]
            is_aligned = all(a == b for a, _, b, _ in pairs) and len(set(bases)) == len(bases)
            is_known = all(
                a is None or a in spans or a in kernel.parameters for a, _, _, _ in pairs
            )
            if is_aligned and is_known and shifted and all(a in spans for a, _ in shifted):
                too_few = (
                    build.compare("less_equal", spans[a], build.const(gap)) for a, gap in shifted
                )
                text = (
                    f"one item writes an element of '{store.array.name}' that another reads, and "
                    "items run in any order. Write into a second View, or use the Serial space."
                )
                yield store, functools.reduce(build.either, too_few), text
                break


def _updates(kernel: Kernel) -> Iterator[Store]:
    """The stores whose value comes from a load of the same element."""
    local = temporaries(kernel.body)
    setters: defaultdict[Var, list[Statement]] = defaultdict(list)
    loaded = set()
    numbers: dict[object, int] = {}

    def number(expr: Expr) -> int:
        """The same for expressions that differ only in the temporaries that they go through."""
        key = (expr.op, expr.dtype, *map(number, expr.args)) if isinstance(expr, Call) else expr
        return numbers.setdefault(key, len(numbers))

    for statement in walk.statements(kernel.body):
        if target := walk.target(statement):
            setters[target].append(statement)
        if isinstance(statement, Assign | Index) and statement.target in local:
            numbers[statement.target] = number(statement.value)
        if isinstance(statement, Load):
            loaded.add(statement.array)

    def reads_itself(store: Store) -> bool:
        pending, seen = list(walk.variables(store.value)), set()
        while pending:
            for setter in setters[pending.pop()]:
                if isinstance(setter, Load) and setter.array is store.array:
                    if [*map(number, setter.index)] == [*map(number, store.index)]:
                        return True
                elif isinstance(setter, Assign) and setter not in seen:
                    seen.add(setter)
                    pending += walk.reads(setter)
        return False

    for statement in walk.statements(kernel.body):
        if isinstance(statement, Store) and statement.array in loaded and reads_itself(statement):
            yield statement
