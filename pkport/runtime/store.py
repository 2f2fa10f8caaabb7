"""The store of user data: folders of versioned JSON files under `PKPORT_DATA_DIR`.

A file of an older version is migrated in memory each time it is read. Reading never writes, so a
read-only folder works, and so does one that several processes share.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pkport.config import settings

T = TypeVar("T")
Fields = dict[str, Any]

_JSON_TYPES = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "an object",
}


class DamagedFileError(Exception):
    """A file is not valid in the format that it claims."""


class NewerFileError(Exception):
    """A later pkport wrote the file. The argument is its version of the format."""


@dataclass(frozen=True)
class VersionedStore(Generic[T]):
    """One folder of files that share a format. `parse` and the migrations raise ValueError."""

    folder_name: str
    parse: Callable[[Fields], T]  # of the current version
    migrations: tuple[Callable[[Fields], Fields], ...]  # from version 1 to 2, from 2 to 3...

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    @property
    def folder(self) -> Path:
        return settings.data_dir / self.folder_name

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def names(self) -> list[str]:
        """The names of its JSON files, without the suffix. An unreadable folder has none."""
        try:
            files = os.listdir(self.folder)
        except OSError:
            return []
        return sorted(file.removesuffix(".json") for file in files if file.endswith(".json"))

    def read(self, name: str) -> T | None:
        """None if there is no such file. Raises DamagedFileError, NewerFileError or OSError."""
        try:
            fields = json.loads(self.path(name).read_bytes())
            version = field(fields, "version", int)
            if version < 1:
                raise ValueError(f"there is no version {version}")
            if version > self.version:
                raise NewerFileError(version)
            for migrate in self.migrations[version - 1 :]:
                fields = migrate(fields)
            return self.parse(fields)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, OverflowError, RecursionError) as error:
            raise DamagedFileError(error) from None

    def write(self, name: str, fields: Fields) -> None:
        """Replace the file atomically, so that a failure leaves the old one whole."""
        self.folder.mkdir(parents=True, exist_ok=True)
        # Unlike a temporary file, one made inside a temporary folder gets the usual permissions.
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=self.folder) as scratch:
            with open(draft := Path(scratch, name), "w", encoding="utf-8") as file:
                print(json.dumps(fields, indent=2), file=file, flush=True)
                os.fsync(file.fileno())
            draft.replace(self.path(name))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out between reading a file and writing it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)


def field(fields: Any, name: str, json_type: type) -> Any:
    """One field of a JSON object. Raises ValueError if it is missing or of another type."""
    if not isinstance(fields, dict):
        raise ValueError(f'"{name}" is missing, as {json.dumps(fields):.40} holds no JSON object')
    if name not in fields:
        raise ValueError(f'"{name}" is missing')
    value = fields[name]
    if type(value) is not json_type and (type(value), json_type) != (int, float):
        raise ValueError(f'"{name}" must be {_JSON_TYPES[json_type]}, not {json.dumps(value):.40}')
    return json_type(value)


def typed_fields(fields: Any, **json_types: type) -> Fields:
    return {name: field(fields, name, json_type) for name, json_type in json_types.items()}
