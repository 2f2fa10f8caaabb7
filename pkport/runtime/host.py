"""The OpenMP and Serial spaces: from a kernel to a variant that the core can launch."""

from __future__ import annotations

import functools

import numpy as np

from pkport import _core, dtypes
from pkport.codegen.host import Source, generate
from pkport.codegen.statements import Report
from pkport.ir import layout
from pkport.runtime import compiler
from pkport.runtime.cpu import this_cpu
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.transforms.lower import Plan, lower
from pkport.translator.workunit import Translation


class Executable:
    """A kernel on one host space. The core calls `load_checked` and `report`."""

    def __init__(self, translation: Translation, space: ExecutionSpace) -> None:
        self.translation = translation
        self.space = space
        self.plan = self._lower(guarded=True)
        self._reports: list[Report] = []

    def _lower(self, *, guarded: bool) -> Plan:
        in_order = self.space is ExecutionSpace.Serial
        return lower(self.translation.kernel, this_cpu().target, in_order=in_order, guarded=guarded)

    @functools.cached_property
    def source(self) -> Source:
        found = generate(self.plan, this_cpu().target)
        self._reports[: len(found.reports)] = found.reports
        return found

    def variant(self, keywords: int) -> _core.Variant:
        plan, accumulator = self.plan, self.plan.kernel.accumulator
        stored = accumulator.var.dtype if accumulator else dtypes.bool_
        return _core.Variant(
            pattern=plan.kernel.pattern,
            space=AVAILABLE.index(self.space),
            keywords=keywords,
            overlap=plan.kernel.overlap,
            reads=self.translation.reads,
            guard=plan.guard,
            entries=compiler.load(self.source.text),
            ordered=plan.in_order,
            order=plan.schedule.order,
            tile=plan.schedule.tile,
            width=plan.schedule.width,
            item_cost=plan.item_nanoseconds,
            identity=stored(accumulator.identity.value if accumulator else 0).tobytes(),
            stored=dtypes.ALL.index(stored),
            result=dtypes.ALL.index(accumulator.result if accumulator else stored),
            owner=self,
        )

    def load_checked(self) -> _core.Entries:
        first = len(self.source.reports)
        checked = generate(self._lower(guarded=False), this_cpu().target, first_report=first)
        self._reports[first:] = checked.reports
        return compiler.load(checked.text)

    def report(self, number: int, words: bytes) -> None:
        report, offset, values = self._reports[number], 0, []
        for dtype in report.dtypes:
            values.append(np.frombuffer(words, dtype.dtype, 1, offset)[0])
            offset += 8 * layout.words(dtype.itemsize)
        report.message.deliver(values, report.position)
