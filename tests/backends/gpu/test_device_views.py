"""A View on a GPU behaves as a NumPy array does."""

import copy
import operator
import pickle

import numpy as np
import pytest
from backends.cuda.kit import count
from backends.gpu.kit import FIRST, KIND, MEMORY, SPACE, add_one, on_gpu
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.gpu

DTYPES = ["?", "i1", "u2", "i4", "u8", "f4", "f8", "c8", "c16"]


def pair(shape=(4, 5, 6), layout=pk.LayoutLeft):
    array = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    view = pk.View(shape, pk.float64, MEMORY, layout)
    view.from_numpy(array)
    return view, array


def random_key(rng, shape):
    def end(extent):
        return None if rng.random() < 0.6 else int(rng.integers(-extent - 1, extent + 2))

    key = [
        int(rng.integers(-extent, extent))
        if extent and rng.random() < 0.25
        else slice(end(extent), end(extent), int(rng.choice([1, 1, 2, 3, -1, -2])))
        for extent in shape
    ]
    if rng.random() < 0.3:
        start = rng.integers(len(key) + 1)
        key[start : start + rng.integers(3)] = [...]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def scattered(rng, shape, place):
    """Random values with odd strides, on the host or a GPU, and NumPy's own copy of them."""
    whole = rng.integers(1, 99, [2 * extent for extent in shape]).astype(np.float64)
    whole = whole.copy(rng.choice(["C", "F"]))
    steps = rng.choice([1, 2, -2], len(shape))
    key = (
        *(slice(n) if s == 1 else slice(None, None, s) for n, s in zip(shape, steps, strict=True)),
        ...,
    )
    return pk.to_device(whole, place)[key], whole[key].copy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (7,), (2, 3), (1, 2) * 4], ids=str)
def test_a_view_starts_as_zeros_and_keeps_what_it_is_given(shape, dtype):
    view = pk.View(shape, np.dtype(dtype), space=MEMORY)
    assert (view.space, str(view.device), view.layout) == (MEMORY, str(FIRST), pk.LayoutLeft)
    assert_same(view.to_numpy(), np.zeros(shape, dtype))
    values = np.random.default_rng(0).integers(0, 100, shape).astype(dtype, order="F")
    view.from_numpy(values)
    assert_same(view.to_numpy(), values)


def test_the_default_space_decides_where_new_views_go():
    for space, where in (SPACE, str(FIRST)), (pk.OpenMP, "cpu"):
        pk.set_default_space(space)
        made = pk.View([2]), pk.zeros(2), pk.ones(2), pk.full(2, 1.0), pk.asarray([1.0])
        assert {str(view.device) for view in made} == {where}
        assert str(pk.asarray(np.zeros(2)).device) == "cpu"
        assert str(pk.ones(2, device=KIND).device) == str(FIRST)


@pytest.mark.parametrize("layout", [pk.LayoutLeft, pk.LayoutRight])
def test_slices_of_slices_read_as_numpys_do(layout):
    rng, (view, array) = np.random.default_rng(1), pair(layout=layout)
    for _ in range(150):
        first = random_key(rng, array.shape)
        assert_same(view[first], array[first])
        if array[first].ndim:
            second = random_key(rng, array[first].shape)
            assert_same(view[first][second], array[first][second])


@pytest.mark.parametrize("place", ["cpu", KIND])
def test_assignment_changes_what_numpys_does(place):
    rng, (view, array) = np.random.default_rng(2), pair()
    for _ in range(100):
        key = random_key(rng, array.shape)
        shape = [1 if rng.random() < 0.2 else n for n in array[key].shape][rng.integers(2) :]
        view[key], array[key] = scattered(rng, shape, place)
        assert_same(view, array)


@pytest.mark.parametrize(
    "key",
    [
        [2, 0],
        ([0, 1], slice(None), [3, 4]),
        np.array([True, False, True, False]),
        np.int8(-1),
        True,
    ],
    ids=str,
)
def test_other_kinds_of_index_work_too(key):
    view, array = pair()
    assert_same(view[key], array[key])
    assert view[key].space is MEMORY
    view[key] = array[key] = -1
    assert_same(view, array)


def test_a_view_on_a_gpu_can_be_the_index():
    view, array = pair((6,))
    assert_same(view[view > 2], array[array > 2])
    assert_same(view[on_gpu([4, 1])], array[[4, 1]])
    assert view[on_gpu(3)] == 3


@pytest.mark.parametrize("key", [4, (0, -6), (0, 0, 0, 0), 1.0, (..., ...), slice(0, 1, 0), "a"])
def test_a_bad_index_raises_what_numpy_raises(key):
    view, array = pair()
    with pytest.raises((IndexError, ValueError)) as expected:
        array[key]
    with pytest.raises(expected.type):
        view[key]
    with pytest.raises(expected.type):
        view[key] = 0


@pytest.mark.parametrize(
    ("key", "value"),
    [(0, 300), (..., [1, 2]), (0, 1j), (0, float("nan")), (0, [1, 2]), (..., "a"), (0, None)],
)
def test_a_bad_value_raises_what_numpy_raises_and_changes_nothing(key, value):
    with pytest.raises((OverflowError, TypeError, ValueError)) as expected:
        np.zeros(3, np.int8)[key] = value
    view = pk.View([3], pk.int8, MEMORY)
    with pytest.raises(expected.type):
        view[key] = value
    assert list(view) == [0, 0, 0]


@pytest.mark.parametrize("value", [2.9, np.float32(-2.9), np.int64(100), True, np.array(7.5), "12"])
def test_an_assigned_element_is_converted_as_numpy_converts_it(value):
    view, array = pk.View([2], pk.int8, MEMORY), np.zeros(2, np.int8)
    view[1] = array[1] = value
    assert_same(view, array)


def test_overlapping_assignment_reads_before_it_writes():
    view, array = pair((700,))
    for each in view, array:
        each[1:] = each[:-1]
        each[:] = each[::-1]
        each[2:] += each[:-2]
    assert_same(view, array)


def test_an_element_is_a_number_and_a_copy():
    view, _ = pair((4,))
    element = view[2]
    view[2] += 5
    assert (element, view[2], f"{view[3]:.1f}", list(view), 7 in view) == (
        2,
        7,
        "3.0",
        [0, 1, 7, 3],
        True,
    )
    assert (str(view), repr(view)) == ("[0. 1. 7. 3.]", f"View([0., 1., 7., 3.], float64, {FIRST})")


def test_data_is_a_read_only_copy_that_can_be_assigned():
    view, _ = pair((3,))
    with pytest.raises(ValueError, match="read-only"):
        view.data[0] = 1
    with pytest.raises(ValueError, match="cannot share"):
        np.asarray(view, copy=False)
    view.data = np.array([3, 2, 1])
    pk.parallel_for(3, add_one, x=view)
    assert_same(view.data, [4.0, 3.0, 2.0])


@pytest.mark.simulated
def test_indexing_copies_only_what_it_needs():
    view, _ = pair((100, 100))
    down, up = count("bytes_to_host"), count("bytes_to_device")
    view[3, 4], view[5, ::10].data
    view[7, 8], view[::2] = 1, 2
    assert (count("bytes_to_host") - down, count("bytes_to_device") - up) == (88, 8)


@pytest.mark.parametrize("target", ["cpu", KIND])
@pytest.mark.parametrize("source", ["cpu", KIND])
def test_deep_copy_takes_any_strides(target, source):
    rng = np.random.default_rng(3)
    for _ in range(15):
        shape = rng.integers(0, 5, rng.integers(3))
        (to, _), (origin, values) = scattered(rng, shape, target), scattered(rng, shape, source)
        pk.deep_copy(to, origin)
        assert_same(to, values)


def test_deep_copy_converts_fills_and_refuses():
    view, _ = pair((3,))
    pk.deep_copy(view, np.array([1, 2, 3], ">i2"))
    pk.deep_copy(view[1:], 7)
    assert_same(view, [1.0, 7.0, 7.0])
    with pytest.raises(ValueError, match="shapes differ"):
        pk.deep_copy(view, np.zeros(4))
    with pytest.raises(TypeError, match="does not fit"):
        pk.deep_copy(np.zeros(3, int), view)
    with pytest.raises(ValueError, match="read-only"):
        pk.deep_copy(view.data, view)


def test_a_mirror_is_alike_and_on_the_host():
    view, array = pair()
    mirror = pk.create_mirror_view(view)
    assert (mirror.space, mirror.layout) == (pk.HostSpace, view.layout)
    pk.deep_copy(mirror, view)
    assert_same(mirror, array)
    assert pk.create_mirror_view(mirror) is mirror
    assert pk.create_mirror_view(mirror, MEMORY).device == view.device
    assert view.to_device(KIND) is view
    assert view.to_device("cpu").space is pk.HostSpace


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda v: pickle.loads(pickle.dumps(v)),
        lambda v: pk.asarray(v, copy=True),
    ],
)
def test_a_duplicate_is_on_the_gpu_and_has_its_own_memory(duplicate):
    view, array = pair()
    twin = duplicate(view[::-1, 1, ::2])
    view.fill(0)
    assert twin.device == view.device
    assert_same(twin, array[::-1, 1, ::2])


def test_resizing_and_converting_keep_the_values_on_the_gpu():
    view, array = pair((3, 4))
    row = view[0]
    view.resize(0, 5)
    view.resize(1, 2)
    view.set_precision(pk.int16)
    assert view.space is MEMORY
    assert_same(view, np.pad(array[:, :2], [(0, 2), (0, 0)]).astype(np.int16))
    assert_same(row, array[0])


@pytest.mark.parametrize("name", ["add", "truediv", "floordiv", "lt", "isub", "imul"])
def test_operators_give_numpys_answers_on_the_gpu(name):
    rng, apply = np.random.default_rng(4), getattr(operator, name)
    for shape, place in ((3, 5), KIND), ((5,), KIND), ((3, 1), "cpu"), ((), KIND):
        (x, a), (y, b) = scattered(rng, (3, 5), KIND), scattered(rng, shape, place)
        result = apply(x, y)
        assert result.space is MEMORY
        assert_same(result, apply(a, b))
        assert_same(x, a)


def test_numpy_on_the_left_of_an_operator_gives_the_same_values():
    view, array = pair((3,))
    assert_same(np.ones(3) - view, 1 - array)
    assert_same(2 - view, 2 - array)


def test_array_functions_stay_where_their_arguments_are():
    pk.set_default_space(pk.OpenMP)
    view, array = pair((3, 4))
    results = [
        (pk.ones_like(view), np.ones_like(array)),
        (pk.equal(view[:, ::-2], 3), array[:, ::-2] == 3),
        (pk.asarray(view, dtype=pk.int8), array.astype(np.int8)),
        (pk.full((2,), view[1, 1, ...], device=KIND), np.full(2, 5.0)),
    ]
    for result, expected in results:
        assert result.space is MEMORY
        assert_same(result, expected)
    with pytest.raises(ValueError, match="copy is False"):
        pk.asarray(view, device="cpu", copy=False)


@pytest.mark.parametrize("space", [pk.OpenMP, pk.Serial, pk.Debug])
def test_a_host_space_refuses_a_view_on_a_gpu(space):
    with pytest.raises(pk.DeviceError, match=rf"'x' is on {FIRST.title}.*to_device\('cpu'\)"):
        pk.parallel_for(pk.RangePolicy(space, 0, 2), add_one, x=on_gpu([1.0, 2.0]))
