"""Who touches which memory, and whether anything orders two such accesses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pkport.errors import DataRaceError, Position

Item = tuple[int, ...]


class Actor(NamedTuple):
    """A stretch of code that runs in order on every space."""

    item: Item
    rank: int | None = None  # in its team
    barriers: int = 0  # how many its team has passed
    path: tuple[tuple[int, Item], ...] = ()  # each open nested launch's number, and its index

    def is_concurrent(self, other: Actor) -> bool:
        """Whether the two may run at the same time."""
        if self.item != other.item:
            return True
        if self.barriers != other.barriers:
            return False
        steps = zip(self.path, other.path, strict=False)
        return self.rank != other.rank or any(a[0] == b[0] and a != b for a, b in steps)

    def __str__(self) -> str:
        if self.rank is None:
            return f"item {_name(self.item)}"
        indexes = "".join(f"index {_name(index)} of " for _, index in reversed(self.path))
        return f"{indexes}thread {self.rank} of team {_name(self.item)}"


def _name(item: Item) -> str:
    return str(item[0] if len(item) == 1 else item)


@dataclass
class Strand:
    """An item or, under a TeamPolicy, one thread of a team."""

    actor: Actor
    holds_lock: bool = False  # it has exchanged atomically, which may order its accesses
    stream: int | None = None  # the states for random numbers, once it needs them
    team_stream: int | None = None


@dataclass
class AccessHistory:
    """For each address, the one read and the one write that a later access may race with.

    One is enough, because nested work runs depth first: whatever is concurrent with an access that
    has been replaced is also concurrent with the one that replaced it.
    """

    reads: dict[int, tuple[Actor, Position]] = field(default_factory=dict)
    writes: dict[int, tuple[Actor, Position]] = field(default_factory=dict)

    def note(
        self, verb: str, address: int, actor: Actor, position: Position, element: Callable[[], str]
    ) -> None:
        for earlier in ("writes", "reads") if verb == "writes" else ("writes",):
            other, where = getattr(self, earlier).get(address, (actor, position))
            if other.is_concurrent(actor):
                raise DataRaceError(
                    f"data race on {element()}: {other} {earlier} it at\n{where.describe()}\n"
                    f"and {actor} {verb} it at\n{position.describe()}\n{_remedy(other, actor)}"
                )
        latest = getattr(self, verb)
        other, _ = latest.setdefault(address, (actor, position))
        if other != actor and not other.is_concurrent(actor):
            latest[address] = actor, position


def _remedy(first: Actor, second: Actor) -> str:
    if first.item == second.item and first.rank != second.rank:
        return "Put team.team_barrier() between them, or use pk.single or an atomic."
    return "Use parallel_reduce, an atomic such as pk.atomic_add, or a second View."
