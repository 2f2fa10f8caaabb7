"""Applies the race analysis to a kernel: the updates that items may share become atomic.

y[i] += x[i]; counts[x[i]] += 1      ->      y[i] += x[i]; atomic add(counts[x[i]], 1)
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pkport.analysis.races import RaceAnalysis, Remedies, Remedy
from pkport.analysis.rows import ItemRow
from pkport.analysis.symbolic import resummarise, summarise
from pkport.analysis.updates import find_updates
from pkport.ir import walk
from pkport.ir.nodes import Array, Kernel, RaceChecks, Storage
from pkport.transforms.races.atomic_updates import make_updates_atomic
from pkport.transforms.races.effective_accesses import effective_accesses


@dataclass(frozen=True)
class Caution:
    """Selects a version of a kernel's code, by what it does about races beyond the usual."""

    remedies: Remedies = frozenset()  # beyond the usual ones
    tests_rows: bool = True  # whether it relies on a test that the items' rows do not overlap


USUAL = Caution()


@dataclass(frozen=True)
class RacePlan:
    """What one version of a kernel's code does about races."""

    analysis: RaceAnalysis
    caution: Caution

    @property
    def remedies(self) -> Remedies:
        return self.analysis.usual | self.caution.remedies

    @property
    def rows(self) -> Mapping[Array, ItemRow]:
        """The rows that each launch must test for overlap."""
        return self.analysis.rows if self.caution.tests_rows else {}

    def arrays(self, remedy: Remedy) -> list[Array]:
        accessed = self.analysis.summary.by_array()
        return [array for array in accessed if (remedy, array) in self.remedies]

    def remarks(self) -> Iterator[str]:
        for array in self.arrays(Remedy.ATOMIC):
            yield f"# items may share elements of {array.name}, so its updates are atomic"
        for array in self.arrays(Remedy.WATCH):
            yield f"# the first launch is watched for races on {array.name}"
        for array in self.rows:
            yield f"# each launch tests that the items' rows of {array.name} follow each other"


def apply_race_remedies(
    kernel: Kernel, *, on_gpu: bool, caution: Caution
) -> tuple[Kernel, RacePlan | None]:
    """The body must have been simplified."""
    if kernel.race_checks is RaceChecks.NONE or not _reads_what_it_writes(kernel):
        return kernel, None
    updates = find_updates(summary := summarise(kernel))
    effective = effective_accesses(resummarise(summary, make_updates_atomic(summary, updates).body))
    plan = RacePlan(RaceAnalysis(effective, on_gpu=on_gpu), caution)
    shared = plan.arrays(Remedy.ATOMIC)
    return make_updates_atomic(summary, [u for u in updates if u.store.array in shared]), plan


def _reads_what_it_writes(kernel: Kernel) -> bool:
    kinds: dict[Array | None, set[type]] = {}
    for access in walk.accesses(kernel.body):
        if access.array.storage is not Storage.LIST:
            kinds.setdefault(None if kernel.overlap else access.array, set()).add(type(access))
    return any(len(used) > 1 for used in kinds.values())
