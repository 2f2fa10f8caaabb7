"""`v[i]` is a 0-D View that works wherever a number does."""

import math
import struct

import numpy as np
import pytest
from support import assert_same

import pkport as pk


@pytest.fixture(autouse=True)
def on_the_host():
    pk.set_default_space(pk.OpenMP)


NUMBER_USES = {
    "arithmetic": lambda x: (x + 1, 1 - x, x * x, 7 / x, x // 2, x % 2, x**2, 2**x, -x, abs(x)),
    "divmod": lambda x: (divmod(x, 2), divmod(7, x)),
    "comparisons": lambda x: (bool(x < 3), bool(x >= 3), bool(x == x), bool(x != 2), bool(x)),
    "conversions": lambda x: (int(x), float(x), complex(x), x.item()),
    "rounding": lambda x: (round(x), round(x, 1), math.floor(x), math.ceil(x)),
    "math": lambda x: (math.sqrt(x), math.isclose(x, 3), math.fsum([x, x])),
    "builtins": lambda x: (sum([x, x]), max(x, 1), sorted([5, x, 1])),
    "text": lambda x: (str(x), f"{x}", f"{x:8.3f}", "%.2f" % x),  # noqa: UP031
    "struct": lambda x: struct.pack("d", x),
    "hash": lambda x: (hash(x), {3: "int", 2.75: "float"}[x]),
    "numpy": lambda x: (np.sqrt(x), (np.ones(2) * x).tolist(), np.array([x, x]).tolist()),
}
INTEGER_USES = {
    "range": lambda x: list(range(x)),
    "index": lambda x: ("abcde"[x], "abcde"[:x], np.arange(5)[x], pk.asarray([5, 6, 7, 8])[x]),
    "shape": lambda x: (np.zeros(x).shape, pk.View([x]).shape),
    "repeat": lambda x: (str([0] * x), str(x * (1, 2)), x * "ab"),
    "bits": lambda x: (x & 1, 4 | x, x ^ 1, x << 2, 64 >> x, ~x, hex(x), f"{x:03d}"),
    "struct": lambda x: struct.pack("i", x),
}


@pytest.mark.parametrize("use", NUMBER_USES)
@pytest.mark.parametrize("value", [np.int32(3), np.float64(2.75), np.float32(2.75)], ids=repr)
def test_an_element_acts_as_its_numpy_scalar(value, use):
    assert NUMBER_USES[use](pk.asarray([value])[0]) == NUMBER_USES[use](value)


@pytest.mark.parametrize("use", INTEGER_USES)
def test_an_integer_element_indexes_and_counts(use):
    assert INTEGER_USES[use](pk.asarray([3])[0]) == INTEGER_USES[use](3)


def test_an_element_is_a_rank_0_view_that_holds_a_copy():
    view = pk.asarray([1, 2], dtype=pk.int16)
    element = view[0]
    view[0], view[1] = view[1], view[0]
    assert isinstance(element, pk.View)
    assert_same(element, np.int16(1))
    assert_same(view, np.int16([2, 1]))
    assert type(view.data[0]) is np.int16


def test_an_augmented_assignment_rebinds_an_element():
    view = pk.asarray([1])
    total = first = view[0]
    total += 0.5
    assert (total.item(), first.item(), view.data[0]) == (1.5, 1, 1)


def test_a_float_element_is_no_index():
    with pytest.raises(TypeError):
        range(pk.asarray([2.0])[0])


def test_many_elements_are_not_one_number():
    with pytest.raises(TypeError, match=r"shape \(2,\)"):
        float(pk.View([2]))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(pk.View([2]))


def test_elements_are_counts_and_scalar_arguments(space):
    @pk.workunit
    def scale(i, out, factor, shift: int):
        out[i] = factor * i + shift

    out, numbers = np.zeros(4), pk.asarray([3, 10])
    pk.parallel_for(numbers[0], scale, out=out, factor=pk.asarray([0.5])[0], shift=numbers[1])
    assert_same(out, [10, 10.5, 11, 0])
