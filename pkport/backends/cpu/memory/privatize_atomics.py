"""Turns atomics into plain updates for a thread that has the array, or a copy of it, to itself.

The core decides that for each launch, and tells each thread through a flag. An innermost loop is
versioned on the flag, because the C++ compiler would not take the test out and vectorise by itself.

    for k: atomic add(a[j, k], x)      ->      if owns_a: for k: a[j, k] += x
                                               else:      for k: atomic add(a[j, k], x)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from pkport.analysis.effects import arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.dtypes import bool_
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.transforms.private_bins import Ownable, implied_atomics, private_bins
from pkport.transforms.rename_variables import clone

_MOST_OWNABLE = 32  # arrays; the core has a bit for each


def privatize_atomics(scheduler: Scheduler) -> tuple[ir.Body, tuple[Ownable, ...]]:
    """Chooses the schedule's `bins`, and gives each atomic of an ownable array its flag."""
    kernel, is_scan = scheduler.kernel, scheduler.kernel.pattern is ir.Pattern.SCAN
    binned = {bins.array: bins for bins in private_bins(kernel) if bins.array.dtype is not bool_}
    obstacle = "" if binned else "no array is touched only by one atomic whose result is unused"
    if scheduler.in_order or is_scan:
        obstacle = "its items follow each other in order"
    binned = binned if scheduler.choose_when("bins", obstacle) else {}
    updated = arrays(tuple(walk.of_kind(kernel.body, ir.Atomic)), ir.Storage.PARAMETER)
    in_place = [array for array in updated if not (is_scan or array.is_packed)]
    implied = implied_atomics(kernel)
    ownable = tuple(
        Ownable(array, ir.Var(f"owns_{array.name}", bool_), array in implied, binned.get(array))
        for array in [*dict.fromkeys([*binned, *in_place])][:_MOST_OWNABLE]
    )
    entries = {entry.array: entry for entry in ownable}

    def flag(atomic: ir.Atomic) -> list[ir.Statement]:
        if not (entry := entries.get(atomic.array)):
            return [atomic]
        if entry.bins or entry.is_implied:
            return [dataclasses.replace(atomic, is_own=entry.is_own)]
        # Both arms stay atomics until the items' statements can no longer be interleaved.
        own = dataclasses.replace(atomic, is_own=build.TRUE)
        return [ir.If(entry.is_own, (own,), (atomic,), position=atomic.position)]

    return walk.rewrite_kind(kernel.body, ir.Atomic, flag) if entries else kernel.body, ownable


def version_atomic_loops(body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    if not any(atomic.is_own for atomic in walk.of_kind(body, ir.Atomic)):
        return body
    body = walk.rewrite_kind(
        body, ir.Atomic, lambda old: as_plain_update(old) if old.is_own is build.TRUE else [old]
    )
    local = temporaries(body, keep)

    def version(loop: ir.For) -> Iterable[ir.Statement]:
        nested = ir.For | ir.Loop | ir.Block | ir.Lanes | ir.Barrier | ir.Combine
        if loop.level or walk.contains(loop.body, nested):
            return [loop]
        atomics = walk.of_kind(loop.body, ir.Atomic)
        flags = [
            flag for atomic in atomics if (flag := atomic.is_own) and not atomic.operands[0].wide
        ]
        if not 0 < len(flags) == len(atomics):
            return [loop]
        plain = clone(walk.rewrite_kind((loop,), ir.Atomic, as_plain_update), local)
        owns_all = build.join_tests(build.both, [*dict.fromkeys(flags)])
        return [ir.If(owns_all, plain, (loop,), position=loop.position)]

    return walk.rewrite_kind(body, ir.For, version)


def as_plain_update(update: ir.Atomic) -> ir.Body:
    old, place = ir.Var("held", update.array.dtype), (update.array, update.index)
    new, position = build.atomic_result(update, old, update.operands), update.position
    store: ir.Statement = ir.Store(*place, new, position=position)
    if update.target and old.dtype.is_integer:  # a mere look must not undo a store from Python
        store = ir.If(build.compare("not_equal", new, old), (store,), position=position)
    result = [ir.Assign(update.target, old, position=position)] if update.target else []
    return ir.Load(old, *place, position=position), store, *result
