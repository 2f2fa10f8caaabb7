"""`pk.Schedule`: how a launch's loops are arranged, as a value."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pkport.errors import ScheduleError
from pkport.strided import MOST_AXES

When = Literal["auto", "always", "never"]

# Each field that holds numbers, with the least and the most that one may be.
_COUNTS = {"width": (1, 64), "unroll": (1, 32), "block": (1, 1024), "items": (1, 16)}
_LISTS = {
    "order": (0, MOST_AXES - 1),
    "threads": (0, MOST_AXES - 1),
    "tile": (0, 2**30),
    "split": (0, 2**30),
    "jam": (1, 16),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Schedule:
    """A field that is None follows pkport's own rule. No schedule changes a result.

    >>> schedule = pk.Schedule(tile=[64, 256], width=4)
    >>> schedule.replace(width=1)
    Schedule(tile=(64, 256), width=1)
    >>> pk.Schedule.from_json(schedule.to_json()) == schedule
    True
    """

    order: Sequence[int] | None = None  # the range's axes, outermost first
    threads: Sequence[int] | None = None  # the axes whose tiles are shared among threads
    tile: Sequence[int] | None = None  # by axis: what a thread takes at once; 0 follows the range
    split: Sequence[int] | None = None  # by axis: the blocks within a tile; 0 for no split
    width: int | None = None  # SIMD lanes along the innermost axis
    jam: Sequence[int] | None = None  # by axis: items, or vectors, that share the inner loops
    unroll: int | None = None  # passes of the innermost loops
    pack: Sequence[str] | None = None  # arrays that are copied into the order they are read in
    stream: When | None = None  # stores that bypass the cache
    bins: When | None = None  # a copy for each thread in place of atomics
    block: int | None = None  # on a GPU: threads in a block
    items: int | None = None  # on a GPU: how many one thread runs

    def __post_init__(self) -> None:
        for name, value in self.to_dict().items():
            object.__setattr__(self, name, _normalize(name, value))

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self.to_dict().items())
        return f"Schedule({', '.join(fields)})"

    def replace(self, **changes: Any) -> Schedule:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_dict(cls, fields: Any) -> Schedule:
        """The reverse of `to_dict`."""
        if not isinstance(fields, dict):
            raise ScheduleError(f"a schedule's fields come as an object, not as {fields!r}")
        names = [field.name for field in dataclasses.fields(cls)]
        for name in fields:
            if name not in names:
                raise ScheduleError(f"a schedule has no {name!r}; it has {', '.join(names)}")
        return cls(**fields)

    def to_json(self) -> str:
        """The fields that are set, as JSON."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str | bytes) -> Schedule:
        """The reverse of `to_json`."""
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ScheduleError(f"this schedule is not JSON: {error}") from None
        return cls.from_dict(fields)


def _normalize(name: str, value: Any) -> Any:
    """Checks a field's value, and returns it in its one hashable form."""
    if name in _COUNTS:
        return _number(name, value, *_COUNTS[name])
    if name in ("stream", "bins"):
        if not isinstance(value, str) or value not in get_args(When):
            raise ScheduleError(f"{name} must be 'auto', 'always' or 'never', not {value!r}")
        return value
    is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    if isinstance(value, str | bytes | dict) or not is_list:
        raise ScheduleError(f"{name} must be a list, as in {name}=[{value!r}]")
    entries = tuple(value)
    if name in _LISTS:
        entries = tuple(_number(f"each entry of {name}", x, *_LISTS[name]) for x in entries)
    elif not all(isinstance(x, str) for x in entries):
        raise ScheduleError("pack must list the names of arrays, as the workunit spells them")
    return tuple(sorted(set(entries))) if name in ("threads", "pack") else entries


def _number(name: str, value: Any, least: int, most: int) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and least <= (number := operator.index(value)) <= most:
            return number
    raise ScheduleError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
