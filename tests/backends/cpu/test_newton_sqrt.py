import math

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.backends.cpu.processor import this_cpu


@pk.workunit
def roots(i, out, x):
    for k in range(len(x)):
        out[k, i] = math.sqrt(x[k, i])


@pytest.mark.parametrize("dtype, bits", [("float32", "uint32"), ("float64", "uint64")])
def test_a_root_in_an_inner_loop_is_rounded_correctly(dtype, bits):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anything = rng.integers(0, np.iinfo(bits).max, 2**16, bits).view(dtype)
    # Roots that lie almost halfway between two numbers are the hardest to round.
    steps = np.arange(2**16, dtype=dtype) * info.eps
    halfway = (1 + rng.random(2**16).astype(dtype)).astype(np.longdouble) + info.eps / 2
    special = np.resize([0, -0.0, np.inf, np.nan, info.max, info.tiny, 1, 4, -1], 2**16)
    tiny = (1 + steps) * np.ldexp(info.tiny, np.arange(2**16) // 512)
    rows = anything, abs(anything), 1 + steps, 4 - 2 * steps, halfway**2, special, tiny
    with np.errstate(invalid="ignore"):
        x = np.array(rows, dtype)
        expected = np.sqrt(x)
    out = np.empty_like(x)
    launch = pk.prepare(pk.parallel_for, pk.RangePolicy(pk.OpenMP, 0, 2**16), roots, out=out, x=x)
    launch()
    assert_same(out, expected)
    assert ("pk_newton_sqrt" in launch.source()) == this_cpu().target.has_slow_roots
