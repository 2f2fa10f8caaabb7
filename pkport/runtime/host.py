"""The OpenMP and Serial spaces."""

from __future__ import annotations

from typing import Any, NoReturn

from pkport import _core, strided
from pkport.codegen.host import generate
from pkport.codegen.source import Source
from pkport.codegen.statements import Report
from pkport.errors import DeviceError
from pkport.runtime import compiler
from pkport.runtime.cpu import this_cpu
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.lower import Plan, lower
from pkport.translator.workunit import Translation


class HostExecutable(Executable):
    """The core calls `load_checked`, `report` and `refuse`."""

    def __init__(self, translation: Translation, space: ExecutionSpace) -> None:
        super().__init__(translation, space)
        self.plan = self._lower(guarded=True)
        self._reports: list[Report] = []
        self._first_checked_report = 0

    def _lower(self, *, guarded: bool) -> Plan:
        in_order = self.space is ExecutionSpace.Serial
        return lower(self.translation.kernel, this_cpu().target, in_order=in_order, guarded=guarded)

    def source(self) -> Source:
        return generate(self.plan, this_cpu().target)

    def binary(self, architecture: str | None) -> bytes:
        if architecture is not None:
            raise ValueError(f"arch is for the Cuda space; {self.space.name} compiles for this CPU")
        return compiler.binary(self.source().text)

    def variant(self, keywords: int, extras: int, **code: Any) -> _core.Variant:
        source = self.source()
        self._reports, self._first_checked_report = source.reports, len(source.reports)
        return super().variant(keywords, extras, entries=compiler.load(source.text))

    def load_checked(self) -> _core.Entries:
        first = self._first_checked_report
        checked = generate(self._lower(guarded=False), this_cpu().target, first_report=first)
        self._reports[first:] = checked.reports
        return compiler.load(checked.text)

    def report(self, number: int, words: bytes) -> None:
        self._reports[number].deliver(words)

    def refuse(self, arrays: list[strided.Data]) -> NoReturn:
        pairs = zip(self.arrays, map(strided.gpu_of, arrays), strict=True)
        name, gpu = next((array.name, gpu) for array, gpu in pairs if gpu is not None)
        raise DeviceError.on_host(name, gpu, self.space.name)
