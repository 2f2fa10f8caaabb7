"""Which arrays a body touches."""

from __future__ import annotations

from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Atomic,
    Body,
    Load,
    Storage,
    Store,
)


def written_arrays(body: Body) -> set[Array]:
    return {each.array for each in walk.statements(body) if isinstance(each, Store | Atomic)}


def arrays(body: Body, storage: Storage) -> list[Array]:
    accesses = (each for each in walk.statements(body) if isinstance(each, Load | Store | Atomic))
    return list(dict.fromkeys(each.array for each in accesses if each.array.storage is storage))


def synchronises(body: Body) -> bool:
    """Whether items look at the results of atomics, as they would to take a lock."""
    return any(isinstance(each, Atomic) and each.target for each in walk.statements(body))
