"""Policies: which items a launch runs, and on which space."""

from __future__ import annotations

import copy
import enum
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex

from pkport import _core
from pkport.ir.hierarchy import LARGEST_TEAM, PerTeam, PerThread
from pkport.parallel import scratch
from pkport.runtime import spaces
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import MOST_AXES

Space = ExecutionSpace | ExecutionSpaceInstance | str


AUTO = "auto"
MOST_SCRATCH = 2**40
_LEAST, _MOST = -(2**63), 2**63 - 1
_DEFAULT = ExecutionSpace.Default
_NUMBERS = {id(space): number for number, space in enumerate(spaces.AVAILABLE)}


class Iterate(enum.Enum):
    Default = "Default"
    Left = "Left"
    Right = "Right"


@dataclass(frozen=True)
class Rank:
    """For `MDRangePolicy(rank=...)`."""

    n: int
    iter_outer: Iterate = Iterate.Default
    iter_inner: Iterate = Iterate.Default


def _bound(value: Any) -> int:
    try:
        bound = operator.index(value)
    except TypeError:
        raise TypeError(f"a policy's bounds are integers, not {value!r}") from None
    if not _LEAST <= bound <= _MOST:
        raise OverflowError("a policy's bounds must fit in 64 bits")
    return bound


def _listed(name: str, values: Any) -> Sequence[Any]:
    if type(values) in (list, tuple):
        return values  # type: ignore[no-any-return]
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise TypeError(f"MDRangePolicy's {name} is a list of integers, not {values!r}")
    return list(values)


class Policy:
    # The core reads these. The range is the space's number, then each axis's begin and end. The
    # queue is an instance's device code, its stream and the instance. The team is a `TeamShape`.
    __slots__ = ("_pkport_queue", "_pkport_range", "_pkport_team")

    def __init__(self, space: Space, bounds: Sequence[Any]) -> None:
        """Scripts make a policy for each launch, so the usual case takes few steps."""
        self._pkport_queue = None
        self._pkport_team: tuple[int, ...] | None = None
        for bound in bounds:
            if type(bound) is not int or not _LEAST <= bound <= _MOST:
                bounds = [*map(_bound, bounds)]
                break
        if space is _DEFAULT:
            self._pkport_range = _core.get_default_space(), *bounds
            return
        if isinstance(space, ExecutionSpaceInstance):
            code = None if space.device.is_host else space.device.code
            self._pkport_queue, space = (code, space.handle, space), space.space
        number = _NUMBERS.get(id(space))
        self._pkport_range = (
            spaces.AVAILABLE.index(spaces.resolve(space)) if number is None else number,
            *bounds,
        )

    @property
    def space(self) -> ExecutionSpace:
        """Where the items run."""
        return spaces.AVAILABLE[self._pkport_range[0]]


class RangePolicy(Policy):
    """`RangePolicy([space,] begin, end)`: the indexes from `begin` up to, and without, `end`.

    >>> policy = pk.RangePolicy(pk.Serial, 2, 5)
    >>> policy.begin, policy.end, policy.space.name
    (2, 5, 'Serial')
    """

    __slots__ = ()

    def __init__(self, *arguments: Any, **named: Any) -> None:
        if len(arguments) == 2 and not named and type(arguments[0]) is int:
            Policy.__init__(self, _DEFAULT, arguments)
            return
        space = named.pop("space", _DEFAULT)
        if arguments and isinstance(arguments[0], Space):
            space, *arguments = arguments  # type: ignore[assignment]
        bounds = [
            *arguments,
            *(named.pop(key) for key in ("begin", "end")[len(arguments) :] if key in named),
        ]
        if len(bounds) != 2 or named:
            raise TypeError("expected RangePolicy([space,] begin, end)")
        Policy.__init__(self, space, bounds)

    @property
    def begin(self) -> int:
        """Where the range starts."""
        return self._pkport_range[1]

    @property
    def end(self) -> int:
        """Where the range stops. That index is not run."""
        return self._pkport_range[2]

    def __repr__(self) -> str:
        return f"RangePolicy({self.space.name}, {self.begin}, {self.end})"


class MDRangePolicy(Policy):
    """The box from `begin` up to `end`. The workunit takes one index for each axis.

    The tiling and the orders are hints: pkport derives its own from the workunit's accesses.

    >>> pk.MDRangePolicy([0, 1], [4, 3]).end
    (4, 3)
    """

    __slots__ = ()

    def __init__(
        self,
        begin: Iterable[SupportsIndex],
        end: Iterable[SupportsIndex],
        tiling: Iterable[SupportsIndex] | None = None,
        space: Space = ExecutionSpace.Default,
        iter_outer: Iterate = Iterate.Default,
        iter_inner: Iterate = Iterate.Default,
        rank: Rank | None = None,
    ) -> None:
        begins, ends = _listed("begin", begin), _listed("end", end)
        if len(begins) != len(ends) or tiling is not None or rank is not None:
            lengths = {"begin": len(begins), "end": len(ends)}
            if tiling is not None:
                lengths["tiling"] = len([*map(_bound, _listed("tiling", tiling))])
            if rank is not None:
                if not isinstance(rank, Rank):
                    raise TypeError(f"MDRangePolicy's rank is a pk.Rank, not {rank!r}")
                lengths["rank"] = rank.n
            if len(set(lengths.values())) > 1:
                raise ValueError(
                    f"MDRangePolicy's arguments differ in their number of axes: {lengths}"
                )
        if not 1 <= len(begins) <= MOST_AXES:
            raise ValueError(f"an MDRangePolicy has 1 to {MOST_AXES} axes, not {len(begins)}")
        if type(iter_outer) is not Iterate or type(iter_inner) is not Iterate:
            Iterate(iter_outer), Iterate(iter_inner)
        bounds = [*begins, *ends]
        bounds[::2], bounds[1::2] = begins, ends
        Policy.__init__(self, space, bounds)

    @property
    def begin(self) -> tuple[int, ...]:
        """Where the range starts."""
        return self._pkport_range[1::2]

    @property
    def end(self) -> tuple[int, ...]:
        """Where the range stops. That index is not run."""
        return self._pkport_range[2::2]

    def __repr__(self) -> str:
        return f"MDRangePolicy({list(self.begin)}, {list(self.end)}, space={self.space.name})"


class TeamPolicy(Policy):
    """`TeamPolicy([space,] league_size, team_size[, vector_length])`: teams of threads.

    `pk.AUTO` is one thread on a CPU. The vector length is a hint.

    >>> @pk.workunit
    ... def count_threads(team, acc):
    ...     acc += 1
    >>> pk.parallel_reduce(pk.TeamPolicy(3, 4), count_threads)
    12
    """

    __slots__ = ()

    def __init__(self, *arguments: Any, **named: Any) -> None:
        space = named.pop("space", ExecutionSpace.Default)
        if arguments and isinstance(arguments[0], Space):
            space, *arguments = arguments  # type: ignore[assignment]
        self._set_up(space, *arguments, **named)

    def _set_up(
        self, space: Space, league_size: Any, team_size: Any, vector_length: Any = AUTO
    ) -> None:
        size, length = (
            0 if isinstance(count, str) and count == AUTO else _bound(count) or -1
            for count in (team_size, vector_length)
        )
        if not 0 <= size <= LARGEST_TEAM:
            raise ValueError(
                f"a team has 1 to {LARGEST_TEAM} threads on any space, not {team_size}"
            )
        if length < 0 or _bound(league_size) < 0:
            raise ValueError(
                "a league's size cannot be negative, and a vector length is at least 1"
            )
        super().__init__(space, (0, _bound(league_size)))
        self._pkport_team = size, length, 0, 0, 0, 0

    @property
    def league_size(self) -> int:
        """The number of teams."""
        return self._pkport_range[2]

    @property
    def team_size(self) -> int | str:
        """The number of threads in a team, or `pk.AUTO`."""
        return (self._pkport_team or (0,))[0] or AUTO

    def set_scratch_size(self, level: int, *amounts: PerTeam | PerThread) -> Self:
        """Reserve scratch. On a GPU, level 0 is shared memory, and level 1 is global memory."""
        if level not in (0, 1):
            raise ValueError(f"a scratch level is 0 or 1, not {level!r}")
        if not amounts or not all(isinstance(amount, PerTeam | PerThread) for amount in amounts):
            raise TypeError(
                "set_scratch_size takes a level, then pk.PerTeam(bytes) or pk.PerThread(bytes)"
            )
        shape = list(self._pkport_team or ())
        for amount in amounts:
            if not 0 <= (size := _bound(amount.value)) <= MOST_SCRATCH:
                raise ValueError(f"scratch is from 0 to {MOST_SCRATCH:,} bytes, not {size:,}")
            shape[2 + 2 * int(level) + isinstance(amount, PerThread)] = size
        self._pkport_team = tuple(shape)
        return self

    def _pkport_with_scratch(self, work: Any, keywords: Mapping[str, Any]) -> Self:
        """The core calls this if a workunit declares scratch. The larger reservation holds."""
        policy, reserved = copy.copy(self), (self._pkport_team or ())[2::2]
        for level, size in enumerate(scratch.declared_bytes(self, work, keywords)):
            if size > reserved[level]:
                policy.set_scratch_size(level, PerTeam(size))
        return policy

    def __repr__(self) -> str:
        return f"TeamPolicy({self.space.name}, {self.league_size}, {self.team_size!r})"


def as_policy(count: Any) -> RangePolicy:
    try:
        operator.index(count)
    except TypeError:
        raise TypeError(
            f"a launch's policy is an integer, a RangePolicy, an MDRangePolicy or a "
            f"TeamPolicy, not {count!r:.60}"
        ) from None
    return RangePolicy(0, count)
