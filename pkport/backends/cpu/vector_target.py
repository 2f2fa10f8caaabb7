"""The description of a processor's vector unit, for the vectoriser and the printer."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class VectorTarget(NamedTuple):
    vector_bytes: int
    # The symbol of a vector math routine, if there is one, given its name, arity and itemsize.
    vector_routine: Callable[[str, int, int], str | None]
    registers: int = 16  # how many vector registers there are
    has_slow_roots: bool = False  # whether sqrt is slower than Newton's method from an estimate
    has_slow_cache: bool = False  # whether data in the last-level cache is worth prefetching
