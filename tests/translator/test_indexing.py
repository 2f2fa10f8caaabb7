"""Subscripts, shapes and iteration on Views."""

import numpy as np
import pytest
from translator.oracle import same_as_python, workunit

import pkport as pk


def test_every_spelling_of_a_subscript_finds_the_element(space):
    @pk.workunit
    def read(i, out, a, narrow):
        row, key = a[i], (i, 1, 2)
        out[i, 0] = a[i, 1, 2]
        out[i][1] = a[i][1][2] + a[i, 0][1] + a[i][1, 0]
        out[i, 2] = row[0, 2] + a[key]
        out[i, -1] = a[-i, -1, -3] + a[narrow[i], np.uint64(1), 0]
        target = out[i]
        target[3] += row[1][1]

    a = np.arange(43 * 6.0).reshape(43, 2, 3)
    same_as_python(read, out=np.zeros((43, 5)), a=a, narrow=np.arange(-21, 22, dtype=np.int8))


def test_len_shape_and_extent_follow_each_launch(space):
    @pk.workunit
    def measure(i, out, a):
        rows, columns = a.shape
        out[0], out[1], out[2], out[3] = len(a), len(a[0]), rows, columns
        out[4], out[5], out[6] = a.extent(0), a.extent(i + 1), a[0].shape[-1]
        out[7], out[8], out[9] = a.size, a.ndim, a.rank()

    for m, n in (3, 4), (7, 1):
        out = np.zeros(10, int)
        pk.parallel_for(1, measure, out=out, a=pk.View([m, n], pk.double))
        assert out.tolist() == [m, n, m, n, m, n, n, m * n, 2, 2]


def test_loops_go_through_views(space):
    @pk.workunit
    def visit(i, out, a, weights):
        for x in a[i]:
            out[i, 0] += x
        for k, (x, weight) in enumerate(zip(reversed(a[i]), weights, strict=False)):
            out[i, 1] += k * x * weight
        for row in a:
            first, _, last = row
            out[i, 2] += first * last

    a = np.arange(43 * 3.0).reshape(43, 3)
    same_as_python(visit, out=np.zeros((43, 3)), a=a, weights=np.array([2, 3]))


def test_a_rank_0_view_is_a_number(space):
    @pk.workunit
    def scale(i, out, factor):
        out[()] = factor * 2 + factor[()] + min(factor, 9) + int(factor)

    out = np.zeros(())
    pk.parallel_for(1, scale, out=out, factor=np.array(1.5))
    assert out == 7


@pytest.mark.parametrize(
    ("access", "problem"),
    [
        ("a[i, 3]", "index 3 is out of bounds for axis 1 of 'a' with size 3"),
        ("a[i][-4]", "index -4 is out of bounds for axis 1 of 'a' with size 3"),
        ("a[np.uint64(2**64 - 1), 0]", f"index {2**64 - 1} is out of bounds for axis 0"),
    ],
)
def test_an_index_error_names_the_axis(space, tmp_path, access, problem):
    with pytest.raises(IndexError, match=problem):
        pk.parallel_for(2, workunit(tmp_path, "i, a", f"{access} = 1"), a=np.zeros((2, 3)))
