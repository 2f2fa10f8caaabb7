"""`pk.profile`: counts and times launches and compiles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pkport import _core


@dataclass
class Totals:
    calls: int = 0
    seconds: float = 0.0
    bytes: float = 0.0  # the sizes of the arrays that the launches were given


@dataclass(eq=False)
class Profile:
    launches: int = 0
    compiles: int = 0
    copies: int = 0  # between the host and a GPU, or between GPUs
    by_label: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))

    def _add(self, label: str, seconds: float, size: float) -> None:
        totals = self.by_label[label]
        totals.calls += 1
        totals.seconds += seconds
        totals.bytes += size

    def __str__(self) -> str:
        width = max(map(len, ["label", *self.by_label]))
        lines = [f"{'label':<{width}}  {'calls':>8}  {'time (ms)':>10}  {'GB/s':>8}"]
        for label, each in sorted(self.by_label.items(), key=lambda row: -row[1].seconds):
            rate = each.bytes / each.seconds / 1e9 if each.seconds else 0
            lines.append(
                f"{label:<{width}}  {each.calls:>8}  {each.seconds * 1e3:>10.3f}  {rate:>8.1f}"
            )
        counts = f"launches: {self.launches}, compiles: {self.compiles}, copies: {self.copies}"
        return "\n".join([*lines, counts])


_active: list[Profile] = []


@contextmanager
def profile() -> Iterator[Profile]:
    """Record every launch, compile and copy of the process. Launches on a GPU wait meanwhile.

    >>> with pk.profile() as profile:
    ...     x = pk.ones((100,))
    >>> profile.launches
    1
    """
    recorded = Profile()
    _active.append(recorded)
    _core.set_observer(count_launch)
    try:
        yield recorded
    finally:
        _active.remove(recorded)
        if not _active:
            _core.set_observer(None)


def count_launch(label: str | None, work: Any, seconds: float, size: float) -> None:
    for each in _active:
        each.launches += 1
        each._add(work.__name__ if label is None else label, seconds, size)


def count_copy(label: str, seconds: float, size: float) -> None:
    for each in _active:
        each.copies += 1
        each._add(label, seconds, size)


def count_compile() -> None:
    for each in _active:
        each.compiles += 1
