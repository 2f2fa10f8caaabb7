"""Decides what must be done about each pair of accesses that two items may make to one element.

The kernel given here has all its commutative updates written as implied atomics. A remedy is either
"usual", and so part of the code that most launches run, or needed only where a hazard holds. A
launch in which a hazard may hold gets a "review": the analysis is repeated with that launch's
numbers. The review refuses the launch if a race is certain, and otherwise names the further
remedies that it needs.
"""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pkport.analysis.accesses import Access, LaunchValues, Summary, launch_constants
from pkport.analysis.affine import DATA, VARYING, AffineForm, is_affine, leaf_bit, unwrapped
from pkport.analysis.conflicts import (
    Effect,
    EffectKind,
    Parallelism,
    concurrent_groups,
    effects,
    is_implied,
    pairs_with_a_write,
    regions,
    scope_of,
)
from pkport.analysis.dependence import DependenceTester, ExecutionPair, Witness
from pkport.analysis.guard import GuardInstruction
from pkport.analysis.hazards import ALWAYS, NEVER, Hazard, HazardWriter, holds_for_size
from pkport.analysis.rows import ItemRow, row_of
from pkport.analysis.symbolic import summarise
from pkport.analysis.updates import IDEMPOTENT
from pkport.errors import DataRaceError
from pkport.ir.nodes import Array, For, Kernel, RaceChecks, Storage, Team

_MOST_PAIRS = 2000  # in one group; beyond them, all its accesses are taken to meet
_FEW_ACCESSES = 4
_MOST_CASES = 64  # of the hazard; beyond them, each new launch is reviewed


class Remedy(enum.Enum):
    ATOMIC = enum.auto()  # the array's updates are atomic
    WATCH = enum.auto()  # a dry run looks for races on it
    NO_LANES = enum.auto()  # nested launches that write it run their iterations in order


Remedies = frozenset[tuple[Remedy, Array]]


@dataclass(frozen=True, eq=False)
class _Pair:
    write: Access
    other: Access
    parallelism: Parallelism
    remedies: Remedies = frozenset()
    is_refusable: bool = False  # it is an error if the two certainly meet
    stands_for_many: bool = False  # it stands for other pairs too, so no review can clear it
    along: int | None = None  # a parallel index, every value of which makes this same update

    def scope(self, summary: Summary) -> ExecutionPair:
        whole = scope_of(summary, self.parallelism, self.write)
        distinct = whole.distinct if self.along is None else (whole.distinct[self.along],)
        return ExecutionPair(distinct, whole.private)


class RaceAnalysis:
    def __init__(self, summary: Summary, *, on_gpu: bool) -> None:
        self.kernel, self._on_gpu = summary.kernel, on_gpu
        is_size_open = on_gpu and self.kernel.team  # a GPU may choose a team's size itself
        self.summary = summarise(self.kernel, knows_team_size=False) if is_size_open else summary
        self.usual: Remedies = frozenset()
        self.rows: dict[Array, ItemRow] = {}  # the usual code relies on these not overlapping
        self.for_overlapping_rows: Remedies = frozenset()
        self._tester = DependenceTester(self.summary)
        self._hazards: dict[_Pair, Hazard] = {}
        pairs = [pair for region in regions(self.summary) for pair in self._pairs(region)]
        self._refusable = _unavoidable(p for p in _unavoidable(pairs) if self._hazard(p))
        self._conditional = self._choose_remedies(pairs)
        self.conditional = _remedies_of(self._conditional) - self.usual  # all that a review can ask

    def _hazard(self, pair: _Pair) -> Hazard:
        if pair not in self._hazards:
            scope = pair.scope(self.summary)
            self._hazards[pair] = self._tester.hazard(pair.write, pair.other, scope)
        return self._hazards[pair]

    def _pairs(self, region: Sequence[Access]) -> Iterator[_Pair]:
        for parallelism, group in concurrent_groups(self.summary, region):
            scope = scope_of(self.summary, parallelism, group[0])
            effect = effects(self.summary, group, scope.private)
            distinct = [*{_signature(access, effect[access]): access for access in group}.values()]
            for access in distinct:
                if effect[access].kind is EffectKind.UPDATE:
                    for along in _invariant_axes(access, scope, parallelism):
                        yield _Pair(access, access, parallelism, is_refusable=True, along=along)
            if len(distinct) > _FEW_ACCESSES and (
                common := _shared_parallel_indexes(distinct, scope)
            ):
                hazard = self._tester.wraps(common)
                yield from self._pairs_for_many(distinct, effect, parallelism, hazard)
                continue
            for part in _by_constant_indexes(distinct):
                if len(part) * sum(access.writes for access in part) > _MOST_PAIRS:
                    yield from self._pairs_for_many(part, effect, parallelism, ALWAYS)
                    continue
                for write, other in pairs_with_a_write(part):
                    remedies = self._remedies(write, other, effect, parallelism)
                    is_refusable = _is_refusable(write, other, effect, scope)
                    if remedies or is_refusable:
                        yield _Pair(write, other, parallelism, remedies, is_refusable)

    def _pairs_for_many(
        self,
        accesses: Sequence[Access],
        effect: dict[Access, Effect],
        parallelism: Parallelism,
        hazard: Hazard,
    ) -> Iterator[_Pair]:
        """One pair for every two kinds of access, where all pairs have the same `hazard`."""
        kinds = {(a.array, effect[a], a.writes, is_implied(a)): a for a in accesses}
        for write, other in pairs_with_a_write([*kinds.values()]):
            remedies = self._remedies(write, other, effect, parallelism)
            pair = _Pair(write, other, parallelism, remedies, stands_for_many=True)
            self._hazards[pair] = hazard
            yield pair

    def _remedies(
        self, write: Access, other: Access, effect: dict[Access, Effect], parallelism: Parallelism
    ) -> Remedies:
        if self.kernel.race_checks is not RaceChecks.ALL:
            return frozenset()
        updated = [a.array for a in (write, other) if is_implied(a) and other.writes]
        racing = [write.array, other.array] * effect[write].races_with(effect[other])
        if self._on_gpu or parallelism is None:
            watched = [] if self._on_gpu else [(Remedy.WATCH, array) for array in racing]
            return frozenset([*((Remedy.ATOMIC, array) for array in updated), *watched])
        # One core runs a team's threads in turn, so only SIMD lanes are side by side.
        is_nested = isinstance(parallelism, For)
        return frozenset((Remedy.NO_LANES, array) for array in updated + racing if is_nested)

    def _choose_remedies(self, pairs: Sequence[_Pair]) -> list[_Pair]:
        """Sets `usual` and `rows`. Returns the pairs whose remedies the usual code lacks."""
        shared: defaultdict[Array, set[tuple[Remedy, Array]]] = defaultdict(set)
        usual: set[tuple[Remedy, Array]] = set()
        conditional = []
        for pair in pairs:
            between_items = shared[pair.write.array] if pair.parallelism is None else usual
            if pair.remedies <= between_items or not self._hazard(pair):
                continue
            if self._is_usual(pair):
                between_items |= pair.remedies
            else:
                conditional.append(pair)
        by_array = self.summary.by_array()
        for array, remedies in shared.items():
            is_testable = len(self.kernel.indexes) == 1 and not (self._on_gpu or array.windows)
            if remedies and is_testable and not self.kernel.overlap:
                if row := row_of(self.summary, by_array[array]):
                    self.rows[array] = row
                    continue
            usual |= remedies
        self.usual = frozenset(usual)
        in_rows = [p for p in pairs if p.parallelism is None and p.write.array in self.rows]
        self.for_overlapping_rows = _remedies_of(in_rows)
        return [p for p in conditional if not p.remedies <= usual and p not in in_rows]

    def _is_usual(self, pair: _Pair) -> bool:
        """Whether reviews would seldom show the remedy to be needless, or cost more than it."""
        indexes, hazard = pair.write.index + pair.other.index, self._hazard(pair)
        if pair.stands_for_many:
            return hazard == ALWAYS
        if pair.write.array is pair.other.array and self._is_placed_by_data(pair):
            return True
        if (
            all(remedy is Remedy.WATCH for remedy, _ in pair.remedies)
            and pair not in self._refusable
        ):
            return holds_for_size(hazard, 0.5) or holds_for_size(hazard, 1)
        is_opaque = not all(map(is_affine, indexes))
        is_one_element = not any(index.depends & VARYING for index in indexes)
        return (is_opaque or is_one_element) and holds_for_size(hazard, 1)

    def _is_placed_by_data(self, pair: _Pair) -> bool:
        """Whether the parallel indexes reach the elements only through data, as in `a[p[i], j]`."""
        parallel = sum(map(leaf_bit, pair.scope(self.summary).distinct))
        indexes = map(unwrapped, pair.write.index + pair.other.index)
        atoms = [atom for index in indexes for atom, _ in index.terms if atom.depends & parallel]
        return bool(atoms) and all(atom.op == "load" for atom in atoms)

    def hazard_test(self) -> list[GuardInstruction]:
        """A guard that holds for the launches that need no review."""
        hazard = NEVER.union(*map(self._hazard, self._refusable + self._conditional))
        writer = HazardWriter(self.kernel)
        writer.fail_where(hazard if len(hazard) <= _MOST_CASES else ALWAYS)
        return writer.instructions()

    def review_key(self) -> list[GuardInstruction]:
        """A guard that notes the arguments on which a review's outcome depends."""
        writer, depends = HazardWriter(self.kernel), 0
        for pair in self._refusable + self._conditional:
            if pair.write.array is not pair.other.array:
                writer.note_placement(pair.write.array, pair.other.array)
            depends |= pair.write.depends | pair.other.depends
        if self.kernel.team:
            writer.note_number(self.kernel.team.size)
        for name in launch_constants(self.kernel):
            if depends & leaf_bit(self.summary.algebra.of(name)):
                writer.note_number(name)
        return writer.instructions()

    def review(self, launch: LaunchValues) -> Remedies:
        """What `launch` needs beyond the usual. Raises DataRaceError if it is sure to race."""
        # Under AUTO, the size is given as 1, and a GPU chooses the real one later.
        is_auto = self._on_gpu and self.kernel.team and launch.numbers[self.kernel.team.size] == 1
        summary = summarise(self.kernel, launch=launch, knows_team_size=not is_auto)
        tester, accesses = DependenceTester(summary), {a.statement: a for a in summary.accesses}

        def in_launch(pairs: Iterable[_Pair]) -> Iterator[_Pair]:
            for pair in pairs:
                write, other = (accesses.get(a.statement) for a in (pair.write, pair.other))
                if write and other:
                    yield dataclasses.replace(pair, write=write, other=other)

        witnesses: dict[_Pair, Witness] = {}
        for pair in in_launch(self._refusable):
            if witness := tester.witness(pair.write, pair.other, pair.scope(summary)):
                witnesses[pair] = witness
                if certain := _unavoidable(witnesses):
                    raise DataRaceError(_describe(self.kernel, certain[0], witnesses[certain[0]]))
        needed = self.usual | _remedies_of(p for p in self._conditional if p.stands_for_many)
        for pair in in_launch(self._conditional):
            scope = pair.scope(summary)
            if not pair.remedies <= needed and tester.may_meet(pair.write, pair.other, scope):
                needed |= pair.remedies
        return needed - self.usual


def _remedies_of(pairs: Iterable[_Pair]) -> Remedies:
    return frozenset(remedy for pair in pairs for remedy in pair.remedies)


def _signature(access: Access, effect: Effect) -> object:
    return access.array, access.index, access.outcomes, effect, access.writes, is_implied(access)


def _shared_parallel_indexes(accesses: Sequence[Access], scope: ExecutionPair) -> list[AffineForm]:
    """The indexes that all the accesses share, if they include every parallel index."""
    if len({access.array for access in accesses}) > 1:
        return []
    columns = zip(*(access.index for access in accesses), strict=True)
    common = {unwrapped(forms[0]): forms[0] for forms in columns if len(set(forms)) == 1}
    return [common[i] for i in scope.distinct] if common.keys() >= {*scope.distinct} else []


def _by_constant_indexes(accesses: Sequence[Access]) -> Iterable[Sequence[Access]]:
    """Partitions the accesses by their constant indexes: `f[0, x]` never meets `f[1, x]`."""
    if len({access.array for access in accesses}) > 1:
        return [accesses]
    columns = enumerate(zip(*(access.index for access in accesses), strict=True))
    axes = [axis for axis, forms in columns if not any(form.terms for form in forms)]
    parts: defaultdict[object, list[Access]] = defaultdict(list)
    for access in accesses:
        parts[tuple(access.index[axis] for axis in axes)].append(access)
    return parts.values()


def _is_refusable(
    write: Access, other: Access, effect: dict[Access, Effect], scope: ExecutionPair
) -> bool:
    """Whether it is an error for the two to meet, if the launch alone decides that they do."""
    kinds = {effect[write].kind, effect[other].kind}
    if EffectKind.ATOMIC in kinds or not all(map(is_affine, write.index + other.index)):
        return False
    if kinds in ({EffectKind.FLAG, EffectKind.READ}, {EffectKind.FLAG, EffectKind.COPY}):
        earlier = [*itertools.takewhile(lambda access: access is not other, effect)]
        if write in earlier and not any(index.depends & scope.private for index in write.index):
            if write.conditions == other.conditions[: len(write.conditions)]:
                return False  # the reader has made the same store
        return not any(_precedes(store, other) for store in earlier)
    if effect[write].family in IDEMPOTENT and not other.writes:
        # A pivot row, as in Floyd and Warshall's algorithm, is "updated" to the values that it has.
        read = 0
        for index in other.index:
            read |= index.depends
        if not all(read & leaf_bit(index) for index in scope.distinct):
            return False
    return effect[write].races_with(effect[other])


def _precedes(store: Access, load: Access) -> bool:
    """Whether an item that makes the load has stored to the same element."""
    is_certain = store.conditions == load.conditions[: len(store.conditions)]
    return store.writes and is_certain and (store.array, store.index) == (load.array, load.index)


def _invariant_axes(
    update: Access, scope: ExecutionPair, parallelism: Parallelism
) -> Iterator[int]:
    """The parallel indexes of which every value makes the update, and to the same element."""
    if isinstance(parallelism, For) or update.array.storage is not Storage.PARAMETER:
        return
    depends = update.depends
    if not depends & DATA:
        yield from (k for k, index in enumerate(scope.distinct) if not depends & leaf_bit(index))


def _unavoidable(pairs: Iterable[_Pair]) -> list[_Pair]:
    """The refusable pairs of which at least one is reached, whatever the data."""
    Choices = tuple[tuple[tuple[int, AffineForm], bool], ...]

    def choices(pair: _Pair) -> Choices:
        return tuple(
            ((side, test.form), holds)
            for side, access in enumerate((pair.other, pair.write))
            for test, holds, _ in access.conditions
            if not is_affine(test.form)
        )

    def covering(paths: list[tuple[Choices, _Pair]]) -> list[_Pair]:
        certain = [pair for path, pair in paths if not path]
        arms: defaultdict[object, list[list[tuple[Choices, _Pair]]]] = defaultdict(lambda: [[], []])
        for path, pair in paths:
            if path:
                arms[path[0][0]][path[0][1]].append((path[1:], pair))
        for other, taken in arms.values():
            if other and taken and (first := covering(taken)) and (second := covering(other)):
                certain += first + second
        return certain

    return covering([(choices(pair), pair) for pair in pairs if pair.is_refusable])


def _describe(kernel: Kernel, pair: _Pair, witness: Witness) -> str:
    write, other, array = pair.write, pair.other, pair.write.array
    noun, remedy = "item", "a second View, parallel_reduce, a scan or the Serial space"
    names = [index.name for index in kernel.indexes]
    if isinstance(pair.parallelism, Team):
        noun, names = "thread", [pair.parallelism.rank.name]
        remedy = "team.team_barrier() between them, pk.single or a second View"
    elif isinstance(pair.parallelism, For):
        noun, remedy = "pass", "a second View, a nested parallel_reduce or scan, or a plain loop"
    if pair.along is not None:
        last = "pk.single" if pair.parallelism else "the Serial space"
        head = (
            f"every value of '{names[pair.along]}' updates the same element of '{array.name}'. "
            f"Use parallel_reduce, an atomic such as pk.atomic_add, or {last}."
        )
    else:
        alias = f"'{array.name}' and '{other.array.name}' are the same memory, so "
        head = (
            f"{alias * (array is not other.array)}one {noun} writes an element of '{array.name}' "
            f"that another reads, and they run in any order. Use {remedy}."
        )
    element = f"{array.name}{list(witness.element)}"
    lines = [head]
    for access, execution, place in zip(
        (write, other), witness.executions, (element, "it"), strict=True
    ):
        who = execution[0] if len(execution) == 1 else execution
        subject = f"{names[pair.along]} = {who}" if pair.along is not None else f"{noun} {who}"
        lines.append(access.describe(subject, place))
    return "\n".join(lines)
