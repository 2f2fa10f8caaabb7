"""Special cases, errors and costs, which must be the same on both paths and on a GPU."""

import copy
import itertools
import math
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from support import assert_same, run_script

import pkport as pk
from pkport.ir.primitives import FUNCTIONS
from pkport.views import pool, small

inf, nan = math.inf, math.nan
SPECIAL = [0.0, -0.0, 0.5, 1.0, -1.0, -2.5, 3.0, inf, -inf, nan]
BINARY = "add atan2 copysign divide floor_divide hypot logaddexp multiply nextafter pow remainder"
UNARY = "abs acos atanh ceil exp expm1 log log1p log2 reciprocal round sign sqrt square tanh"


@pytest.fixture
def anywhere(parallel_space, either_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def numpy_meaning(name, *arrays):
    return small.quietly(small.meaning(name, *(pk.result_type(x) for x in arrays)), *arrays)


def assert_alike(actual, expected):
    actual = np.asarray(actual)
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(actual), part(expected), 1e-14, strict=True)
    if expected.dtype.kind == "f":
        assert_same(actual[expected == 0], expected[expected == 0])


@pytest.mark.parametrize("name", BINARY.split() + UNARY.split())
def test_kernels_have_the_special_cases_of_the_numpy_meaning(parallel_space, always_compile, name):
    arrays = np.array([*itertools.product(SPECIAL, repeat=1 + (name in BINARY.split()))]).T.copy()
    actual = getattr(pk, name)(*(pk.asarray(array.tolist()) for array in arrays))
    assert_alike(actual, numpy_meaning(name, *arrays))


@pytest.mark.parametrize("name", ["abs", "expm1", "log1p", "log2", "round", "sign"])
def test_complex_special_cases_agree_too(parallel_space, always_compile, name):
    z = np.array([complex(*pair) for pair in itertools.product(SPECIAL, repeat=2)])
    assert_alike(getattr(pk, name)(pk.asarray(z.tolist())), numpy_meaning(name, z))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            lambda: pk.asarray([inf, -inf, 1.0, -1.0]) // pk.asarray([2.0, 2.0, -inf, inf]),
            [inf, -inf, -0.0, -0.0],
        ),
        (lambda: pk.asarray([-inf, -0.0, 4.0]) ** 0.5, [inf, 0.0, 2.0]),
        (lambda: pk.asarray([-inf, -0.0]) ** pk.asarray([0.5]), [inf, 0.0]),
        (lambda: pk.tanh(pk.asarray([complex(inf, 2)])), [complex(1, 0.0)]),
        (lambda: pk.tanh(pk.asarray([complex(-inf, -2)])), [complex(-1, -0.0)]),
        (lambda: pk.tan(pk.asarray([complex(2, inf)])), [complex(0.0, 1)]),
        (lambda: pk.expm1(pk.asarray([complex(inf, 0), complex(-0.0, 0)])), [complex(inf, 0), 0j]),
        (lambda: pk.sign(pk.asarray([complex(inf, nan)])), [complex(nan, nan)]),
        (lambda: pk.log1p(pk.asarray([1e-20 + 0j])), [1e-20 + 0j]),
        (lambda: pk.asarray([-(2**31), -7], dtype=pk.int32) // -1, np.int32([-(2**31), 7])),
        (lambda: pk.asarray([2**32 - 1], dtype=pk.uint32) % (2**32 - 2), np.uint32([1])),
        (lambda: pk.sqrt(pk.asarray([4], dtype=pk.uint8)), np.float32([2])),
        (lambda: pk.asarray([1], dtype=pk.float32) * 1e300, np.float32([inf])),
        (lambda: pk.clip(pk.asarray([1, 9], dtype=pk.uint8), -5, 300), np.uint8([1, 9])),
        (lambda: pk.cumulative_sum(pk.asarray([-0.0, -0.0])), [-0.0, -0.0]),
        (lambda: pk.prod(pk.arange(0.0, 40000.0)), 0.0),
        (lambda: pk.cumulative_prod(pk.arange(0.0, 40000.0))[-1], 0.0),
        (lambda: pk.max(pk.asarray([1.0] * 50 + [nan] + [2.0] * 50)), nan),
        (lambda: pk.argmin(pk.asarray([1.0] * 50 + [nan, 0.0, nan] * 20)), 50),
        (lambda: pk.mean(pk.full((2,), 3e38, dtype=pk.float32)), np.float32(3e38)),
        (lambda: pk.std(pk.asarray([1e-24, -1e-24], dtype=pk.float32)), np.float32(1e-24)),
        (lambda: pk.mean(pk.full((9000, 2), 0.1, dtype=pk.float32), axis=0), np.float32([0.1] * 2)),
        (
            lambda: pk.cumulative_sum(pk.asarray([3e38, 3e38, -3e38], dtype=pk.float32))[2],
            np.float32(3e38),
        ),
        (
            lambda: pk.vecdot(*pk.asarray([[1e30, 1e30], [1e30, -1e30]], dtype=pk.float32)),
            np.float32(0),
        ),
        (lambda: pk.linspace(-10, 0, 4, dtype=pk.int64), [-10, -7, -4, 0]),
        (lambda: pk.transpose(pk.zeros((1, 2, 3)), (0, 2, 1)), np.zeros((1, 3, 2))),
        (lambda: pk.clip(pk.arange(2), 3, 1), [1, 1]),
        (lambda: pk.argmax(pk.full((100,), -inf)), 0),
        (lambda: pk.var(pk.asarray([1.0, 2.0]), correction=2), nan),
        (lambda: pk.mean(pk.zeros((0, 2)), axis=0), [nan, nan]),
        (lambda: pk.sum(pk.asarray([255, 255], dtype=pk.uint8)), np.uint64(510)),
        (
            lambda: pk.searchsorted(
                pk.asarray([2**62 + 1]), pk.asarray([2**62], dtype=pk.uint64), side="right"
            ),
            [0],
        ),
        (lambda: pk.linspace(-1e308, 1e308, 3), [-1e308, 0.0, 1e308]),
        (lambda: pk.isin(pk.asarray([1j, nan, 2]), pk.asarray([2, nan, 0j])), [False, False, True]),
        (lambda: pk.unique_values(pk.asarray([nan, 1.0, nan, 1.0])), [1.0, nan, nan]),
        (lambda: pk.tile(pk.ones((2,) * 5, dtype=pk.int8), (2,) * 5), np.ones((4,) * 5, np.int8)),
    ],
)
def test_results_at_the_edges(anywhere, call, expected):
    assert_same(call(), expected)


def test_floor_division_in_a_workunit_stays_pythons(space):
    @pk.workunit
    def divide(i, out, a, b):
        out[0], out[1] = a // b, pk.floor_divide(a, b)
        out[2], out[3] = pk.where(a < b, a, b), pk.astype(a + 0.5, pk.int8)

    pk.parallel_for(1, divide, out=(out := np.ones(4)), a=-1.0, b=inf)
    assert_same(out, [-1.0, -0.0, -1.0, 0.0])


def test_a_long_float32_sum_loses_nothing():
    assert (
        float(pk.sum(pk.broadcast_to(pk.ones((), dtype=pk.float32, device="cpu"), (2**25,))))
        == 2**25
    )


def test_results_do_not_depend_on_the_threads():
    x = pk.asarray(np.random.default_rng(0).normal(size=(700, 1100)))
    runs = []
    for threads in 1, 2, 5:
        pk.set_num_threads(threads)
        results = *(pk.sum(x, axis=k) for k in (None, 0, 1)), pk.cumulative_sum(x.ravel())
        runs.append([np.asarray(result).tobytes() for result in results])
    assert runs[0] == runs[1] == runs[2]


def ones(*shape, dtype=None):
    return pk.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ones(2, 3) + ones(4), ValueError, r"add: shapes \(2, 3\) and \(4,\)"),
        (lambda: ones(2) & ones(2, dtype=pk.int8), TypeError, "bitwise_and .* float64 and int8"),
        (lambda: pk.atan2(ones(2, dtype=pk.complex64), 1), TypeError, "atan2 .* complex64 and int"),
        (lambda: ones(2, dtype=pk.int8) + 300, OverflowError, "300 .* int8"),
        (lambda: ones(2, dtype=pk.int8) // 0, ZeroDivisionError, "by zero"),
        (lambda: pk.arange(3) % pk.arange(3), ZeroDivisionError, "by zero"),
        (lambda: 2 ** (pk.arange(3) - 1), ValueError, "negative integer powers"),
        (
            lambda: pk.astype(ones(2, dtype=pk.complex64), pk.float32),
            TypeError,
            "complex64 to float32",
        ),
        (lambda: ones(2).__setitem__(..., ones(2) * 1j), TypeError, "complex128 to float64"),
        (lambda: pk.sum(ones(2, 3), axis=2), IndexError, r"axis 2 .* \(2, 3\)"),
        (lambda: pk.sum(ones(2, 3), axis=(0, -2)), ValueError, "repeat"),
        (lambda: pk.max(ones(0, 3), axis=0), ValueError, r"\(0, 3\) has no elements"),
        (lambda: pk.argmax(ones(2) * 1j), TypeError, "no order"),
        (lambda: pk.cumulative_sum(ones(2, 3)), ValueError, "needs an axis"),
        (lambda: pk.reshape(ones(2, 3), (4,)), ValueError, r"\(4,\).*\(2, 3\)"),
        (lambda: pk.reshape(ones(2, 3).T, (6,), copy=False), ValueError, "copy is False"),
        (lambda: pk.expand_dims(ones(2), axis=2), IndexError, r"\(2,\)"),
        (lambda: pk.expand_dims(ones(*[1] * 32), axis=0), ValueError, "at most 32"),
        (lambda: pk.squeeze(ones(2, 1), axis=0), ValueError, r"\(2, 1\)"),
        (lambda: pk.broadcast_to(ones(2), (3,)), ValueError, r"\(2,\) .* \(3,\)"),
        (lambda: pk.concat([ones(2, 3), ones(2, 4)]), ValueError, r"\(2, 3\) and \(2, 4\)"),
        (lambda: pk.stack([ones(2), ones(3)]), ValueError, r"\(2,\) and \(3,\)"),
        (lambda: ones(2, 3) @ ones(2, 3), ValueError, r"\(2, 3\) and \(2, 3\)"),
        (lambda: pk.vecdot(ones(1), ones(3)), ValueError, r"\(1,\) and \(3,\)"),
        (lambda: pk.linalg.inv(ones(2, 3)), pk.linalg.LinAlgError, r"square .* \(2, 3\)"),
        (lambda: pk.linalg.dgemm(1, ones(2, 3), ones(2, 3)), ValueError, "dgemm"),
        (lambda: pk.fft.rfft(ones(2) * 1j), TypeError, "complex128"),
        (lambda: ones(3)[pk.asarray([0, 3])].tolist(), IndexError, "index 3 .* axis 0 with size 3"),
        (lambda: ones(3)[ones(2) > 0], IndexError, "3.*2|2.*3"),
        (lambda: ones(3)[pk.asarray([2**64 - 1])].tolist(), IndexError, "out of bounds"),
        (lambda: ones(0, 3)[:, pk.asarray([5])], IndexError, "index 5"),
        (lambda: ones(3)[ones(2)], IndexError, "integer"),
        (lambda: pk.repeat(ones(2), pk.asarray([1, -1])), ValueError, "negative"),
        (lambda: pk.arange(0, 300, dtype=pk.int8), OverflowError, "int8"),
        (lambda: pk.arange(0, 1, 0), ValueError, "steps of 0"),
        (lambda: ones(2).T, ValueError, r"\(2,\)"),
        (lambda: ones(2).__array_namespace__(api_version="2019.1"), ValueError, "2019.1"),
        (lambda: pk.from_dlpack([1]), AttributeError, "list"),
        (lambda: pk.broadcast_to(ones(1), (3,)).__iadd__(1), ValueError, "read-only"),
    ],
)
def test_bad_input_is_named(anywhere, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_refused_update_changes_nothing(anywhere):
    x = pk.arange(2, 100)
    with pytest.raises(ZeroDivisionError):
        x //= pk.flip(pk.arange(98))
    with pytest.raises(IndexError):
        x[pk.asarray([0, 98])] = 0
    assert x.tolist() == [*range(2, 100)]


def test_small_host_arrays_wait_for_no_compiler():
    x = pk.asarray(np.arange(1.0, 101.0).reshape(10, 10))
    with pk.profile() as profile:
        y = pk.cumulative_sum(pk.where(x > 2, pk.sin(x), x.T), axis=0)
        y[y > 0] = pk.std(y[pk.argsort(y[0])])
    assert profile.launches == 0


def test_the_environment_can_force_the_compiled_path(tmp_path):
    script = "x = pk.asarray(np.ones(2))\nwith pk.profile() as p:\n    x + x\nprint(p.launches)"
    assert run_script(tmp_path, script, PKPORT_ALWAYS_COMPILE=1) == "1\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x[:, :1],
        lambda x: x.T * x[::-1],
        lambda x: pk.cumulative_sum(x, axis=0),
        lambda x: x + pk.astype(x[0], pk.int8),
    ],
)
def test_peak_memory_is_the_result(call):
    call(x := pk.asarray(np.ones((600, 600))))
    pool.release()
    tracemalloc.start()
    try:
        call(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.size * 8 <= peak <= x.size * 8 * 1.1


def test_a_freed_block_is_reused_only_when_nothing_refers_to_it():
    pool.release()
    x = pk.asarray(np.ones(200_000))
    kept = np.asarray(x + 1)[::2]
    other = x + 2
    assert not np.shares_memory(kept, other.data)
    address = kept.ctypes.data
    del kept
    assert (x + 3).data.ctypes.data == address


@pytest.mark.parametrize("size", [2**21 - 64, 2**21, 3_850_000, 3_900_000, 2**22 + 1, 10**7])
def test_a_large_view_is_zeros_that_take_little_more_than_their_size_until_freed(size):
    tracemalloc.start()
    try:
        for _ in range(20):
            data = pk.zeros(size, dtype=pk.uint8, device="cpu").data
            assert size <= tracemalloc.get_traced_memory()[0] <= size * 1.1
            assert not data.any()
            data[:] = 1
            del data
        assert tracemalloc.get_traced_memory()[0] < size / 10
    finally:
        tracemalloc.stop()


def test_the_pool_has_a_cap(tmp_path):
    script = """
        import tracemalloc
        tracemalloc.start()
        for k in range(20):
            pk.empty(int(100_000 * 1.1**k), device="cpu")
        print(tracemalloc.get_traced_memory()[0] >> 20)
    """
    assert 4 <= int(run_script(tmp_path, script, PKPORT_POOL_MB=8)) <= 8


def test_views_and_numpy_mix(anywhere):
    view, array = pk.asarray([0.0, 1.0]), np.array([1.0, 2.0])
    for result in view + array, array + view, np.add(array, view), np.float64(1) + 2 * view:
        assert isinstance(result, pk.View) and result.device == view.device
        assert result.tolist() == [1, 3]
    assert np.sin(view).tolist() == pytest.approx([0, math.sin(1)])
    assert (np.sum(view), np.max(view, initial=5), np.std(view, ddof=1) ** 2) == (
        1,
        5,
        pytest.approx(0.5),
    )
    assert np.heaviside(view, 0.5).tolist() == [0.5, 1]
    assert np.multiply(view, 3, out=view) is view
    array += view
    assert type(array) is np.ndarray and array.tolist() == [1, 5]


def test_results_pickle_copy_and_print(anywhere):
    result = pk.reshape(pk.arange(4) * 2, (2, 2)).T
    for other in pickle.loads(pickle.dumps(result)), copy.deepcopy(result), result.copy():
        other += 1
        assert (other - result).tolist() == [[1, 1], [1, 1]] and other.device == result.device
    assert str(result) == "[[0 4]\n [2 6]]"


def test_a_total_is_a_number_on_every_device(anywhere):
    total, seen = pk.sum(pk.arange(4)), []
    for _ in range(2):
        total /= 2
        seen.append(total)
    assert seen == [3, 1.5]


def test_methods_are_numpys(anywhere):
    z = pk.reshape(pk.arange(4) * 1j, (2, 2))
    z.real += 1
    assert z.transpose().copy().layout is pk.LayoutRight and z.dtype == "complex128"
    assert [complex(element) for element in reversed(z.conj().T.flatten())] == [
        1 - 3j,
        1 - 1j,
        1 - 2j,
        1,
    ]


def test_every_function_is_public():
    assert [name for name in FUNCTIONS if not hasattr(pk, name)] == []


def test_pykokkos_calling_forms(anywhere):
    x = pk.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert (pk.sum(x, 1).tolist(), pk.sum(x) / 2, pk.var(view=x[0]), pk.mean(view=x)) == (
        [3, 7],
        5,
        0.25,
        2.5,
    )
    assert pk.reshape(x, (4,), order="F").tolist() == [1, 3, 2, 4]
    assert [7, 8, 9][pk.searchsorted([1, 2, 3], 2.5)] == 9
    assert pk.logical_and(x, x - 1).tolist() == [[False, True], [True, True]]
    assert pk.power(2, x[0]).tolist() == [2, 4] and pk.np_matmul(x, x[0]).tolist() == [5, 11]
    assert pk.linalg.dgemm(alpha=2, view_a=x, view_b=x, beta=1, view_c=x).tolist() == [
        [15, 22],
        [33, 48],
    ]


def test_an_empty_axis_of_a_mask_fits_any(anywhere):
    x, mask = pk.ones((3, 2, 4)), pk.zeros((3, 0), dtype=pk.bool)
    assert x[mask].shape == (0, 4)
    assert x[..., 0][mask].shape == (0,)
    x[mask] = 5
    assert pk.all(x == 1)


def test_arrays_have_up_to_32_axes(anywhere):
    shape = (2,) * 11 + (1,) * 21
    order = np.random.default_rng(0).permutation(32).tolist()
    host = np.arange(2.0**11).reshape(shape)
    turned = pk.permute_dims(pk.reshape(pk.arange(2.0**11), shape), order)
    flipped = pk.asarray(host.transpose(order).copy()) + pk.flip(turned)
    expected = host.transpose(order) + np.flip(host.transpose(order))
    assert_same(flipped.to_numpy(), expected)
    axes = tuple(range(0, 32, 2))
    assert_same(pk.sum(turned, axis=axes).to_numpy(), host.transpose(order).sum(axis=axes))
    assert_same(pk.cumulative_sum(turned, axis=5).to_numpy(), host.transpose(order).cumsum(axis=5))
