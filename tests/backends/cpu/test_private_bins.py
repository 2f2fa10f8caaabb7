"""Which arrays may be gathered in private copies."""

import numpy as np
import pytest
from support import load_module

import pkport as pk
from pkport.transforms.private_bins import private_bins


def bins_of(folder, lines, dtype="i8", is_aliased=False):
    source = f"@pk.workunit\ndef update(i, x, y):\n    {lines}"
    x = np.zeros(4, dtype)
    y = x if is_aliased else x.copy()
    launch = pk.prepare(pk.parallel_for, 4, load_module(folder, source).update, x=x, y=y)
    found = private_bins(launch._executable(pk.OpenMP).lowered.kernel)
    return [(each.array.name, each.op.name, repr(each.identity.value)) for each in found]


@pytest.mark.parametrize(
    ("lines", "dtype", "op", "identity"),
    [
        ("pk.atomic_add(x, [i], y[i])", "i8", "add", "0"),
        ("pk.atomic_increment(x, [i]); pk.atomic_fetch_sub(x, [0], 2)", "i4", "add", "0"),
        ("pk.atomic_add(x, [i], 1.5)", "f4", "add", "-0.0"),
        ("pk.atomic_add(x, [i], 1j)", "c16", "add", "(-0-0j)"),
        ("unused = pk.atomic_fetch_max(x, [0], y[i])", "f8", "max", "-inf"),
        ("pk.atomic_fetch_and(x, [0], y[i])", "u1", "bitwise_and", "255"),
        ("pk.atomic_fetch_mul(x, [0], 3)", "i8", "multiply", "1"),
    ],
)
def test_one_commutative_update_qualifies(tmp_path, lines, dtype, op, identity):
    assert bins_of(tmp_path, lines, dtype) == [("x", op, identity)]


@pytest.mark.parametrize(
    ("lines", "dtype"),
    [
        ("y[i] = pk.atomic_fetch_add(x, [0], 1)", "i8"),
        ("pk.atomic_add(x, [0], 1); y[i] = x[1]", "i8"),
        ("pk.atomic_add(x, [0], 1); pk.atomic_fetch_max(x, [1], 1)", "i8"),
        ("pk.atomic_exchange(x, [0], i)", "i8"),
        ("pk.atomic_fetch_mul(x, [0], y[i])", "f8"),
    ],
)
def test_any_other_use_rules_an_array_out(tmp_path, lines, dtype):
    assert bins_of(tmp_path, lines, dtype) == []


def test_an_array_that_another_argument_can_see_is_ruled_out(tmp_path):
    assert bins_of(tmp_path, "pk.atomic_add(x, [0], y[i])", is_aliased=True) == []
