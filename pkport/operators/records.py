"""An exported operator's file, in the user's data folder. docs/operators.md has the format."""

from __future__ import annotations

import collections
import dataclasses
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pkport.errors import OperatorError, ScheduleError
from pkport.ir.schedule import Schedule
from pkport.runtime import store
from pkport.runtime.store import DamagedFileError, Fields, NewerFileError, VersionedStore
from pkport.runtime.stored_schedules import Key

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")


class KernelKey(NamedTuple):
    """One kernel of an operator, on one kind of device."""

    result: str  # what the kernel writes
    position: int  # among the operator's kernels that write a result of this name
    space: str
    device: str

    @classmethod
    def of(cls, key: Key, earlier: Iterable[KernelKey]) -> KernelKey:
        """From the `schedule_key()` of the kernel's launch, and the keys of the kernels before."""
        position = sum(other.result == key.workunit for other in earlier)
        return cls(key.workunit, position, key.space, key.device)


class TunedSchedule(NamedTuple):
    schedule: Schedule
    trials: int


@dataclass(frozen=True)
class Record:
    ir: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    schedules: dict[KernelKey, TunedSchedule] = dataclasses.field(default_factory=dict)

    def is_same_operator(self, other: Record) -> bool:
        """Whether the two differ only in whitespace and schedules."""
        ours, theirs = (
            [re.findall(r"\w+|\S", text) for text in (record.ir, *record.inputs)]
            for record in (self, other)
        )
        return ours == theirs and self.outputs == other.outputs

    def with_schedules(self, schedules: dict[KernelKey, TunedSchedule]) -> Record:
        return dataclasses.replace(self, schedules=self.schedules | schedules)

    def schedule_for(
        self, operator_name: str, key: KernelKey, check: Callable[[Schedule], object]
    ) -> Schedule:
        """The kernel's tuned schedule; the default if it has none, or if `check` rejects it."""
        if key not in self.schedules:
            return Schedule()
        try:
            check(self.schedules[key].schedule)
        except ScheduleError as error:
            logging.getLogger("pkport").warning(
                "pkport is using the default schedule for the operator '%s': %s. "
                "Run `pkport export --retune %s`.",
                *(operator_name, error, operator_name),
            )
            return Schedule()
        return self.schedules[key].schedule

    def to_fields(self) -> Fields:
        schedules = [
            key._asdict() | {"trials": tuned.trials, "schedule": tuned.schedule.to_dict()}
            for key, tuned in self.schedules.items()
        ]
        return {"version": STORE.version, **vars(self), "schedules": schedules}


def _parse(fields: Fields) -> Record:
    schedules = {}
    for entry in store.field(fields, "schedules", list):
        key = store.typed_fields(entry, result=str, position=int, space=str, device=str)
        schedule = Schedule.from_dict(store.field(entry, "schedule", dict))
        schedules[KernelKey(**key)] = TunedSchedule(schedule, store.field(entry, "trials", int))
    inputs, outputs = (_strings(fields, name) for name in ("inputs", "outputs"))
    return Record(store.field(fields, "ir", str), inputs, outputs, schedules)


def _strings(fields: Fields, name: str) -> tuple[str, ...]:
    items = tuple(store.field(fields, name, list))
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f'"{name}" must hold only strings')
    return items


def _from_version_1(fields: Fields) -> Fields:
    """Version 1 told kernels apart by a hash of their IR, and listed them in order."""
    counts = collections.Counter[tuple[str, ...]]()
    for entry in store.field(fields, "schedules", list):
        kernel = tuple(store.typed_fields(entry, result=str, space=str, device=str).values())
        entry["position"] = counts[kernel]
        counts[kernel] += 1
    return fields


STORE = VersionedStore("operators", _parse, (_from_version_1,))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def path_of(name: str) -> Path:
    if not _is_name(name):
        raise OperatorError(
            f"{name!r:.120} cannot name an operator. A name is an ASCII letter and then up to 99 "
            "letters, digits and underscores."
        )
    return STORE.path(name)


def names() -> list[str]:
    return [*filter(_is_name, STORE.names())]


def stamp(name: str) -> object:
    """A value that changes whenever the operator's file does, or None if there is no file."""
    try:
        status = _is_name(name) and STORE.path(name).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unreadable(name, error) from None
    return (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns) if status else None


def _unreadable(name: str, error: OSError) -> OperatorError:
    return OperatorError(f"the operator file {path_of(name)} cannot be read: {error.strerror}")


def damage_error(name: str, cause: object) -> OperatorError:
    return OperatorError(
        f"the operator file {path_of(name)} is damaged: {cause}\n"
        f"Mend it, export '{name}' again with replace=True, or run `pkport export --remove {name}`."
    )


def read(name: str) -> Record | None:
    path = path_of(name)
    try:
        return STORE.read(name)
    except OSError as error:
        raise _unreadable(name, error) from None
    except DamagedFileError as error:
        raise damage_error(name, error) from None
    except NewerFileError as error:
        raise OperatorError(
            f"the operator file {path} has version {error} of the format, and this pkport "
            f"reads up to {STORE.version}. Upgrade pkport."
        ) from None
