"""Derives the kernel that watches a launch for races: one that touches no memory of the user's.

It reports each access of a watched array to the core, and computes only what decides which elements
are touched. Where that takes values that the kernel writes, it writes the core's shadow copies.

    a[i] = f(a[next[i]])      ->      observe a[next[i]] (a read); observe a[i] (a store)
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pkport.analysis.accesses import Access, Summary
from pkport.analysis.conflicts import Effect, EffectKind, effects, regions
from pkport.analysis.effects import region_of
from pkport.analysis.updates import IDEMPOTENT
from pkport.analysis.variables import reachable
from pkport.dtypes import int64
from pkport.errors import Position
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.transforms.simplify import simplify

_BITS = 15  # in a shadow cell, to tell sites apart. Bit 0 is for accesses that cannot race


class ObservedAccess(NamedTuple):
    """An access, as bindings/cpu/watch.cpp needs it."""

    bit: int
    races_with: int  # the bits of other sites
    itemsize: int
    has_value: bool  # its shadow holds a copy of the element
    is_mark: bool  # its races count only if such sites store different values


class DryRun(NamedTuple):
    kernel: ir.Kernel
    may_alias: bool
    sites: list[ObservedAccess]
    accesses: list[Access]  # for each site

    def describe_race(self, site: int, rival_bits: int, remedy: str) -> tuple[str, Position | None]:
        """A message, and where it points."""
        later = self.accesses[site]
        earlier = next(
            access
            for access, other in zip(self.accesses, self.sites, strict=True)
            if other.bit & rival_bits and (access.array is later.array or self.may_alias)
        )
        text = (
            f"the items of '{self.kernel.name}' depend on each other through '{later.array.name}', "
            f"{remedy}\n"
            f"{earlier.describe('One item', 'an element')}\n{later.describe('and another', 'it')}"
        )
        return text, later.statement.position


def dry_run(summary: Summary, watched: Collection[ir.Array]) -> DryRun:
    writer = _DryRunBuilder(summary, watched)
    body = simplify(walk.rewrite(summary.kernel.body, writer.statements))
    # With `overlap`, no later pass assumes anything about memory.
    kernel = dataclasses.replace(summary.kernel, body=body, finish=(), overlap=True)
    return DryRun(kernel, summary.kernel.overlap, writer.sites, writer.accesses)


class _DryRunBuilder:
    def __init__(self, summary: Summary, watched: Collection[ir.Array]) -> None:
        self.kernel = kernel = summary.kernel
        self.effects: dict[Access, Effect] = {}
        self.bits: dict[Access, int] = {}
        self.rivals: dict[Access, int] = {}
        for region in regions(summary):
            self._assign_bits(
                {a: e for a, e in effects(summary, region).items() if a.array in watched}
            )
        self.by_statement = {access.statement: access for access in summary.accesses}
        self.written = {
            region_of(self.kernel, access.array) for access in summary.accesses if access.writes
        }
        self.shadowed = self._needed_values()
        self.sites: list[ObservedAccess] = []
        self.accesses: list[Access] = []
        self.item: ir.Expr = kernel.indexes[0]
        for index, span in zip(kernel.indexes[1:], kernel.spans[1:], strict=True):
            self.item = build.call("add", build.call("multiply", self.item, span), index)

    def _assign_bits(self, effect: dict[Access, Effect]) -> None:
        """Gives each access a bit of its own or, if there are too many, one for its effect."""
        keys = {access: access if len(effect) <= _BITS else e for access, e in effect.items()}
        numbers = {key: k for k, key in enumerate(dict.fromkeys(keys.values()))}
        bits: defaultdict[Effect, int] = defaultdict(int)
        for access, key in keys.items():
            self.bits[access] = 2 << numbers[key] % _BITS
            bits[effect[access]] |= self.bits[access]
        for access, first in effect.items():
            self.rivals[access] = sum(
                bit for second, bit in bits.items() if first.races_with(second)
            )
        self.effects |= effect

    def _may_be_silent(self, access: Access) -> bool:
        """Whether the access often writes the value that is there already, which is no race."""
        effect = self.effects.get(access)
        return bool(effect and (access.choice or effect.family in IDEMPOTENT))

    def _needed_values(self) -> set[object]:
        """The variables and regions on whose values the control flow or an index depends."""
        sources: defaultdict[object, list[object]] = defaultdict(list)
        roots: list[object] = [
            region_of(self.kernel, access.array)
            for access, effect in self.effects.items()
            if effect.kind is EffectKind.MARK or self._may_be_silent(access)
        ]
        for statement in walk.statements(self.kernel.body):
            if isinstance(statement, ir.Load | ir.Store | ir.Atomic):
                region = region_of(self.kernel, statement.array)
                roots += walk.variables(*statement.index)
                sources[walk.target(statement) or statement].append(region)
                sources[region] += () if isinstance(statement, ir.Load) else walk.reads(statement)
            elif isinstance(statement, ir.Assign):
                sources[statement.target] += walk.reads(statement)
            elif not isinstance(statement, ir.Print):
                roots += walk.reads(statement)
        return reachable(roots, sources.__getitem__)

    def statements(self, statement: ir.Statement) -> ir.Body:
        if not isinstance(statement, ir.Load | ir.Store | ir.Atomic):
            return () if isinstance(statement, ir.Print) else (statement,)
        array, is_load = statement.array, isinstance(statement, ir.Load)
        if array.storage is not ir.Storage.PARAMETER:
            return (statement,) if is_load or array in self.shadowed else _zero_result(statement)
        if is_load and region_of(self.kernel, array) not in self.written:
            return (statement,)
        access = self.by_statement.get(statement)  # None in a branch that is never taken
        return self._instrument(access) if access else _zero_result(statement)

    def _instrument(self, access: Access) -> ir.Body:
        statement, dtype = access.statement, access.array.dtype
        if region_of(self.kernel, access.array) not in self.shadowed:
            unused = _zero_result(statement)
            return (self._observe(access), *unused) if access in self.effects else unused
        shadow = ir.Array("shadow", dtype, 1, 0, ir.Storage.SHADOW)
        first = self._observe(access, is_silent=self._may_be_silent(access))
        if isinstance(statement, ir.Load):
            return first, ir.Load(statement.target, shadow, (first.target,))
        old, new = walk.target(statement) or ir.Var("old", dtype), ir.Var("new", dtype)
        if isinstance(statement, ir.Store):
            value = statement.value
        else:
            value = build.atomic_result(statement, old, statement.operands)
        compute = first, ir.Load(old, shadow, (first.target,)), ir.Assign(new, value)
        store = ir.Store(shadow, (first.target,), new)
        if not self._may_be_silent(access):
            return *compute, store
        return *compute, ir.If(build.compare("not_equal", old, new), (self._observe(access), store))

    def _observe(self, access: Access, *, is_silent: bool = False) -> ir.Observe:
        effect = None if is_silent else self.effects.get(access)
        bit, rivals = (self.bits[access], self.rivals[access]) if effect else (1, 0)
        has_value = region_of(self.kernel, access.array) in self.shadowed
        is_mark = bool(effect and effect.kind is EffectKind.MARK)
        self.sites.append(
            ObservedAccess(bit, rivals, access.array.dtype.itemsize, has_value, is_mark)
        )
        self.accesses.append(access)
        statement, site = access.statement, len(self.sites) - 1
        place = ir.Var("shadow", int64)
        return ir.Observe(
            place, access.array, statement.index, self.item, site, position=statement.position
        )


def _zero_result(access: ir.Statement) -> ir.Body:
    """What stands for an access that the dry run leaves out."""
    target = walk.target(access)
    return (ir.Assign(target, build.const(0, target.dtype)),) if target else ()
