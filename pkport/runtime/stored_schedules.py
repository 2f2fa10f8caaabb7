"""The schedules that tuning has found, which ordinary launches look up.

Each is a JSON file in the user's data folder. docs/tuning.md describes the format.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar, get_type_hints

from pkport import _core
from pkport.errors import ScheduleError, log_warning
from pkport.ir.schedule import Schedule
from pkport.runtime import store
from pkport.runtime.store import DamagedFileError, Fields, NewerFileError, VersionedStore

T = TypeVar("T")

# The `kernel` of an entry that serves every kernel of its name, as those of version 1 do.
_ANY_KERNEL = "*"
# The length of an id tells version 1's files from later ones, without opening them.
_ID_DIGITS, _VERSION_1_ID_DIGITS = 20, 16

READ_ERRORS = DamagedFileError, NewerFileError, OSError

_warn_once = functools.cache(log_warning)


@dataclass(frozen=True)
class Key:
    kernel: str  # see translator/digests.py
    size_class: int  # c, for a range of more than 4**(c - 1) items and at most 4**c
    device: str  # the kind of processor or GPU
    workunit: str  # its name and its space, which `kernel` covers too
    space: str

    @property
    def id(self) -> str:
        text = f"{self.kernel}\n{self.size_class}\n{self.device}"
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_ID_DIGITS]

    @property
    def path(self) -> Path:
        return STORE.path(self.id)


class Entry(NamedTuple):
    """A launch needs the key and the schedule. The rest tells people what tuning measured."""

    key: Key
    schedule: Schedule
    threads: int
    seconds: float
    default_seconds: float

    def to_fields(self) -> Fields:
        fields = {"version": STORE.version, **vars(self.key), **self._asdict()}
        del fields["key"]
        return fields | {"schedule": self.schedule.to_dict()}


def _parse(fields: Fields) -> Entry:
    key = Key(**store.typed_fields(fields, **get_type_hints(Key)))
    if not 0 <= key.size_class <= 32:
        raise ValueError(f"there is no size_class {key.size_class}")
    measured = store.typed_fields(fields, threads=int, seconds=float, default_seconds=float)
    return Entry(key, Schedule.from_dict(fields.get("schedule")), **measured)


def _from_version_1(fields: Fields) -> Fields:
    """Version 1's `kernel` is a hash of one compiler's IR, which no other can compute."""
    return fields | {"kernel": _ANY_KERNEL}


STORE = VersionedStore("schedules", _parse, (_from_version_1,))

_unsaved: dict[Path, Entry] = {}  # what this process could not write down


def ids(*lengths: int) -> list[str]:
    """Of the files whose names have one of these lengths; by default of them all."""
    names = (name for name in STORE.names() if not name.strip("0123456789abcdef"))
    return [name for name in names if len(name) in (lengths or (_ID_DIGITS, _VERSION_1_ID_DIGITS))]


def read(entry_id: str) -> Entry | None:
    """None if there is no such file. Raises one of READ_ERRORS."""
    entry = STORE.read(entry_id)
    is_by_name = entry and entry.key.kernel == _ANY_KERNEL and len(entry_id) == _VERSION_1_ID_DIGITS
    if entry and not is_by_name and entry.key.id != entry_id:
        raise DamagedFileError("its kernel, size_class and device do not match its file name")
    return entry


def describe_problem(error: Exception) -> str:
    if isinstance(error, NewerFileError):
        return f"its format is version {error}, and this pkport reads up to {STORE.version}"
    return f"it is damaged ({error})" if isinstance(error, DamagedFileError) else str(error)


def find(key: Key, apply: Callable[[Schedule], T]) -> T | None:
    """`apply` of the stored schedule, or None if there is none that it accepts as legal.

    A launch asks once for each variant, size class and device, until the core forgets its lookups.
    """
    try:
        if entry := _unsaved.get(key.path) or read(key.id):
            return apply(entry.schedule)
    except (*READ_ERRORS, ScheduleError) as error:
        _pass_over(key.id, error)
        return None
    for entry in _entries_for_name(key):
        # An illegal one was tuned for another kernel of this name, so it deserves no warning.
        with contextlib.suppress(ScheduleError):
            return apply(entry.schedule)
    return None


def _entries_for_name(key: Key) -> list[Entry]:
    """The entries of version 1 that may be this kernel's, the greatest saving first."""
    by_name = dataclasses.replace(key, kernel=_ANY_KERNEL)
    entries = _read_all(STORE.folder, *ids(_VERSION_1_ID_DIGITS))
    return [entry for entry in entries if entry.key == by_name]


@functools.lru_cache(1)
def _read_all(folder: Path, *entry_ids: str) -> list[Entry]:
    """Reads the files once, and again only if the folder or its listing changes."""
    entries: list[Entry] = []
    for entry_id in entry_ids:
        try:
            entries += filter(None, [read(entry_id)])
        except READ_ERRORS as error:
            _pass_over(entry_id, error)
    return sorted(entries, key=lambda entry: entry.seconds - entry.default_seconds)


def _pass_over(entry_id: str, error: Exception) -> None:
    is_kept = isinstance(error, NewerFileError | OSError) or len(entry_id) != _ID_DIGITS
    remedy = "To silence this, remove" if is_kept else "Tune again, or remove"
    _warn_once(
        f"pkport is using the default schedule in place of the one in {STORE.path(entry_id)}: "
        f"{describe_problem(error)}. {remedy} it with `pkport tuned drop {entry_id}`."
    )


def record(entry: Entry, *, is_default: bool = False) -> None:
    """Make later launches use the entry's schedule, or with `is_default` the default one.

    If the disk refuses, the result still holds in this process.
    """
    key, entry = entry.key, entry._replace(schedule=Schedule()) if is_default else entry
    try:
        with contextlib.suppress(DamagedFileError):
            STORE.read(key.id)  # a newer or unreadable file is never replaced
        # Entries of version 1 may be other kernels' results, so they are overridden and stay.
        if not is_default or _entries_for_name(key):
            STORE.write(key.id, entry.to_fields())
        elif key.path.exists():
            key.path.unlink(missing_ok=True)
    except (OSError, NewerFileError) as error:
        _unsaved[key.path] = entry
        log_warning(
            "pkport could not store a tuning result in %s, so it holds only in this process: %s",
            key.path,
            describe_problem(error),
        )
    else:
        _unsaved.pop(key.path, None)
    _core.forget_stored_schedules()


def remove(entry_id: str) -> None:
    STORE.path(entry_id).unlink(missing_ok=True)
    _unsaved.pop(STORE.path(entry_id), None)
    _core.forget_stored_schedules()
