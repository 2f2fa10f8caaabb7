"""NumPy's routines on pkport's threads, and the kernels for stacks of tiny matrices."""

import itertools
import os
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pkport as pk
from pkport.array.kernels import fourier_lines
from pkport.array.libraries import fourier, threads


@pytest.fixture(autouse=True)
def three_threads(monkeypatch, always_compile):
    monkeypatch.setattr(threads, "_HANDOVER", 100)
    monkeypatch.setattr(fourier, "_LONG_LINE", 256)
    usual, space = pk.get_num_threads(), pk.get_default_space()
    pk.set_num_threads(3)
    pk.set_default_space(pk.OpenMP)
    yield
    pk.set_num_threads(usual)
    pk.set_default_space(space)


def draw(*shape, dtype="f8"):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def threads_that_share(count):
    barrier, names = threading.Barrier(count, timeout=30), set()
    threads.share(lambda _: (barrier.wait(), names.add(threading.get_ident())), range(2 * count))
    return len(names)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_parts_run_on_as_many_threads_as_pkport_has(count):
    pk.set_num_threads(count)
    assert threads_that_share(count) == count


def test_a_forked_child_has_threads_of_its_own():
    threads_that_share(3)
    if not (child := os.fork()):
        try:
            os._exit(threads_that_share(3))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3 == threads_that_share(3)


@pytest.mark.parametrize("is_in_caller", [False, True])
def test_an_exception_stops_the_parts_and_waits_for_those_under_way(is_in_caller):
    caller, running, barrier = threading.get_ident(), [], threading.Barrier(3, timeout=30)

    def work(part):
        if part < 3:
            barrier.wait()
        if (threading.get_ident() == caller) == is_in_caller:
            raise KeyboardInterrupt
        running.append(part)
        time.sleep(0.01)
        running.remove(part)

    with pytest.raises(KeyboardInterrupt):
        threads.share(work, range(10**5))
    assert not running


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_transforms_agree_with_numpy(dtype, norm):
    tolerance = 20 * np.finfo(dtype).eps
    calls = [
        *[("", shape, {}) for shape in ([1024], [17 * 19], [18 * 19], [17 * 18], [2, 600], [257])],
        *[("", [9, 10, 7], {"axis": axis, "n": n}) for axis in range(3) for n in (None, 8)],
        ("n", [9, 10, 7], {}),
        ("n", [2, 400], {}),
        ("n", [9, 10, 7], {"axes": (2, 0), "s": (4, 11)}),
        ("n", [9, 10, 7], {"axes": (0, 1), "s": (-1, 6)}),
    ]
    for name in "fft", "ifft", "irfft", *["rfft"] * (dtype == "f4"):
        for suffix, shape, options in calls:
            x = draw(*shape, dtype=dtype)[..., ::-1]
            expected = getattr(np.fft, name + suffix)(x, norm=norm, **options)
            result = getattr(pk.fft, name + suffix)(x, norm=norm, **options).data
            assert_allclose(result, expected, 0, tolerance * abs(expected).max(), strict=True)
            assert_array_equal(x, draw(*shape, dtype=dtype)[..., ::-1])


@pytest.mark.parametrize(("dtype", "axis"), [("f4", 1), ("f8", 1), ("f8", 0)])
def test_transforms_in_lanes_are_accurate_at_any_length(dtype, axis):
    names = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
    for n in 3, 4, 6, 7, 16, 30, 49, 96, 251, 2 * 11 * 13, 1000:
        for name, length in itertools.product(names, [n, n // 3, n + 5]):
            kind = dtype if name in ("rfft", "ihfft") else np.promote_types(dtype, "c8")
            x = draw(*(length, 37)[:: -1 if axis else 1], dtype=kind)
            assert fourier_lines.plan("fft", x, n, axis)
            expected = getattr(np.fft, name)(x.astype(np.promote_types(kind, "g")), n, axis)
            error = getattr(pk.fft, name)(x, n=n, axis=axis).data - expected
            assert np.linalg.norm(error) < 2.5 * np.finfo(dtype).eps * np.linalg.norm(expected)


def test_a_transform_keeps_each_line_to_itself():
    x = draw(37, 30)
    x[::2] = x[0]
    x[1::2, 3] = np.nan
    terms = pk.fft.rfft(x).data
    assert np.isnan(terms[1::2]).all()
    assert np.isfinite(terms[0]).all()
    assert (terms[::2] == terms[0]).all()


@pytest.mark.parametrize("name", ["inv", "slogdet", "eig", "eigh", "qr", "svd"])
def test_shared_stacks_have_numpys_bits(name):
    x = draw(2, 7, 18, 18)
    expected, results = getattr(np.linalg, name)(x), getattr(pk.linalg, name)(x)
    for ours, theirs in (
        [(results, expected)] if name == "inv" else zip(results, expected, strict=True)
    ):
        assert_array_equal(ours.data, theirs)


@pytest.mark.parametrize(("n", "dtype"), [(3, "f4"), (6, "f8")])
def test_tiny_matrices_agree_with_numpy(n, dtype):
    a, b = draw(2, 61, n, n, dtype=dtype), draw(61, n, 2, dtype=dtype)
    a[0, 1, 0] *= 1e-20
    a[0, 2, 1, 1] = np.nan
    positive = a[1] @ a[1].mT + np.eye(n, dtype=dtype)
    calls = {"det": [a], "inv": [a], "solve": [a, b], "cholesky": [positive], "matmul": [a, b]}
    for name, operands in calls.items():
        with np.errstate(all="ignore"):
            expected = getattr(np.linalg, name)(*operands)
        result = getattr(pk.linalg, name)(*operands).data
        assert_allclose(result, expected, 1e-10 if dtype == "f8" else 1e-4, strict=True)


def test_lapack_decides_which_matrices_are_singular():
    for rows in np.random.default_rng(0).integers(-9, 10, (40, 2, 3)):
        stack = np.tile(np.eye(3, dtype="f4"), (20, 1, 1))
        stack[7] = [*rows, 3 * rows[0] - 7 * rows[1]]
        assert_array_equal(pk.linalg.det(stack).data, np.linalg.det(stack))
        try:
            expected = np.linalg.inv(stack)
        except np.linalg.LinAlgError:
            with pytest.raises(np.linalg.LinAlgError, match=r"inv: Singular.*\(20, 3, 3\)"):
                pk.linalg.inv(stack)
        else:
            assert_array_equal(pk.linalg.inv(stack).data, expected)
    for n in 3, 18:
        with pytest.raises(np.linalg.LinAlgError, match="cholesky: Matrix is not positive"):
            pk.linalg.cholesky(np.eye(n, dtype="f4") * np.arange(9, -1, -1, "f4")[:, None, None])
