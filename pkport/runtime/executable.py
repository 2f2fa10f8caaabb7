"""A translated kernel on one space: what the core's variant calls back into."""

from __future__ import annotations

import abc
from typing import Any

from pkport import _core, dtypes
from pkport.codegen.source import Source
from pkport.ir.nodes import Array
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.transforms.lower import Plan
from pkport.translator.workunit import Translation


class Executable(abc.ABC):
    plan: Plan

    def __init__(self, translation: Translation, space: ExecutionSpace) -> None:
        self.translation = translation
        self.space = space
        self.arrays = [each for each in translation.kernel.parameters if isinstance(each, Array)]

    @abc.abstractmethod
    def source(self) -> Source: ...

    @abc.abstractmethod
    def binary(self, architecture: str | None) -> bytes: ...

    def variant(self, keywords: int, extras: int, **code: Any) -> _core.Variant:
        plan, total, team = self.plan, self.plan.kernel.accumulator, self.plan.kernel.team
        identity, parts = b"", []
        for value, result in zip(total.identity, total.results, strict=True) if total else ():
            dtype = value.dtype
            parts.append((len(identity) // 8, dtypes.ALL.index(dtype), dtypes.ALL.index(result)))
            identity += dtype(value.value).tobytes().ljust(8, b"\0")
        return _core.Variant(
            pattern=plan.kernel.pattern,
            space=AVAILABLE.index(self.space),
            keywords=keywords,
            overlap=plan.kernel.overlap,
            reads=self.translation.reads,
            guard=plan.guard,
            ordered=plan.in_order,
            order=plan.schedule.order,
            tile=plan.schedule.tile,
            width=plan.schedule.width,
            item_cost=plan.item_nanoseconds,
            extras=extras,
            team=0 if team is None else 1 if team.is_solo else 2,
            identity=identity,
            parts=parts,
            is_exact=total is None or total.is_exact,
            keeps_order=bool(total and total.keeps_order),
            returns=self.translation.returns,
            shape_result=self.translation.shape_result,
            owner=self,
            **code,
        )
