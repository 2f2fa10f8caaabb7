"""What each access does to its element, and which pairs of accesses matter if they meet."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pkport.analysis.accesses import Access, Summary
from pkport.analysis.affine import FIRST_LEAF, MUTABLE, VARYING, Atom, leaf_bit
from pkport.analysis.dependence import ExecutionPair
from pkport.analysis.effects import region_of, team_barriers
from pkport.analysis.updates import FAMILIES, IDEMPOTENT
from pkport.ir.nodes import Array, Atomic, For, Level, Load, Storage, Team

# What runs concurrently: the items (None), a team's threads, or the iterations of a nested launch.
Parallelism = Team | For | None


class EffectKind(enum.Enum):
    READ = enum.auto()
    COPY = enum.auto()  # a read of a flag's array whose value is stored elsewhere, not just tested
    STORE = enum.auto()
    FLAG = enum.auto()  # a store to an array in which all stores write the same value
    MARK = enum.auto()  # `if level[v] < 0: level[v] = level[u] + 1`: a flag if the values agree
    UPDATE = enum.auto()  # commutative, and written as a load and a store
    ATOMIC = enum.auto()  # written as an atomic
    SYNCHRONISED = enum.auto()  # any access that the user's own atomics may put in order


class Effect(NamedTuple):
    kind: EffectKind
    family: str = ""  # of an update or an atomic

    def races_with(self, other: Effect) -> bool:
        """Whether the result can depend on which comes first, beyond which store is the last."""
        kinds = {self.kind, other.kind}
        if EffectKind.SYNCHRONISED in kinds:
            return False
        if EffectKind.UPDATE in kinds:
            return self.family != other.family
        if EffectKind.ATOMIC in kinds:
            # Reading past an atomic minimum or exchange is how lock-free algorithms are written.
            return len(kinds) > 1 and self.family + other.family not in {"", *IDEMPOTENT}
        if kinds == {EffectKind.COPY, EffectKind.FLAG}:
            return True
        return kinds in ({EffectKind.READ, EffectKind.STORE}, {EffectKind.READ, EffectKind.MARK})


_READ, _COPY, _FLAG = map(Effect, (EffectKind.READ, EffectKind.COPY, EffectKind.FLAG))


def regions(summary: Summary) -> Iterator[list[Access]]:
    """Groups of accesses that may touch the same memory, and of which one writes."""
    groups: dict[object, list[Access]] = {}
    for access in summary.accesses:
        if not access.array.is_atomic:
            groups.setdefault(region_of(summary.kernel, access.array), []).append(access)
    return (group for group in groups.values() if any(access.writes for access in group))


def effects(
    summary: Summary, region: Sequence[Access], private: int = VARYING
) -> dict[Access, Effect]:
    """Classifies each access. `private` has the dependence bits that differ between executions."""
    values: dict[object, set[object]] = {}
    stored = 0
    for access in region:
        if access.writes:
            is_uniform = access.value and not access.value.form.depends & private
            value = access.value.form if access.value and is_uniform else None
            values.setdefault(access.array, set()).add(value)
    flags = {array for array, forms in values.items() if len(forms) == 1 and None not in forms}
    if len(values) == 1 and (array := _initialised_by_all(region, private)):
        return {a: _FLAG if a.writes and a.array is array else _READ for a in region}
    for access in summary.accesses if flags == values.keys() else ():
        if access.value and access.array.dtype.kind != "b":
            stored |= access.value.form.depends
    return {a: _COPY if _is_copied(a, stored) else _effect(a, a.array in flags) for a in region}


def _initialised_by_all(region: Sequence[Access], private: int) -> Array | None:
    """An array into which each execution stores the same values, before it reads any."""
    writes = list(itertools.takewhile(lambda access: access.writes, region))
    if not writes or any(access.writes for access in region[len(writes) :]):
        return None

    is_uniform = all(store.value and not store.value.form.depends & private for store in writes)
    is_each_once = len({store.index for store in writes}) == len(writes)
    if is_uniform and is_each_once and not any(store.depends & private for store in writes):
        return writes[0].array
    return None


def _is_copied(access: Access, stored: int) -> bool:
    is_plain_read = not (access.writes or access.is_synchronised)
    return bool(is_plain_read and access.old.depends & MUTABLE and stored & leaf_bit(access.old))


def _effect(access: Access, is_flag: bool) -> Effect:
    statement = access.statement
    if access.is_synchronised:
        return Effect(EffectKind.SYNCHRONISED)
    if isinstance(statement, Atomic):
        kind = EffectKind.UPDATE if statement.is_implied else EffectKind.ATOMIC
        return Effect(kind, FAMILIES.get(statement.op.name, ""))
    if isinstance(statement, Load):
        return _READ
    return _FLAG if is_flag else Effect(EffectKind.MARK if _is_mark(access) else EffectKind.STORE)


def _is_mark(store: Access) -> bool:
    assert store.value
    is_tested = any(test.form.depends & leaf_bit(store.old) for test, _, _ in store.conditions)
    value = store.value.before_narrowing()
    if not (is_tested and store.array.dtype.is_integer and value.op == "add"):
        return False
    moving = [arg.before_widening() for arg in value.args if arg.form.depends & VARYING]
    sources = [arg.statement.array for arg in moving if isinstance(arg.statement, Load)]
    return len(moving) == 1 and sources == [store.array]


def is_implied(access: Access) -> bool:
    return isinstance(access.statement, Atomic) and access.statement.is_implied


def scope_of(summary: Summary, parallelism: Parallelism, access: Access) -> ExecutionPair:
    """What two parallel executions share and what they differ in, in the loops around `access`."""
    if parallelism is None:
        return ExecutionPair(summary.items)
    assert summary.kernel.team
    rank = summary.algebra.of(summary.kernel.team.rank)
    if isinstance(parallelism, For):
        (counter,) = (loop.counter for loop in access.loops if loop.statement is parallelism)
        from_there_on = -leaf_bit(counter)
        return ExecutionPair(
            (counter,), from_there_on | leaf_bit(rank) * (parallelism.level is Level.THREAD)
        )
    in_step = sum(
        leaf_bit(loop.counter) for loop in access.loops if team_barriers(loop.statement.body)
    )
    return ExecutionPair((rank,), -leaf_bit(rank) & ~in_step & -FIRST_LEAF)


def concurrent_groups(
    summary: Summary, region: Sequence[Access]
) -> Iterator[tuple[Parallelism, list[Access]]]:
    """For each kind of parallelism, the accesses that no barrier puts in order."""
    team = summary.kernel.team
    if region[0].array.storage is Storage.PARAMETER:
        yield None, list(region)
    groups: dict[tuple[Parallelism, object], list[Access]] = {}
    for access in region if team else ():
        for loop in access.loops:
            if loop.level and isinstance(loop.statement, For):
                groups.setdefault((loop.statement, None), []).append(access)
        if team and not team.is_solo and not any(s.level is Level.THREAD for s in access.loops):
            around = [loop.statement for loop in access.loops if team_barriers(loop.statement.body)]
            groups.setdefault((team, (access.barriers, *around)), []).append(access)
    for (parallelism, _), group in groups.items():
        yield parallelism, group


def pairs_with_a_write(accesses: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """Every pair that includes a write, with that write first. A write also pairs with itself."""
    writes = [access for access in accesses if access.writes]
    reads = [access for access in accesses if not access.writes]
    pairs = itertools.chain(
        itertools.combinations_with_replacement(writes, 2), itertools.product(writes, reads)
    )
    return (pair for pair in pairs if not _are_in_other_scratch_views(*pair))


def _are_in_other_scratch_views(a: Access, b: Access) -> bool:
    """Whether the two go through different scratch Views, which lie apart in one array."""
    if a.array.storage is not Storage.SCRATCH:
        return False

    def offset(access: Access) -> set[Atom]:
        atoms = (atom for atom, _ in access.index[0].terms)
        return {atom for atom in atoms if atom.op == "quotient" and not atom.depends & VARYING}

    return offset(a) != offset(b)
