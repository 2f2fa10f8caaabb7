"""A launch's kernel, cut loose from the keywords, globals and members that it was found with."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Hashable, Sequence
from typing import Any

from pkport.analysis.effects import written_arrays
from pkport.ir.nodes import Array, Kernel, Var
from pkport.ir.structure import fingerprint
from pkport.parallel.request import IRWorkunit, Request
from pkport.translator.binding.bare_names import ABSENT
from pkport.translator.binding.reads import Expect, ReadRecorder, ReadSource, RecordedRead
from pkport.translator.values import PythonObject
from pkport.translator.workunit import Translation

_MOST_DETACHED = 512
_detached: dict[Hashable, Detached] = {}


@dataclasses.dataclass(frozen=True)
class Counter:
    """An attribute to which each launch adds one, as a random pool has."""

    owner: Any
    name: str


def followed(request: Request, reads: Sequence[RecordedRead]) -> list[Any]:
    """The workunit, and then what each read finds: the slots of bindings/reads.cpp."""
    slots = [request.work]
    for read in reads:
        slots.append(_follow(request, read, slots[read.parent]))
    return slots


def _follow(request: Request, read: RecordedRead, parent: Any) -> Any:
    if read.expect is Expect.MISSING:
        return ABSENT
    match read.step:
        case ReadSource.KEYWORD:
            return request.keywords[read.key]
        case ReadSource.INITIAL:
            return request.initial
        case ReadSource.EXTRA:
            return request.extras[read.key]
        case ReadSource.GLOBAL:
            return parent.__globals__.get(read.key, parent.__builtins__.get(read.key))
        case ReadSource.CELL:
            return parent.__closure__[read.key].cell_contents
        case ReadSource.ATTRIBUTE:
            return getattr(parent, read.key)
        case ReadSource.ITEM:
            return parent[read.key]
        case ReadSource.AGAIN:
            return parent


def given_parameters(kernel: Kernel) -> tuple[Array | Var, ...]:
    """All but those that a team's policy fills in."""
    return kernel.parameters[len(kernel.team.parameters) if kernel.team else 0 :]


def keywords_for(count: int) -> tuple[str, ...]:
    return tuple(sys.intern(f"input{k}") for k in range(count))


class Detached(IRWorkunit):
    """It takes each parameter as a keyword, in their order; for one of `counters`, the owner."""

    def __init__(self, kernel: Kernel, counters: dict[int, str]) -> None:
        self.__name__ = kernel.name
        self._kernel, self._counters = kernel, counters

    def translate(self, request: Request) -> Translation:
        reads, kernel = ReadRecorder(), self._kernel
        for k, (name, value) in enumerate(request.keywords.items()):
            found = reads.keyword(name, value)
            if isinstance(found, PythonObject):
                reads.counter(found, self._counters[k])
        written = written_arrays(kernel.body + kernel.finish)
        pairs = zip(given_parameters(kernel), reads.parameters, strict=True)
        overlap = reads.finish(
            {new for own, new in pairs if own in written and isinstance(new, Array)}
        )
        return Translation(
            dataclasses.replace(kernel, overlap=overlap), reads.recorded, returns=False
        )


def detach(kernel: Kernel, counters: dict[int, str]) -> Detached:
    """Equal kernels share one, so a plan for another size finds its variants already lowered."""
    if len(_detached) >= _MOST_DETACHED:
        _detached.clear()
    key = fingerprint(kernel), *counters.items()
    return _detached.setdefault(key, Detached(kernel, counters))
