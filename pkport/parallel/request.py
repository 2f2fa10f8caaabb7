"""One call of a dispatch function, as the core hands it over."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pkport import _core
from pkport.analysis.effects import written_arrays
from pkport.backends.interface import HOST, Device, device_with_code
from pkport.dtypes import int64
from pkport.ir.nodes import Array, Kernel, Pattern, RaceChecks, Team, Var
from pkport.ir.schedule import Schedule
from pkport.parallel.translation_cache import translate
from pkport.runtime.executable import Executable
from pkport.runtime.pickled_translation import pickle_if_long
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.translator.binding.launch_site import LaunchSite
from pkport.translator.binding.reads import ReadRecorder
from pkport.translator.values import PythonObject
from pkport.translator.workunit import Translation

DISPATCH: dict[Pattern, Callable[..., Any]] = {
    Pattern.FOR: _core.parallel_for,
    Pattern.REDUCE: _core.parallel_reduce,
    Pattern.SCAN: _core.parallel_scan,
}

# A distributed launch passes a function that rewrites the translation under this keyword. Other
# keywords that are not the workunit's start with the same text.
REWRITE = "_pkport_rewrite"


class IRWorkunit:
    """Work that is written directly in the IR, and launched as a workunit is.

    `build` gets a kernel with no body, and then a parameter for each keyword, in their order. For
    each position in `counters`, the keyword is the object that has the attribute of that name.
    """

    def __init__(
        self, name: str, build: Callable[..., Kernel], counters: Mapping[int, str] | None = None
    ) -> None:
        self.__name__, self._build, self._counters = name, build, counters or {}

    def translate(self, request: Request) -> Translation:
        reads, rank = ReadRecorder(), len(request.begin)
        for position, (name, value) in enumerate(request.keywords.items()):
            if isinstance(owner := reads.keyword(name, value), PythonObject) and self._counters:
                reads.counter(owner, self._counters[position])
        indexes, spans = (tuple(Var(f"{x}{axis}", int64) for axis in range(rank)) for x in "in")
        parameters = tuple(reads.parameters)
        empty = Kernel(self.__name__, request.pattern, indexes, spans, parameters, ())
        team = Team.new(is_solo=request.team == 1) if request.team else None
        kernel = self._build(replace(empty, team=team, race_checks=RaceChecks.NONE), *parameters)
        written = written_arrays(kernel.body + kernel.finish)
        pairs = zip(kernel.arguments, parameters, strict=True)
        overlap = reads.finish({new for own, new in pairs if own in written and type(new) is Array})
        kernel = replace(kernel, overlap=overlap)
        return pickle_if_long(Translation(kernel, reads.recorded, returns=False))


class Request(NamedTuple):
    pattern: Pattern
    label: str | None
    space: ExecutionSpace
    begin: tuple[int, ...]
    end: tuple[int, ...]
    work: Any
    initial: Any
    keywords: dict[str, Any]
    extras: tuple[Any, ...]
    policy: Any
    team: int  # 0 for no team, 1 for teams of one thread on a CPU, and 2 for any other
    schedule: str | None  # as JSON, if the launch names one
    device_code: int  # of the policy's GPU, or else of the current one

    @classmethod
    def from_core(cls, fields: tuple[Any, ...]) -> Request:
        pattern, label, space, *others = fields
        return cls(Pattern(pattern), label, AVAILABLE[space], *others)

    @property
    def device(self) -> Device:
        return HOST if self.space.is_host else device_with_code(self.device_code)

    @property
    def extents(self) -> list[int]:
        return [end - begin for begin, end in zip(self.begin, self.end, strict=True)]

    @property
    def size_class(self) -> int:
        return _core.size_class(math.prod(self.extents))

    def site(self) -> LaunchSite:
        in_order = self.space is ExecutionSpace.Serial
        team_size = (None, 1, 0)[self.team]
        return LaunchSite(
            self.work,
            self.pattern,
            len(self.begin),
            {name: value for name, value in self.keywords.items() if not name.startswith(REWRITE)},
            self.extras,
            self.initial,
            in_order,
            team_size,
            REWRITE in self.keywords,
        )

    def translation(self) -> Translation:
        if isinstance(self.work, IRWorkunit):
            return self.work.translate(self)
        translation = translate(self.site())
        return (
            self.keywords[REWRITE](translation, self) if REWRITE in self.keywords else translation
        )

    def executable(self) -> Executable:
        requested = None if self.schedule is None else Schedule.from_json(self.schedule)
        return Executable(self.translation(), self.space, requested)
