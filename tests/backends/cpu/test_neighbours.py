import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk


@pk.workunit
def count_hits(i, count, x):
    if x[i] > 0.5:
        count[0] += 1


def test_a_conditional_update_of_one_element_loses_nothing(compiled_space):
    count, x = np.zeros(1, int), np.random.default_rng(0).random(50_000)
    pk.parallel_for(len(x), count_hits, count=count, x=x)
    assert count[0] == (x > 0.5).sum()


@pk.workunit
def relax_in_place(i, j, u):
    u[i, j] = 0.5 * (u[i, j - 2] + u[i, j])


def test_reading_a_neighbour_that_another_item_writes_is_refused(parallel_space):
    u = np.ones((4, 9))
    with pytest.raises(pk.DataRaceError, match="second View"):
        pk.parallel_for(pk.MDRangePolicy([0, 2], [4, 9]), relax_in_place, u=u)
    assert (u == 1).all()


def test_neighbours_outside_the_range_are_no_race(space):
    u = np.arange(8.0).reshape(2, 4)
    pk.parallel_for(pk.MDRangePolicy([0, 2], [2, 4]), relax_in_place, u=u)
    assert u.tolist() == [[0, 1, 1, 2], [4, 5, 5, 6]]


@pk.workunit
def add_periodic(i, j, out, u, reach):
    out[i, j] += u[i - reach, j] + u[i, j - reach] + u[i, (j + 1) % u.shape[1]]


@pytest.mark.parametrize("reach", [1, 3, 20])
@pytest.mark.parametrize("shape", [(20, 21), (150, 333)])
def test_each_item_of_a_wrapping_stencil_runs_once(compiled_space, shape, reach):
    u = np.random.default_rng(0).integers(0, 99, shape)
    out = np.zeros_like(u)
    pk.parallel_for(pk.MDRangePolicy([0, 0], shape), add_periodic, out=out, u=u, reach=reach)
    assert_same(out, np.roll(u, reach, 0) + np.roll(u, reach, 1) + np.roll(u, -1, 1))


@pk.workunit
def add_rows(i, out, rows, which, width):
    for j in range(width):
        out[i, j] += rows[which[i], j]


def test_a_check_moved_out_of_a_loop_faults_only_if_the_loop_runs(space):
    out, rows = np.zeros((2, 3)), np.arange(6.0).reshape(2, 3)
    pk.parallel_for(2, add_rows, out=out, rows=rows, which=np.array([-1, 0]), width=3)
    assert_same(out, rows[::-1])
    pk.parallel_for(2, add_rows, out=out, rows=rows, which=np.array([0, 2]), width=0)
    with pytest.raises(IndexError, match="index 2"):
        pk.parallel_for(2, add_rows, out=out, rows=rows, which=np.array([0, 2]), width=3)


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "int16", "uint16", "float32"])
def test_vectors_convert_between_all_widths(tmp_path, monkeypatch, source):
    monkeypatch.setattr(
        "pkport.backends.cpu.vectorize.vectorize_and_jam.vectorizing_pays", lambda *_: True
    )
    names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64".split()
    outputs = {f"to_{name}": np.zeros(50, name) for name in names}
    stores = "".join(f"    {name}[i] = x[i]\n" for name in outputs)
    module = load_module(
        tmp_path, f"@pk.workunit\ndef convert(i, x, {', '.join(outputs)}):\n{stores}"
    )
    x = np.random.default_rng(0).integers(-(2**15), 2**15, 50).astype(source)
    x = abs(x) % 128 if source == "float32" else x
    launch = pk.prepare(
        pk.parallel_for, pk.RangePolicy(pk.OpenMP, 0, 50), module.convert, x=x, **outputs
    )
    assert "no lanes" not in launch.loop_tree()
    launch()
    for out in outputs.values():
        assert_same(out, x.astype(out.dtype))


@pk.workunit
def overwrite_thrice(i, count):
    if i == 5:
        old = count[0]
        for _ in range(3):
            count[0] = old + 1


def test_a_store_that_repeats_after_one_load_is_no_repeated_update(space):
    count = np.zeros(1, int)
    pk.parallel_for(40, overwrite_thrice, count=count)
    assert count[0] == 1
