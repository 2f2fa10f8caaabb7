"""An update that every item makes to one element is refused. What only looks like one is not."""

import numpy as np
import pytest
from support import load_module

import pkport as pk


def kernel_of(folder, body, indexes="i"):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return load_module(folder, f"@pk.workunit\ndef kernel({indexes}, out, m):\n{lines}").kernel


@pytest.mark.parametrize(
    "body",
    [
        "out[0] += i",
        "out[m + 1] = max(out[m + 1], i)",
        "old = out[0]\nnew = old + i\nout[0] = new",
        "for k in range(m):\n    out[k] += i",
        "if m > 0:\n    out[-1] -= 1",
    ],
)
def test_an_update_of_one_element_by_every_item_is_refused(parallel_space, body, tmp_path):
    out = np.zeros(20)
    with pytest.raises(pk.DataRaceError, match=r"'out'.*parallel_reduce.*atomic"):
        pk.parallel_for(20, kernel_of(tmp_path, body), out=out, m=2)
    assert not out.any()


@pytest.mark.parametrize(
    ("body", "total"),
    [
        ("if i == 3:\n    out[0] += 1", 1),
        ("if i:\n    return\nout[0] += 1", 1),
        ("if m < 0:\n    out[0] += 1", 0),
        ("for k in range(i, i + 1):\n    out[k] += 1", 20),
        ("k = 0\nwhile k < i:\n    k += 1\nout[k] += 1", 20),
        ("out[0] = 7", 7),
    ],
)
def test_a_legal_look_alike_runs(parallel_space, body, total, tmp_path):
    out = np.zeros(20)
    pk.parallel_for(20, kernel_of(tmp_path, body), out=out, m=2)
    assert out.sum() == total


@pytest.mark.parametrize("count", [0, 1])
def test_a_lone_item_races_with_nothing(parallel_space, count, tmp_path):
    out = np.zeros(1)
    pk.parallel_for(count, kernel_of(tmp_path, "out[0] += m"), out=out, m=2)
    assert out[0] == 2 * count


def test_the_serial_space_may_update_one_element(tmp_path):
    out = np.zeros(1)
    policy = pk.RangePolicy(pk.Serial, 0, 20)
    pk.parallel_for(policy, kernel_of(tmp_path, "out[0] += m"), out=out, m=2)
    assert out[0] == 40


def test_a_race_along_one_axis_names_that_index(parallel_space, tmp_path):
    kernel, out = kernel_of(tmp_path, "out[i] += m", "i, j"), np.zeros(4)
    pk.parallel_for(pk.MDRangePolicy([0, 0], [4, 1]), kernel, out=out, m=2)
    assert out.tolist() == [2] * 4
    with pytest.raises(pk.DataRaceError, match="every value of 'j'"):
        pk.parallel_for(pk.MDRangePolicy([0, 0], [4, 2]), kernel, out=out, m=2)


def test_a_race_is_found_through_long_chains_of_temporaries(parallel_space, tmp_path):
    body = "a = m\nb = m\n" + "a = a ^ 1\nb = b ^ 1\n" * 400 + "out[a] = out[b] + i"
    with pytest.raises(pk.DataRaceError):
        pk.parallel_for(20, kernel_of(tmp_path, body), out=np.zeros(4), m=2)


def test_one_array_under_two_names_is_refused(parallel_space):
    @pk.workunit
    def smooth(i, j, new, old):
        new[i, j] = old[i, j] + old[i - 1, j - 1] + old[i, j - 1]

    @pk.workunit
    def copy(i, new, old):
        new[i] = old[i]

    grid, line = pk.ones((6, 6)), pk.arange(9.0)
    with pytest.raises(pk.DataRaceError, match="'new' and 'old' are the same memory"):
        pk.parallel_for(pk.MDRangePolicy([1, 1], [6, 6]), smooth, new=grid, old=grid)
        pk.fence()
    with pytest.raises(pk.DataRaceError, match="same memory"):
        pk.parallel_for(7, copy, new=line[2:], old=line[:7])
        pk.fence()
    assert float(pk.sum(grid)) == 36 and line.to_numpy().tolist() == [*range(9)]


def test_arrays_that_overlap_where_no_two_items_meet_are_not_refused(parallel_space):
    @pk.workunit
    def ahead(i, new, old):
        new[i] = old[i + 1]

    for count, new, old in [
        (4, slice(0, None, 2), slice(1, None, 2)),
        (4, slice(None), slice(3, None)),
        (9, slice(1, None), slice(None)),
        (1, slice(None), slice(None)),
    ]:
        line, expected = pk.arange(12.0), np.arange(12.0)
        pk.parallel_for(count, ahead, new=line[new], old=line[old])
        expected[new][:count] = expected[old][1 : count + 1].copy()
        assert line.to_numpy().tolist() == expected.tolist()


def test_each_launch_is_judged_by_its_own_range_and_arguments(parallel_space, tmp_path):
    kernel, out = kernel_of(tmp_path, "out[i * m] = out[i * m] / 2 + i"), np.zeros(40)
    for count, m in [(20, 1), (20, 2), (1, 0), (9, 1), (8, 1), (20, 1), (20, 1)]:
        pk.parallel_for(count, kernel, out=out, m=m)
        with pytest.raises(pk.DataRaceError):
            pk.parallel_for(20, kernel, out=out, m=0)
