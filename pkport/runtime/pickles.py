"""Results of pkport's own passes, pickled into the kernel cache.

Any change to pkport's files, Python or NumPy gives them other keys.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from pkport.config import IMPORTED_AT
from pkport.ir.depth import deep_trees
from pkport.ir.primitives import PRIMITIVES, Primitive
from pkport.runtime import cache
from pkport.translator.binding.fingerprints import NoFingerprintError, library_name

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def _files(folder: str) -> Iterator[tuple[str, int, float]]:
    for entry in os.scandir(folder):
        if not entry.is_dir():
            status = entry.stat()
            yield entry.path, status.st_size, status.st_ctime  # no tool can set a ctime back
        elif entry.name != "__pycache__":
            yield from _files(entry.path)


@functools.cache
def installation() -> str | None:
    """Identifies the code that is running. None if its files have changed since the import."""
    try:
        files = sorted(_files(_PACKAGE))
    except OSError:
        return None
    if max(changed for _, _, changed in files) >= IMPORTED_AT:
        return None
    return cache.key("", (files, sys.version, sys.flags.optimize, np.__version__))


def _primitive(name: str) -> Primitive:
    return PRIMITIVES[name]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Refuses what another process may have another of, or none."""
        if isinstance(value, Primitive):
            if value.external or PRIMITIVES.get(value.name) is not value:
                raise NoFingerprintError
            return _primitive, (value.name,)
        if isinstance(value, type | FunctionType) and not library_name(value):
            raise NoFingerprintError
        return NotImplemented


@deep_trees()
def dumps(value: object) -> bytes | None:
    """None if `value` holds something of this process's own, such as a user's class."""
    file = io.BytesIO()
    with contextlib.suppress(NoFingerprintError, pickle.PicklingError, TypeError, RecursionError):
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()
    return None


def read(*key: object) -> Any:
    """None if there is no such entry. The key's `repr` must be the same in every process."""
    content = installation() and cache.read(cache.key("", (installation(), key)))
    return pickle.loads(content) if content else None


def write(value: object, *key: object) -> None:
    if installation() and (content := dumps(value)):
        cache.write(cache.key("", (installation(), key)), content)
