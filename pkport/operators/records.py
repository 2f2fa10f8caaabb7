"""An exported operator's file, in the user's data folder. docs/operators.md has the format."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pkport.errors import OperatorError
from pkport.ir.schedule import Schedule
from pkport.runtime import stored_schedules

VERSION = 1

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
_TUNED_FIELDS = {"result": str, "space": str, "trials": int, "kernel": str, "device": str}
_KINDS = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class Tuned:
    """The schedule that tuning chose for one kernel on one kind of device."""

    result: str
    space: str
    trials: int
    kernel: str
    device: str
    schedule: Schedule


@dataclass(frozen=True)
class Record:
    ir: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    schedules: tuple[Tuned, ...] = ()

    def is_same_operator(self, other: Record) -> bool:
        """Whether only spaces and schedules tell them apart."""
        ours, theirs = (
            [re.findall(r"\w+|\S", text) for text in (x.ir, *x.inputs)] for x in (self, other)
        )
        return ours == theirs and self.outputs == other.outputs

    def with_schedules(self, new: tuple[Tuned, ...]) -> Record:
        by_key = {(each.kernel, each.device): each for each in (*self.schedules, *new)}
        return dataclasses.replace(self, schedules=tuple(by_key.values()))

    def to_fields(self) -> dict[str, Any]:
        schedules = [vars(each) | {"schedule": each.schedule.to_dict()} for each in self.schedules]
        return {"version": VERSION, **vars(self), "schedules": schedules}


def folder() -> Path:
    return stored_schedules.folder().with_name("operators")


def is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def path_of(name: str) -> Path:
    if not is_name(name):
        raise OperatorError(
            f"{name!r:.120} cannot name an operator. A name is an ASCII letter and then up to 99 "
            "letters, digits and underscores."
        )
    return folder() / f"{name}.json"


def names() -> list[str]:
    return sorted(path.stem for path in folder().glob("*.json") if is_name(path.stem))


def stamp(name: str) -> object:
    """It changes whenever the file does. None if there is no file."""
    if not is_name(name):
        return None
    path = path_of(name)
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unreadable(path, error) from None
    return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns


def _unreadable(path: Path, error: OSError) -> OperatorError:
    return OperatorError(f"the operator file {path} cannot be read: {error.strerror}")


def damaged(name: str, cause: object) -> OperatorError:
    return OperatorError(
        f"the operator file {path_of(name)} is damaged: {cause}\n"
        f"Mend it, export '{name}' again with replace=True, or run `pkport export --remove {name}`."
    )


def read(name: str) -> Record | None:
    path = path_of(name)
    try:
        fields = json.loads(path.read_bytes())
        version = _field(fields, "version", int)
        if version <= VERSION:
            return _parse(fields, version)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unreadable(path, error) from None
    except (ValueError, RecursionError) as error:
        raise damaged(name, error) from None
    raise OperatorError(
        f"the operator file {path} has version {version} of the format, and this pkport reads up "
        f"to {VERSION}. Upgrade pkport."
    )


def _parse(fields: Any, version: int) -> Record:
    if version < 1:
        raise ValueError(f"there is no version {version}")
    schedules = tuple(
        Tuned(
            **{name: _field(each, name, kind) for name, kind in _TUNED_FIELDS.items()},
            schedule=Schedule.from_dict(_field(each, "schedule", dict)),
        )
        for each in _field(fields, "schedules", list)
    )
    inputs, outputs = (_strings(fields, name) for name in ("inputs", "outputs"))
    return Record(_field(fields, "ir", str), inputs, outputs, schedules)


def _field(fields: Any, name: str, kind: type) -> Any:
    if not isinstance(fields, dict) or name not in fields:
        raise ValueError(f'"{name}" is missing')
    if type(fields[name]) is not kind:
        raise ValueError(f'"{name}" must be {_KINDS[kind]}, not {json.dumps(fields[name]):.40}')
    return fields[name]


def _strings(fields: Any, name: str) -> tuple[str, ...]:
    found = tuple(_field(fields, name, list))
    if not all(isinstance(each, str) for each in found):
        raise ValueError(f'"{name}" must hold only strings')
    return found


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """While one process looks at a file and then writes it, no other does."""
    folder().mkdir(parents=True, exist_ok=True)
    handle = os.open(folder(), os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def write(name: str, record: Record) -> None:
    text = json.dumps(record.to_fields(), indent=2) + "\n"
    stored_schedules.write_atomically(path_of(name), text)
