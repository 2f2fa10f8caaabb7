"""What a profile has counted, and its tables."""

from __future__ import annotations

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pkport.runtime.traces import Timeline

Path = tuple[str, ...]  # the names of nested regions, outermost first

# A program may well put its step's number in each label, and so make millions of them.
MOST_ROWS = 1000
OTHER_REGIONS = "(other regions)"
_WIDEST_LABEL = 60  # a longer label shifts only its own row


@dataclass(slots=True)
class Totals:
    calls: int = 0
    seconds: float = 0.0
    bytes: float = 0.0  # the sizes of the arrays that the launches were given
    compiles: int = 0
    compile_seconds: float = 0.0
    copies: int = 0

    def add(self, calls: int, seconds: float, size: float) -> None:
        self.calls += calls
        self.seconds += seconds
        self.bytes += size

    def cells(self) -> list[str]:
        has_rate = self.seconds and self.bytes
        rate = f"{self.bytes / self.seconds / 1e9:.1f}" if has_rate else "-"
        return [str(self.calls), f"{self.seconds * 1e3:.3f}", rate]


@dataclass(slots=True)
class RegionTotals:
    calls: int = 0
    seconds: float = 0.0
    # The launches directly in this region, and not those in a region nested in it.
    by_label: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))


@dataclass(eq=False)
class Profile:
    """What `pk.profile` has counted. `print` shows it as tables.

    >>> with pk.profile() as profile, pk.region("setup"):
    ...     pk.parallel_for("nothing", 10, lambda i: None)
    >>> profile.by_label["nothing"].calls, profile.by_region["setup",].calls
    (1, 1)
    """

    launches: int = 0
    compiles: int = 0
    copies: int = 0  # between the host and a GPU, or between GPUs
    by_label: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    by_region: dict[Path, RegionTotals] = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter, repr=False)
    trace: Timeline | None = field(default=None, repr=False)

    def row_for(self, label: str, name: str) -> str:
        """The row for `label`. Once the table is full, a new label counts under `name`."""
        return label if label in self.by_label or len(self.by_label) < MOST_ROWS else name

    def region(self, path: Path) -> RegionTotals:
        if path not in self.by_region:
            if len(self.by_region) >= MOST_ROWS:
                listed = sum(path[:depth] in self.by_region for depth in range(1, len(path)))
                path = path[:listed] + (OTHER_REGIONS,) * (len(path) - listed)
            for depth in range(1, len(path) + 1):
                self.by_region.setdefault(path[:depth], RegionTotals())
        return self.by_region[path]

    def fields(self) -> dict[str, Any]:
        """The profile as a dict that can be written as JSON."""
        regions = [
            {
                "path": path,
                "calls": totals.calls,
                "seconds": totals.seconds,
                "labels": _rows(totals.by_label, ("calls", "seconds", "bytes")),
            }
            for path, totals in list(self.by_region.items())
        ]
        return {
            "launches": self.launches,
            "compiles": self.compiles,
            "copies": self.copies,
            "labels": _rows(self.by_label, [column.name for column in dataclasses.fields(Totals)]),
            "regions": regions,
        }

    def __str__(self) -> str:
        rows = [["label", "calls", "time (ms)", "GB/s", "compiles", "compiling (ms)", "copies"]]
        for label, totals in _slowest_first(self.by_label):
            compiling = f"{totals.compile_seconds * 1e3:.1f}"
            rows.append(
                [label, *totals.cells(), str(totals.compiles), compiling, str(totals.copies)]
            )
        lines = _table(rows)
        if self.by_region:
            lines += ["", *_table([["region", "calls", "time (ms)", "GB/s"], *self._tree()]), ""]
        counts = f"launches: {self.launches}, compiles: {self.compiles}, copies: {self.copies}"
        return "\n".join([*lines, counts])

    def _tree(self) -> Iterator[list[str]]:
        regions = dict(self.by_region)
        ranks = {path: (-region.seconds, path[-1]) for path, region in regions.items()}
        for path in sorted(regions, key=lambda p: [ranks[p[: k + 1]] for k in range(len(p))]):
            region, indent = regions[path], "  " * (len(path) - 1)
            yield [f"{indent}[{path[-1]}]", *Totals(region.calls, region.seconds).cells()]
            for label, totals in _slowest_first(region.by_label):
                yield [f"{indent}  {label}", *totals.cells()]


def printable(text: str) -> str:
    """Escape the characters that would break a line, steer a terminal or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _slowest_first(by_label: Mapping[str, Totals]) -> list[tuple[str, Totals]]:
    return sorted(by_label.items(), key=lambda row: -row[1].seconds)


def _rows(by_label: Mapping[str, Totals], names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"label": label} | {name: getattr(totals, name) for name in names}
        for label, totals in _slowest_first(by_label)
    ]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(first), *others] for first, *others in rows]
    _, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    first = max(len(row[0]) for row in rows if len(row[0]) <= _WIDEST_LABEL)
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
