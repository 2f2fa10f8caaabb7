"""`v[i]` is a 0-D View that works wherever a number does."""

import itertools
import math
import operator
import struct
import warnings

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


DTYPES = "?", "b", "B", "h", "i", "I", "l", "L", "e", "f", "d", "F", "D"
PYTHON_NUMBERS = True, 0, -1, 3, 200, 2**31, 2**53 + 1, 2**63, -(2**63), 2**70, 0.1, -0.0, 1e300, 2j
BINARY = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift pow lt le eq ne gt ge"


def edge_values(code):
    dtype = np.dtype(code)
    if dtype.kind in "iu":
        return np.array([0, 3, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.array([-0.0, 0.1, -7.5, np.inf, np.nan] if dtype.kind in "fc" else [0, 1], dtype)


def outcome(function, *operands):
    """The dtype and the text of the result, or the class of the error or the warning."""
    with warnings.catch_warnings(action="error"):
        try:
            result = np.asarray(function(*operands))
        except Exception as error:
            return type(error)
    return result.dtype, str(result.ravel().tolist())


@pytest.mark.parametrize("name", [*BINARY.split(), "neg", "pos", "abs", "invert"])
def test_an_operator_on_elements_gives_what_it_does_on_arrays(name):
    function = getattr(operator, name)
    vectors = [pk.asarray(edge_values(code)) for code in DTYPES]
    pairs = [(v[k], v[k : k + 1]) for v in vectors for k in range(len(v))]
    pairs += [(number, number) for number in PYTHON_NUMBERS]
    for operands in itertools.product(pairs, repeat=2 if name in BINARY.split() else 1):
        elements, arrays = zip(*operands, strict=True)
        if any(isinstance(x, pk.View) for x in arrays):
            assert outcome(function, *elements) == outcome(function, *arrays), elements


@pytest.mark.parametrize("code", DTYPES)
def test_a_number_is_stored_as_numpy_stores_it(code):
    def store(array, key, value):
        array[key] = value
        return array

    scalars = [x for other in DTYPES for x in edge_values(other)]
    for value in *PYTHON_NUMBERS, *scalars:
        if np.iscomplexobj(value) and code not in "FD":
            continue
        expected = outcome(store, np.zeros((2, 2), code), (1, -2), value)
        element = pk.asarray([value])[0] if isinstance(value, np.generic) else value
        for key, x in itertools.product([(1, -2), (pk.asarray([1]), 0)], [value, element]):
            assert outcome(store, pk.zeros((2, 2), dtype=code), key, x) == expected, (key, x)


def test_an_element_keeps_what_is_written_to_its_memory():
    element = pk.asarray([1.5])[0]
    element.data[()] = 2.5
    assert (float(element), (element + 1).item()) == (2.5, 3.5)
    element[...] = 4
    assert (float(element), element.shape, element.dtype) == (4.0, (), pk.float64)


@pytest.mark.parametrize("key", [3, -4, 2**63, 2**70, (0, 0), np.uint64(2**64 - 1)], ids=repr)
def test_an_index_out_of_range_is_refused(key):
    view = pk.zeros(3)
    with pytest.raises((IndexError, OverflowError)):
        view[key]
    with pytest.raises((IndexError, OverflowError)):
        view[key] = 1.0
    assert not view.any()


def test_a_read_only_element_is_not_written():
    array = np.zeros((2, 2))
    array.flags.writeable = False
    for target, key in (pk.asarray(array), (0, 0)), (pk.asarray(array)[0], 0):
        with pytest.raises(ValueError, match="read-only"):
            target[key] = 1.0


@pytest.mark.parametrize("step", [1, -1, 2])
def test_a_row_is_its_matrixs_memory_before_and_after_it_has_an_array(step):
    array = np.arange(12, dtype=np.int32).reshape(3, 4)
    matrix = pk.asarray(array)[:, ::step]
    matrix.trait = pk.Atomic
    row, expected = matrix[-2], array[-2, ::step]
    del matrix
    for value in 50, 60:
        row[-1], expected[0] = value, -value
        assert expected[-1] == value
        assert (row.shape, row.dtype, row.trait) == (expected.shape, pk.int32, pk.Atomic)
        assert [int(row[k]) for k in range(len(row))] == expected.tolist()
        assert np.shares_memory(row.data, array)
        assert row.data.strides == expected.strides
    with pytest.raises(IndexError):
        pk.asarray(array)[3]


def test_a_row_waits_for_the_fused_calls_that_write_its_matrix():
    matrix = pk.zeros((2, 3))
    first, second = matrix[0], matrix[1]

    @pk.fuse
    def step(m):
        m += 1.0
        seen = float(first[0])
        m *= 3.0
        second[0] = seen
        return m + 1.0

    assert_same(step(matrix), [[4.0, 4.0, 4.0], [2.0, 4.0, 4.0]])
