"""A schedule with every field chosen, the default loop order, and checks of a user's schedule."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import NoReturn

from pkport.analysis.uniformity import divergence
from pkport.errors import ScheduleError
from pkport.ir import walk
from pkport.ir.nodes import Kernel, Load, Pattern, Store
from pkport.ir.schedule import Schedule, When

_CROSSED_TILE = 32


@dataclass(frozen=True)
class ResolvedSchedule:
    """A `Schedule` with every field chosen. On a GPU, `width` counts a thread's adjacent items."""

    order: tuple[int, ...]
    threads: tuple[int, ...]
    tile: tuple[int, ...]
    split: tuple[int, ...]
    jam: tuple[int, ...]
    width: int = 1
    unroll: int = 1
    pack: tuple[str, ...] = ()
    stream: When = "never"
    bins: When = "never"

    @property
    def group(self) -> tuple[int, ...]:
        """For each axis, how many items run together."""
        return tuple(n * (self.width if k == self.order[-1] else 1) for k, n in enumerate(self.jam))

    @property
    def shares_rows(self) -> bool:
        """Whether a tile's rows gain from each other's loads."""
        outer = self.order[:-1]
        return bool(outer and self.pack) or any(self.jam[axis] > 1 for axis in outer)


def default_schedule(kernel: Kernel, *, in_order: bool) -> ResolvedSchedule:
    """Puts innermost the axis that walks through memory. If two do, both are tiled."""
    axes = tuple(range(len(kernel.indexes)))
    plain = ResolvedSchedule(axes, axes, (0,) * len(axes), (0,) * len(axes), (1,) * len(axes))
    if in_order or len(axes) == 1:
        return plain
    votes: Counter[int] = Counter()
    for axis, index in enumerate(kernel.indexes):
        varying = divergence(kernel.body, [index])
        for access in walk.statements(kernel.body):
            if isinstance(access, Load | Store) and access.array.unit_axis is not None:
                moves = [*map(varying.varies, access.index)]
                # A rank-1 array is small beside the range, so it stays in the cache either way.
                if moves[access.array.unit_axis] and len(moves) > sum(moves) == 1:
                    votes[axis] += 3 if isinstance(access, Store) else 2
    order = tuple(sorted(axes, key=lambda axis: votes[axis]))
    crossed = order[-2:] if votes[order[-2]] else ()
    tile = tuple(_CROSSED_TILE if axis in crossed else 0 for axis in axes)
    return dataclasses.replace(plain, order=order, tile=tile)


def check_shape(kernel: Kernel, requested: Schedule) -> None:
    rank = len(kernel.indexes)
    for name in "order", "tile", "split", "jam":
        if (value := getattr(requested, name)) is not None and len(value) != rank:
            raise ScheduleError(
                f"{name}={value} needs one entry for each axis, and the range has {rank}"
            )
    if requested.order is not None and sorted(requested.order) != list(range(rank)):
        raise ScheduleError(
            f"order={requested.order} must name each axis from 0 to {rank - 1} once"
        )
    if requested.threads and max(requested.threads) >= rank:
        raise ScheduleError(f"threads={requested.threads} names an axis past the last, {rank - 1}")


def why_fixed(kernel: Kernel, *, in_order: bool) -> str:
    """Why the items must be cut and ordered by the range alone, if they must."""
    if in_order:
        return "its items must run in order"
    if kernel.pattern is Pattern.SCAN:
        return "a scan's items follow each other in order"
    if kernel.keeps_order:
        return "its combiner needs the items in order"
    return "" if kernel.is_exact else "the reduction would round differently"


def refuse(kernel: Kernel, name: str, value: object, reason: str) -> NoReturn:
    raise ScheduleError(f"'{kernel.name}' cannot take {name}={value!r}: {reason}")
