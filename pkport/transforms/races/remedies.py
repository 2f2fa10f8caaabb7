"""Applies the race analysis to a kernel: the updates that items may share become atomic.

y[i] += x[i]; counts[x[i]] += 1     ->      y[i] += x[i]; atomic add(counts[x[i]], 1)
old = a[k]; a[k] = old + x - y      ->      atomic add(a[k], x); atomic subtract(a[k], y)
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from pkport.analysis.accesses import Summary
from pkport.analysis.races import RaceAnalysis, Remedies, Remedy
from pkport.analysis.rows import ItemRow
from pkport.analysis.symbolic import resummarise, summarise
from pkport.analysis.updates import FAMILIES, CommutativeUpdate, OperandAt, find_updates
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.primitives import PRIMITIVES
from pkport.transforms.races.effective_accesses import effective_accesses
from pkport.transforms.simplify import simplify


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
    def rows(self) -> Mapping[ir.Array, ItemRow]:
        """The rows that each launch must test for overlap."""
        return self.analysis.rows if self.caution.tests_rows else {}

    def arrays(self, remedy: Remedy) -> list[ir.Array]:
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
    kernel: ir.Kernel, *, on_gpu: bool, caution: Caution
) -> tuple[ir.Kernel, RacePlan | None]:
    """The body must have been simplified."""
    if kernel.race_checks is ir.RaceChecks.NONE or not _reads_what_it_writes(kernel):
        return kernel, None
    updates = find_updates(summary := summarise(kernel))
    effective = effective_accesses(resummarise(summary, _make_atomic(summary, updates).body))
    plan = RacePlan(RaceAnalysis(effective, on_gpu=on_gpu), caution)
    shared = plan.arrays(Remedy.ATOMIC)
    return _make_atomic(summary, [u for u in updates if u.store.array in shared]), plan


def _reads_what_it_writes(kernel: ir.Kernel) -> bool:
    kinds: dict[ir.Array | None, set[type]] = {}
    for access in walk.accesses(kernel.body):
        if access.array.storage is not ir.Storage.LIST:
            kinds.setdefault(None if kernel.overlap else access.array, set()).add(type(access))
    return any(len(used) > 1 for used in kinds.values())


def _make_atomic(summary: Summary, updates: Collection[CommutativeUpdate]) -> ir.Kernel:
    kernel = summary.kernel
    if not updates:
        return kernel
    saves: defaultdict[ir.Statement, list[ir.Statement]] = defaultdict(list)
    # A repeated check would keep alive the branch that it stands in, and the load that it tests.
    replaced: dict[ir.Statement, ir.Body] = {
        check: (dataclasses.replace(check, message=None),) if isinstance(check, ir.Index) else ()
        for check in summary.rechecks
    }

    def save(operand: OperandAt) -> ir.Expr:
        if isinstance(operand.expr, ir.Const):
            return operand.expr
        var = ir.Var("term", operand.expr.dtype)
        statement, value = operand
        saves[statement].append(ir.Assign(var, value, position=statement.position))
        return var

    for update in updates:
        store, dtype = update.store, update.store.array.dtype
        atomics = []
        for op, operand, is_reversed in update.steps:
            term = save(operand)
            if dtype.is_integer and FAMILIES[op] not in ("min", "max"):
                term = build.cast(term, dtype)  # which wraps as the result would
            atomics.append(
                ir.Atomic(
                    None,
                    store.array,
                    store.index,
                    PRIMITIVES[op],
                    (term,),
                    is_implied=True,
                    is_reversed=is_reversed,
                    position=store.position,
                )
            )
        branch = update.condition and ir.If(
            save(update.condition), (*atomics,), position=store.position
        )
        replaced[store] = (branch,) if branch else (*atomics,)
        if load := update.needless_load:
            identity = build.identity(PRIMITIVES[update.steps[0].op], dtype)
            replaced[load] = (ir.Assign(load.target, identity, position=load.position),)

    def rewrite(body: ir.Body) -> ir.Body:
        result: list[ir.Statement] = []
        for statement in body:
            result += saves.get(statement, ())
            result += replaced.get(statement, [walk.map_bodies(statement, rewrite)])
        return tuple(result)

    return dataclasses.replace(kernel, body=simplify(rewrite(kernel.body), kernel.totals))
