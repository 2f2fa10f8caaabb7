"""An update that every item makes to one element is refused, unless nothing can be lost."""

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk


@pk.workunit
def total(i, out, x):
    out[0] += x[i]


@pytest.mark.parametrize(
    "update",
    [
        "out[0] += x[i]",
        "out[k] = out[k] * x[i]",
        "out[k + 1] = max(out[k + 1], x[i])",
        "old = out[-1]; out[-1] = old + 1",
        "for j in range(2): out[j] += x[i]",
        "add_to(out, x[i])",
    ],
)
def test_a_provable_race_is_refused(parallel_space, tmp_path, update):
    source = f"""
        @pk.function
        def add_to(cell, value):
            cell[0] += value

        @pk.workunit
        def racy(i, out, x, k):
            {update}
        """
    racy = load_module(tmp_path, source).racy
    with pytest.raises(pk.DataRaceError, match=r"parallel_reduce.*atomic") as caught:
        pk.parallel_for(2, racy, out=np.zeros(2), x=np.ones(2), k=0)
    assert isinstance(caught.value, pk.TranslationError)
    assert update in str(caught.value)


def test_a_race_along_one_axis_of_a_box_is_refused(parallel_space):
    @pk.workunit
    def row_sums(i, j, out, x):
        out[i] += x[i, j]

    out, x = np.zeros(3), np.ones((3, 3))
    pk.parallel_for(pk.MDRangePolicy([0, 0], [3, 1]), row_sums, out=out, x=x)
    assert_same(out, np.ones(3))
    with pytest.raises(pk.DataRaceError, match="'j'"):
        pk.parallel_for(pk.MDRangePolicy([0, 0], [3, 3]), row_sums, out=out, x=x)


@pytest.mark.parametrize("items", [0, 1])
def test_a_lone_item_cannot_race(space, items):
    out = np.zeros(1)
    pk.parallel_for(items, total, out=out, x=np.ones(1))
    assert out[0] == items


def test_serial_items_cannot_race():
    out = np.zeros(1)
    pk.parallel_for(pk.RangePolicy(pk.Serial, 0, 100), total, out=out, x=np.ones(100))
    assert out[0] == 100


def test_an_update_by_one_chosen_item_or_by_an_atomic_is_allowed(space):
    @pk.workunit
    def safe(i, out):
        if i == 5:
            out[0] += 1
        pk.atomic_add(out, [1], 1)

    out = np.zeros(2)
    pk.parallel_for(1000, safe, out=out)
    assert_same(out, [1.0, 1000.0])
