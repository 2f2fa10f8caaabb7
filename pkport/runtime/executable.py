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

    def variant(self, keywords: int, **code: Any) -> _core.Variant:
        plan, accumulator = self.plan, self.plan.kernel.accumulator
        stored = accumulator.var.dtype if accumulator else dtypes.bool_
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
            identity=stored(accumulator.identity.value if accumulator else 0).tobytes(),
            stored=dtypes.ALL.index(stored),
            result=dtypes.ALL.index(accumulator.result if accumulator else stored),
            owner=self,
            **code,
        )
