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
    compiles: int = 0
    by_label: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))

    @property
    def launches(self) -> int:
        return sum(totals.calls for totals in self.by_label.values())

    def __str__(self) -> str:
        width = max(map(len, ["label", *self.by_label]))
        lines = [f"{'label':<{width}}  {'calls':>8}  {'time (ms)':>10}  {'GB/s':>8}"]
        for label, each in sorted(self.by_label.items(), key=lambda row: -row[1].seconds):
            rate = each.bytes / each.seconds / 1e9 if each.seconds else 0
            lines.append(
                f"{label:<{width}}  {each.calls:>8}  {each.seconds * 1e3:>10.3f}  {rate:>8.1f}"
            )
        return "\n".join([*lines, f"launches: {self.launches}, compiles: {self.compiles}"])


_active: list[Profile] = []


@contextmanager
def profile() -> Iterator[Profile]:
    """Record every launch and compile of the process, until the block ends.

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
        totals = each.by_label[work.__name__ if label is None else label]
        totals.calls += 1
        totals.seconds += seconds
        totals.bytes += size


def count_compile() -> None:
    for each in _active:
        each.compiles += 1
