"""Which arrays a body touches."""

from __future__ import annotations

from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Atomic,
    Body,
    Check,
    Index,
    Kernel,
    Load,
    Print,
    Storage,
    Store,
)


def written_arrays(body: Body) -> set[Array]:
    return {each.array for each in walk.statements(body) if isinstance(each, Store | Atomic)}


def region_of(kernel: Kernel, array: Array) -> Array | None:
    """Its alias class: the array itself, or None for all the parameters where some overlap."""
    return None if kernel.overlap and array.storage is Storage.PARAMETER else array


def arrays(body: Body, storage: Storage) -> list[Array]:
    accesses = (each for each in walk.statements(body) if isinstance(each, Load | Store | Atomic))
    return list(dict.fromkeys(each.array for each in accesses if each.array.storage is storage))


def may_fault(body: Body) -> bool:
    checks = (each for each in walk.statements(body) if isinstance(each, Check | Index))
    return any(check.message is not None for check in checks)


def prints(body: Body) -> bool:
    return any(isinstance(each, Print) for each in walk.statements(body))


def synchronises(body: Body) -> bool:
    """Whether items look at the results of atomics, as they would to take a lock."""
    return any(isinstance(each, Atomic) and each.target for each in walk.statements(body))
