"""What annotations convert, and what they require."""

import numpy as np
import pytest
from support import load_module
from translator.oracle import workunit

import pkport as pk


def test_an_annotation_converts_there_and_in_later_assignments(space):
    @pk.workunit
    def convert(i, out, n):
        k: int = 0.5 * n
        out[0] = k
        k = -2.9
        out[1] = k
        k += 0.5
        out[2] = k
        single: pk.float = 0.1
        wide: float = 0.1
        out[3], out[4] = single, wide
        byte: np.uint8 = n + 250
        flag: bool = n
        out[5], out[6] = byte, flag
        later: int
        later, other = 3.7, 3.7
        out[7] = later + other
        out[8] = (later := 1.5)
        for later in (4.5,):
            out[9] = later
        k: double = 0.25
        big: int = 2**40
        out[10] = k + big

    out = np.zeros(11)
    pk.parallel_for(1, convert, out=out, n=7)
    assert out.tolist() == [3, -2, -1, float(np.float32(0.1)), 0.1, 1, 1, 6.7, 1, 4, 2**40 + 0.25]


def test_an_int_parameter_stays_a_python_int_and_an_int_local_is_an_int64(space):
    @pk.workunit
    def scale(i: int, out, x, n: int):
        k: int = n
        out[0], out[1] = x[i] * n, x[i] * k

    out, x = np.zeros(2), np.float32([0.1])
    pk.parallel_for(1, scale, out=out, x=x, n=3)
    assert out.tolist() == [float(x[0] * 3), float(x[0]) * 3]


def test_parameters_indexes_and_results_convert(space):
    @pk.function
    def half(x: int) -> pk.float32:
        return x / 3

    @pk.workunit
    def convert(i: pk.double, out, x: pk.float32, n: float):
        out[0], out[1], out[2] = half(7.9), x, (n + i) ** -1

    out = np.zeros(3)
    pk.parallel_for(1, convert, out=out, x=0.1, n=4)
    assert out.tolist() == [float(np.float32(7 / 3)), float(np.float32(0.1)), 0.25]


def test_postponed_annotations_mean_the_same(space, tmp_path):
    source = """
        @pk.workunit
        def convert(i: "int", out: "pk.View1D[float]", x: "pk.float32"):
            k: "int" = 2.5
            out[i] = x + k
    """
    out = np.zeros(1)
    pk.parallel_for(1, load_module(tmp_path, source).convert, out=out, x=0.1)
    assert out[0] == float(np.float32(0.1)) + 2


def test_int_and_float_name_a_kind_of_view(space):
    @pk.workunit
    def copy(i, y: pk.View1D[float], x: pk.View2D[int]):
        y[i] = x[i, 0]

    for real, integer in (np.float32, np.int8), (np.float64, np.uint64):
        y = np.zeros(2, real)
        pk.parallel_for(2, copy, y=y, x=np.ones((2, 1), integer))
        assert y.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("annotation", "value", "error"),
    [
        ("pk.View1D[int]", np.zeros(1), TypeError),
        ("pk.View1D[pk.float32]", np.zeros(1), TypeError),
        ("pk.View2D", np.zeros(1), TypeError),
        ("np.ndarray", 1.0, TypeError),
        ("int", 1.5, TypeError),
        ("float", np.zeros(1), TypeError),
        ("float", 1j, TypeError),
        ("pk.int8", 128, OverflowError),
        ("pk.uint32", -1, OverflowError),
        ("int", 2**63, OverflowError),
    ],
)
def test_an_argument_that_breaks_its_annotation_is_named(space, tmp_path, annotation, value, error):
    with pytest.raises(error, match="'given'"):
        pk.parallel_for(1, workunit(tmp_path, f"i, given: {annotation}", "pass"), given=value)
        pk.fence()
