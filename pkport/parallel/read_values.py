"""Repeats in Python the reads that a translation recorded, to find a launch's values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from pkport.translator.binding.bare_names import ABSENT
from pkport.translator.binding.reads import Expect, ReadSource, RecordedRead


class Inputs(Protocol):
    """What a launch offers to reads. A Request and a LaunchSite both have it."""

    @property
    def work(self) -> Any: ...
    @property
    def keywords(self) -> Mapping[str, Any]: ...
    @property
    def initial(self) -> Any: ...
    @property
    def extras(self) -> tuple[Any, ...]: ...


def follow_reads(request: Inputs, reads: Sequence[RecordedRead]) -> list[Any]:
    """The workunit, and then the value that each read finds, as the core has them."""
    return [request.work, *follow_reads_lazily(request, reads)]


def follow_reads_lazily(request: Inputs, reads: Sequence[RecordedRead]) -> Iterator[Any]:
    """The value that each read finds. The caller may stop at one that it did not expect."""
    slots = [request.work]
    for read in reads:
        slots.append(_follow(request, read, slots[read.parent]))
        yield slots[-1]


def _follow(request: Inputs, read: RecordedRead, parent: Any) -> Any:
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
        case ReadSource.KEY:
            return read.key
