"""Each method of the host's sorts against NumPy's stable sort, bit for bit."""

import numpy as np
import pytest

import pkport as pk
from pkport.array.libraries import host_sort

N = 40_000


@pytest.fixture(autouse=True)
def short_buckets(monkeypatch, always_compile):
    monkeypatch.setattr(host_sort, "_LONG_LINE", 2**12)
    monkeypatch.setattr(host_sort, "_LEAST_BUCKET", 2**8)
    threads = pk.get_num_threads()
    pk.set_num_threads(3)
    yield
    pk.set_num_threads(threads)


def draw(kind, dtype):
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    anything = random.integers(0, 256, N * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "f":
        special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.0, -1.0]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    special = np.array(special, dtype)
    match kind:
        case "any":
            return np.where(random.random(N) < 0.02, random.choice(special, N), anything)
        case "special":
            return random.choice(special, N)
        case "narrow":
            return random.integers(3, 100, N).astype(dtype)
        case "constant":
            return np.full(N, special[0])
        case "ascending":
            return np.sort(anything)
        case "descending":
            return np.arange(N)[::-1].astype(dtype)
        case "close":  # which differ only in the bits that a word has no room for
            bits = np.ones(1, dtype).view(f"i{dtype.itemsize}") + random.integers(0, 100, N)
            values = bits.astype(f"i{dtype.itemsize}").view(dtype)
            return np.where(random.random(N) < 0.001, random.choice(special, N), values)


def check(x, axis=-1):
    for descending in False, True:
        order = np.argsort(np.flip(x, axis) if descending else x, axis, stable=True)
        order = x.shape[axis] - 1 - np.flip(order, axis) if descending else order
        np.testing.assert_array_equal(pk.argsort(x, axis=axis, descending=descending).data, order)
        result = pk.sort(x, axis=axis, descending=descending).data
        expected = np.take_along_axis(x, order, axis)
        np.testing.assert_array_equal(result, expected, strict=True)
        np.testing.assert_array_equal(
            np.signbit(result[result == 0]), np.signbit(expected[expected == 0])
        )


@pytest.mark.parametrize("dtype", ["f8", "i8", "u8", "u1"])
@pytest.mark.parametrize(
    "kind", ["any", "special", "narrow", "constant", "ascending", "descending", "close"]
)
def test_sorts_are_stable_for_any_data(kind, dtype):
    x = draw(kind, dtype)
    for shape in [N], [2, -1], [-1, 100]:
        check(x.reshape(shape))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_narrow_floats_sort_too(dtype):
    check(draw("any", dtype))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sorts_follow_any_axis_of_any_layout(axis):
    x = draw("any", "f8").reshape(100, 100, 4)
    for layout in x, np.asfortranarray(x), x[::-2, 1:], np.broadcast_to(x[0], x.shape):
        check(layout, axis)
    assert pk.sort(x, axis=axis).data.flags.c_contiguous
