"""What the jobs share. A job runs all its checks in one start, and a failed one ends it."""

import contextlib
import re

import numpy as np
from mpi4py import MPI

import pkport as pk
from pkport import distributed as dist

world = MPI.COMM_WORLD


def run(namespace):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            check()
    if world.rank == 0:
        print("passed")


def same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype and np.array_equal(actual, expected), (actual, expected)


@contextlib.contextmanager
def raises(kind, pattern, *, only_on=None):
    is_due = only_on is None or world.rank in only_on
    try:
        yield
    except kind as error:
        assert is_due and re.search(pattern, str(error), re.DOTALL), error
    else:
        assert not is_due, f"no {kind.__name__} on rank {world.rank}"


def numbers(shape, dtype=np.float64, seed=0):
    """Whole numbers, whose sums are exact. All ranks get the same."""
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def spread(whole, **options):
    view = dist.View(whole.shape, whole.dtype, **options)
    view.local[...] = whole[tuple(map(slice, view.begin, view.end))]
    return view


def whole_of(view):
    return view.gather(root=None)


def box(shape, margin=0):
    return pk.MDRangePolicy([margin] * len(shape), [n - margin for n in shape])
