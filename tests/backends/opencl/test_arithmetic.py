"""The arithmetic that OpenCL C lacks, or allows to be inexact."""

import math

import numpy as np
import pytest
import scipy.special
from support import assert_same, load_module

import pkport as pk

pytestmark = pytest.mark.opencl


def any_floats(dtype, count, seed):
    """Random bits, so that subnormals and extremes are common."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype().itemsize), dtype).copy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_five_operations_keep_their_bits(dtype):
    @pk.workunit
    def compute(i, out, a, b, c):
        out[0, i] = a[i] * b[i] + c[i]
        out[1, i] = a[i] - b[i]
        out[2, i] = a[i] / b[i]
        out[3, i] = math.sqrt(a[i])

    near_one = np.random.default_rng(3).random((3, 20_000)).astype(dtype)
    a, b, c = (np.append(any_floats(dtype, 20_000, k), near_one[k]) for k in range(3))
    pk.parallel_for(len(a), compute, out=(out := np.empty((4, len(a)), dtype)), a=a, b=b, c=c)
    with np.errstate(all="ignore"):
        assert_same(out, [a * b + c, a - b, a / b, np.sqrt(a)])


def test_a_python_float_narrows_as_numpy_narrows_it():
    @pk.workunit
    def put(i, out, value):
        out[i] = value

    singles = any_floats(np.float32, 200, 0)
    singles = np.append(singles[np.isfinite(singles)], np.float32([0, 1e-45, 1e-38, 3.4028235e38]))
    ties = singles.astype(float) + np.spacing(np.nextafter(singles, 0)).astype(float) / 2
    edges = [np.inf, np.nan, 5e-324, 2.0**-150, 2.0**-151, 2.0**128, 1e300, 2.0**-126 - 2.0**-151]
    values = np.concatenate([singles, ties, np.nextafter(ties, 0), np.nextafter(ties, 9), edges])
    values = np.append(values, -values)
    out = pk.View([len(values)], pk.float32)
    for k, value in enumerate(values.tolist()):
        pk.parallel_for(pk.RangePolicy(k, k + 1), put, out=out, value=value)
    with np.errstate(over="ignore"):
        assert_same(out, values.astype(np.float32))


def test_bessel_functions_agree_with_scipy():
    @pk.workunit
    def both(i, out, x):
        out[0, i], out[1, i] = pk.cyl_bessel_j0(x[i]), pk.cyl_bessel_j1(x[i])

    x = np.concatenate([np.linspace(-60, 60, 2401), 10.0 ** np.arange(-300, 4), [np.nan]])
    pk.parallel_for(len(x), both, out=(out := np.empty((2, len(x)))), x=x)
    np.testing.assert_allclose(out, scipy.special.jv([[0], [1]], x), rtol=0, atol=1e-15)
    small = abs(x) < 1
    np.testing.assert_allclose(out[1, small], scipy.special.j1(x[small]), rtol=1e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("constant", ["math.nan", "math.inf", "-math.inf", "1e30"])
def test_math_functions_take_constants_that_the_optimiser_can_see(tmp_path, dtype, constant):
    names = "rint floor ceil trunc sin cos tan exp expm1 exp2 log cbrt sinh tanh".split()
    calls = [f"np.{name}(x)" for name in names] + [
        "np.fmod(x, 3)",
        "np.power(x, x)",
        "np.exp(x * 1j).real",
    ]
    # Only the driver's compiler can tell that `i ^ i` is zero.
    lines = [f"x = np.{dtype}({constant}) + np.{dtype}(i ^ i)"]
    lines += (f"out[{k}] = {call}" for k, call in enumerate(calls))
    source = "@pk.workunit\ndef compute(i, out):\n    " + "\n    ".join(lines)
    work = load_module(tmp_path, source).compute
    out, expected = np.full((2, len(calls)), 7, dtype)
    pk.parallel_for(1, work, out=out)
    pk.parallel_for(pk.RangePolicy(pk.Serial, 0, 1), work, out=expected)
    np.testing.assert_allclose(out, expected, rtol=1e-6)
