"""Warns of a host array that launch after launch copies to a GPU."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import traceback
import warnings
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import strided
from pkport.backends.interface import Device
from pkport.errors import RepeatedCopyWarning

_LAUNCHES = 10
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


@dataclass
class _History:
    owner: weakref.ref[NDArray[Any]] | None = None
    launches: int = 0


@functools.lru_cache(1024)
def _history_of(bounds: tuple[int, int]) -> _History:
    return _History()


def count_copies(kernel: str, arrays: dict[str, NDArray[Any]], device: Device) -> None:
    """Count one launch's host arrays, and warn of each one that has reached the limit."""
    distinct = {strided.bounds(data): (name, data) for name, data in arrays.items() if data.size}
    for bounds, (name, data) in distinct.items():
        history = _history_of(bounds)
        # NumPy reuses addresses, so its arrays are told apart by their owners too. Other libraries
        # make a new owner for each export.
        owner = data.base if isinstance(data.base, np.ndarray) else data
        if history.owner and history.owner() is None:
            history.owner, history.launches = None, 0
        if owner.base is None and not history.owner:
            history.owner, history.launches = weakref.ref(owner), 0
        history.launches += 1
        if history.launches == _LAUNCHES:
            warnings.warn(
                f"'{name}' of '{kernel}' is {data.nbytes:,} bytes of host memory, which "
                f"{_LAUNCHES} launches have now copied to or from {device.title}. "
                "pk.array and pk.asarray leave a NumPy array on the host, and what is computed "
                f"from it stays there. Move it once, with pk.to_device(array, '{device.kind}').",
                RepeatedCopyWarning,
                stacklevel=_level_of_user_code(),
            )


def _level_of_user_code() -> int:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return 1 + len([*itertools.takewhile(lambda file: file.startswith(_PACKAGE), files)])
