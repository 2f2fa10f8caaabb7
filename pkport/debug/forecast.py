"""What translating a workunit tells of it, and running it could not.

Translating also checks the arguments. What cannot be compiled may still be debugged.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pkport.dtypes import DType
from pkport.errors import KernelTypeError, TranslationError
from pkport.ir import walk
from pkport.ir.nodes import Accumulator, For
from pkport.ir.random import RandomPool
from pkport.translator.binding.launch_site import LaunchSite
from pkport.translator.binding.reads import ReadSource, RecordedRead
from pkport.translator.limits import LimitError
from pkport.translator.workunit import translate


class Forecast:
    def __init__(self, site: LaunchSite) -> None:
        self.types: Sequence[DType] = ()  # of each number of the launch's accumulators
        self.pools: list[RandomPool] = []  # they move on even if no item comes to draw
        self._nested: list[tuple[str, Accumulator]] = []
        try:
            found = translate(site)
        except (KernelTypeError, LimitError):
            raise
        except TranslationError:
            return
        self.types = found.kernel.accumulator.results if found.kernel.accumulator else ()
        owners = (
            _object_in(site, found.reads, each.parent)
            for each in found.reads
            if each.written and each.key == "launches"
        )
        self.pools = [each for each in owners if isinstance(each, RandomPool)]
        for each in walk.statements(found.kernel.body):
            if isinstance(each, For) and each.reduces:
                self._nested.append((each.target.name, each.reduces))

    def nested_types(self, index: str, names: Sequence[str]) -> Iterator[DType]:
        """Those of a nested reduction, if the names of its parameters single it out."""
        found = {
            total.results
            for name, total in self._nested
            if name == index and _is_named(total, names)
        }
        return iter(found.pop() if len(found) == 1 else ())


def _is_named(total: Accumulator, names: Sequence[str]) -> bool:
    own = [var.name for var in total.variables if var.name.isidentifier()]  # but no exponents
    return own == list(names) or (len(names) == 1 and total.is_single and total.is_free)


def _object_in(site: LaunchSite, reads: Sequence[RecordedRead], slot: int) -> Any:
    if not slot:
        return site.work
    read = reads[slot - 1]
    parent = _object_in(site, reads, read.parent)
    match read.step:
        case ReadSource.KEYWORD:
            return site.keywords[read.key]
        case ReadSource.ATTRIBUTE:
            return getattr(parent, read.key, None)
        case ReadSource.ITEM if parent is not None:
            return parent[read.key]
        case ReadSource.GLOBAL if parent is not None:
            return parent.__globals__.get(read.key)
        case ReadSource.CELL if parent is not None:
            return parent.__closure__[read.key].cell_contents
    return None
