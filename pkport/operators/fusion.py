"""Decides which statements get a kernel and an array, and which are computed where read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pkport.analysis.cost import cost
from pkport.dtypes import int64
from pkport.ir.nodes import Var
from pkport.operators.emitter import Emitter, Site
from pkport.operators.sizes import Size, value_of
from pkport.operators.statements import MOST_READS
from pkport.operators.terms import Definition, Program, Tensor

_MOST_REPEATED = 64  # additions for each element: about what storing and loading it costs
_FREE = 1  # a load and no more, as in a transpose, is never worth an array
_MOST_TERMS = 3000  # in one kernel; more take seconds to compile
_DEEPEST = 120


@dataclass(frozen=True, eq=False)
class Stage:
    """One kernel's work: `result`, which may be a `reduction` or may read one element of it."""

    result: Definition
    reduction: Definition | None
    order: tuple[int, ...]  # for each axis of the reduction, the result's axis that it follows
    fused: Mapping[Tensor, Definition]

    @classmethod
    def of(cls, definition: Definition) -> Stage:
        order = tuple(range(len(definition.axes)))
        return cls(definition, definition if definition.fold else None, order, {})


class Survey:
    """A trial run of the emitter over a stage."""

    def __init__(self, stage: Stage) -> None:
        self.emitter = emitter = Emitter(stage.fused)
        self.kept = tuple(Var(name, int64) for name in stage.result.axes)
        self.reduced: dict[str, Var] = {}
        self.terms: list[Site] = []  # the loads inside the reduction's loops
        if reduction := stage.reduction:
            self.reduced = {name: Var(name, int64) for name in reduction.reduced}
            place = tuple(self.kept[axis] for axis in stage.order)
            indexes = dict(zip(reduction.axes, place, strict=True)) | self.reduced
            with emitter.block():
                emitter.value(reduction.value, indexes)
            self.terms = emitter.sites.copy()
            emitter.provide(reduction.tensor, place, Var("total", reduction.tensor.dtype))
        emitter.element(stage.result, self.kept)


def count(extents: Iterable[Size], typical: Mapping[str, int]) -> int:
    """The points of a box at the sizes to tune for, and at least one."""
    return math.prod(max(value_of(each, typical), 1) for each in extents)


def stages_of(program: Program) -> list[Stage]:
    """In the order in which they run. Readers are settled before what they read."""
    stages: dict[Stage, Survey] = {}
    for definition in reversed(program.definitions):
        tensor = definition.tensor
        readers = {
            stage: (survey, sites)
            for stage, survey in stages.items()
            if (sites := [each for each in survey.emitter.sites if each.tensor is tensor])
        }
        own = Stage.of(definition)
        changed = None
        if tensor not in program.outputs:
            merge = _absorbed if definition.fold else _recomputed
            changed = merge(own, readers, program.typical)
        if changed is None:
            stages[own] = Survey(own)
        else:
            stages = dict(
                (changed[stage], Survey(changed[stage])) if stage in changed else (stage, survey)
                for stage, survey in stages.items()
            )
    return list(reversed(stages))


Readers = Mapping[Stage, tuple[Survey, list[Site]]]


def _absorbed(
    own: Stage, readers: Readers, typical: Mapping[str, int]
) -> dict[Stage, Stage] | None:
    """A reduction joins its only reader, if that takes each of its elements just once."""
    if len(readers) != 1:
        return None if readers else {}
    ((stage, (survey, (site, *others))),) = readers.items()
    is_each_once = len(site.place) == len(survey.kept) and set(site.place) == set(survey.kept)
    if stage.reduction or others or site.is_guarded or not is_each_once:
        return None
    order = tuple(survey.kept.index(each) for each in site.place)
    if tuple(stage.result.tensor.shape[axis] for axis in order) != own.result.tensor.shape:
        return None
    return {stage: Stage(stage.result, own.result, order, stage.fused)}


def _recomputed(
    own: Stage, readers: Readers, typical: Mapping[str, int]
) -> dict[Stage, Stage] | None:
    definition, alone = own.result, Survey(own).emitter
    evaluations = 0
    for stage, (survey, sites) in readers.items():
        if (
            survey.emitter.visits + len(sites) * alone.visits > _MOST_TERMS
            or len(survey.emitter.sites) + len(sites) * (len(alone.sites) - 1) > MOST_READS
            or max(each.depth for each in sites) + alone.deepest > _DEEPEST
        ):
            return None
        terms = count(stage.reduction.reduced.values(), typical) if stage.reduction else 1
        passes = sum(terms if each in survey.terms else 1 for each in sites)
        evaluations += passes * count(stage.result.tensor.shape, typical)
    work, elements = cost(tuple(alone.body)), count(definition.tensor.shape, typical)
    if work > _FREE and (evaluations - elements) * round(work) > _MOST_REPEATED * elements:
        return None
    more = {definition.tensor: definition}
    return {x: Stage(x.result, x.reduction, x.order, {**x.fused, **more}) for x in readers}
