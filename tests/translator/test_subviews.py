"""Slices of Views inside kernels are NumPy's."""

import itertools

import numpy as np
import pytest
from support import load_module

import pkport as pk

BOUNDS = np.array(list(itertools.product([-(2**63), -7, -5, -1, 0, 2, 5, 2**63 - 1], repeat=2)))
KEYS = [
    *("lo:hi, 0, 0", "1, lo:, 2", "-1, -2, :hi", "lo:hi:2, 1, 1", "0, lo:hi:-1, 0"),
    *("0, 0, lo::-2", "0, :hi:-3, 1", "..., lo:hi][1, 2", "::-1][lo:hi][:, 1:, ::2][:, 0, -1"),
    *("2, ..., 3", "1][1:-1, lo:hi][-1", "1, 1, lo:hi:9"),
]
SOURCE = """
@pk.function
def digest(part):
    total = len(part)
    for each in part:
        total = total * 131 + each
    return total

@pk.workunit
def work(i, a, bounds, out):
    lo, hi = bounds[i]
"""


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_kind_of_slice(space, tmp_path, order):
    lines = (f"    out[i, {k}] = digest(a[{key}])\n" for k, key in enumerate(KEYS))
    work = load_module(tmp_path, SOURCE + "".join(lines)).work
    a = np.arange(125).reshape(5, 5, 5).copy(order)
    found, expected = np.zeros((2, len(BOUNDS), len(KEYS)), int)
    for i in range(len(BOUNDS)):
        work(i, a, BOUNDS, expected)
    pk.parallel_for(len(BOUNDS), work, a=a, bounds=BOUNDS, out=found)
    np.testing.assert_array_equal(found, expected)


@pk.workunit
def peel(i, a):
    part = a[i, :]
    while part.extent(0) > 1:
        part[0] += part.size
        part = part[1:] if i % 2 else part[::-1][:-1]


def test_a_subview_may_change_from_pass_to_pass(space):
    found, expected = np.zeros((2, 4, 6), int)
    pk.parallel_for(4, peel, a=found)
    for i, part in enumerate(expected):
        while len(part) > 1:
            part[0] += part.size
            part = part[1:] if i % 2 else part[::-1][:-1]
    np.testing.assert_array_equal(found, expected)


@pk.workunit
def beyond(i, a, k):
    a[1:3][k] = 1


@pytest.mark.parametrize("k", [2, -3])
def test_an_index_is_checked_against_the_subview(space, k):
    a = np.zeros(9)
    with pytest.raises(IndexError, match="size 2"):
        pk.parallel_for(1, beyond, a=a, k=k)
    assert not a.any()
