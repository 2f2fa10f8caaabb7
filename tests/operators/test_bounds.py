import numpy as np
import pytest
from support import assert_same

import pkport as pk

V = np.arange(1.0, 101.0)
VECTOR = ["v=float64[L:1000]"]
GATHER = [*VECTOR, "k=int64[P:1000]"]


@pytest.mark.parametrize(
    ("ir", "index", "name"),
    [
        ("y[L] = v[L - 1]", -1, "v"),
        ("y[L] = v[L + 1]", 100, "v"),
        ("y[L] = v[L] + v[-1]", -1, "v"),
        ("y[L] = v[L - 1].when(L < 50, 0)", -1, "v"),
        ("y[L] +=! v[L - K] where K in 2", -1, "v"),
        ("y[] +=! v[I - 1] where I in L", -1, "v"),
        ("t[L] = 1.0 * L; y[L] = t[L - 1] + v[L]", -1, "t"),
    ],
)
def test_an_unguarded_read_out_of_range_raises(run, ir, index, name):
    problem = f"index {index} is out of bounds for axis 0 of '{name}' with size 100"
    with pytest.raises(IndexError, match=problem) as caught:
        run(pk.export(ir, VECTOR), V)
    assert "line 1, column" in str(caught.value)


@pytest.mark.parametrize("bad", [-1, 100, -(2**63)])
@pytest.mark.parametrize("place", [3, 66])
def test_an_index_from_data_neither_wraps_nor_overruns(run, bad, place):
    k = np.arange(67)
    k[place] = bad
    with pytest.raises(IndexError, match=rf"(?s)index {bad} is out of bounds.*column 14"):
        run(pk.export("y[P] = exp(v[k[P]])", GATHER), V, k)


@pytest.mark.parametrize(
    "ir",
    [
        "y[P] = v[k[P]].when(0 <= k[P] < L, 0)",
        "y[P] = v[k[P]].when([k[P] >= 0, k[P] < L, v[k[P]] > 0], 0)",
        "y[P] = (0).when(k[P] < 0 or k[P] >= L or v[k[P]] < 0, v[k[P]])",
    ],
)
def test_a_guarded_read_touches_no_memory(run, ir):
    k = np.tile([5, 2**45, -(2**45), 99, -1, 100, 0], 9)
    assert_same(run(pk.export(ir, GATHER), V, k), np.tile([6.0, 0, 0, 100, 0, 0, 1], 9))


def test_concatenation_reads_each_part_only_within_it(run):
    join = pk.export(
        "y[I] = v[I].when(I < L, w[I - L]) where I in L + M", [*VECTOR, "w=float64[M:9]"]
    )
    for cut in 0, 37, 100:
        assert_same(run(join, V[:cut], V[cut:]), V)


def test_integer_division_by_zero_raises_unless_it_is_guarded(run):
    k, inputs = np.array([2, 0, -2]), ["k=int64[P:8]"]
    assert_same(run(pk.export("y[P] = (7 // k[P]).when(k[P] != 0, 0)", inputs), k), [3, 0, -4])
    with pytest.raises(ZeroDivisionError, match="column 10"):
        run(pk.export("z[P] = 7 // k[P]", inputs), k)
