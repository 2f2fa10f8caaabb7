"""The schedules that tuning has found, which ordinary launches look up.

Each is a JSON file in the user's data folder. docs/tuning.md describes the format.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pkport import _core
from pkport.config import settings
from pkport.ir.schedule import Schedule

VERSION = 1

_KEY_FIELDS = {"kernel": str, "size_class": int, "device": str}
_NOTE_FIELDS = {
    "workunit": str,
    "space": str,
    "threads": int,
    "seconds": float,
    "default_seconds": float,
}
_KINDS = {str: "a string", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Key:
    kernel: str  # a hex digest of its code, argument types and space, the same in every process
    size_class: int  # c, for a range of more than 4**(c - 1) items and at most 4**c
    device: str  # the kind of processor or GPU

    @property
    def path(self) -> Path:
        text = f"{self.kernel}\n{self.size_class}\n{self.device}"
        return folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"


class Entry(NamedTuple):
    """A launch needs the key and the schedule. The rest tells people what was tuned."""

    key: Key
    schedule: Schedule
    workunit: str
    space: str
    threads: int
    seconds: float
    default_seconds: float


class UnusableError(ValueError):
    """A file holds no entry that this pkport can use."""


class NewerError(UnusableError):
    """A later pkport wrote the file, so this one neither reads nor replaces it."""


# What this process could not write down. None stands for the default schedule.
_unsaved: dict[Path, Schedule | None] = {}


def folder() -> Path:
    return settings.data_dir / "schedules"


def files() -> list[Path]:
    return sorted(folder().glob(f"{'[0-9a-f]' * 16}.json"))


def find(key: Key) -> Schedule | None:
    """A launch asks once for each variant, size class and device, until lookups are forgotten."""
    if key.path in _unsaved:
        return _unsaved[key.path]
    try:
        return read(key.path).schedule
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnusableError) as error:
        pass_over(key, error)
        return None


def pass_over(key: Key, reason: Exception) -> None:
    """Tell the user that a launch runs under the default schedule, and not the stored one."""
    is_ours = not isinstance(reason, NewerError | OSError)
    remedy = "Tune again, or remove" if is_ours else "To silence this, remove"
    _warn_once(
        f"pkport is using the default schedule in place of the one in {key.path}: {reason}. "
        f"{remedy} it with `pkport tuned drop {key.path.stem}`."
    )


@functools.cache
def _warn_once(text: str) -> None:
    logging.getLogger("pkport").warning("%s", text)


def read(path: Path) -> Entry:
    try:
        entry = _parse(json.loads(path.read_bytes()))
        is_misplaced = entry.key.path.name != path.name
    except UnusableError:
        raise
    except (ValueError, OverflowError, RecursionError) as error:
        raise UnusableError(f"it is damaged ({error})") from None
    if is_misplaced:
        raise UnusableError("its kernel, size_class and device do not match its file name")
    return entry


def _parse(fields: Any) -> Entry:
    if not isinstance(fields, dict):
        raise ValueError("it holds no JSON object")
    version = _field(fields, "version", int)
    if version > VERSION:
        raise NewerError(f"its format is version {version}, and this pkport reads up to {VERSION}")
    if version < 1:
        raise ValueError(f"there is no version {version}")
    key = Key(**{name: _field(fields, name, kind) for name, kind in _KEY_FIELDS.items()})
    if not 0 <= key.size_class <= 32:
        raise ValueError(f"there is no size_class {key.size_class}")
    notes = {name: _field(fields, name, kind) for name, kind in _NOTE_FIELDS.items()}
    return Entry(key, Schedule.from_dict(fields.get("schedule")), **notes)


def _field(fields: dict[str, Any], name: str, kind: type) -> Any:
    if name not in fields:
        raise ValueError(f'"{name}" is missing')
    value = fields[name]
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f'"{name}" must be {_KINDS[kind]}, not {json.dumps(value):.40}')
    return kind(value)


def to_fields(entry: Entry) -> dict[str, Any]:
    return {
        "version": VERSION,
        **{name: getattr(entry, name) for name in _NOTE_FIELDS},
        **dataclasses.asdict(entry.key),
        "schedule": entry.schedule.to_dict(),
    }


def record(key: Key, entry: Entry | None) -> None:
    """Make later launches use `entry`, or with None the default.

    If the disk refuses, the result still holds in this process.
    """
    path = key.path
    try:
        _refuse_newer(path)
        if entry:
            write_atomically(path, json.dumps(to_fields(entry), indent=2) + "\n")
        elif path.exists():
            path.unlink(missing_ok=True)
    except (OSError, NewerError) as error:
        _unsaved[path] = entry.schedule if entry else None
        logging.getLogger("pkport").warning(
            "pkport could not store a tuning result in %s, so it holds only in this process: %s",
            path,
            error,
        )
    else:
        _unsaved.pop(path, None)
    _core.forget_stored_schedules()


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    _unsaved.pop(path, None)
    _core.forget_stored_schedules()


def _refuse_newer(path: Path) -> None:
    try:
        read(path)
    except NewerError:
        raise
    except (FileNotFoundError, NotADirectoryError, UnusableError):
        pass


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Unlike a temporary file, one made inside a temporary folder gets the usual permissions.
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as scratch:
        with open(draft := Path(scratch, path.name), "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
