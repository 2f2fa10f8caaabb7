import numpy as np
import pytest

import pkport as pk


@pk.workunit
def bessel(i, x, out):
    out[0, i] = pk.cyl_bessel_j0(x[i])
    out[1, i] = pk.cyl_bessel_j1(x[i])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-5)])
def test_the_bessel_functions_match_their_integrals(space, dtype, tolerance):
    x = np.array([0, 1e-3, 0.5, -2.404825, 3.8317, 8, -17.5, 60], dtype)
    out = np.zeros((2, len(x)), dtype)
    pk.parallel_for(len(x), bessel, x=x, out=out)
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)[:, None]
    expected = [np.cos(order * angles - x * np.sin(angles)).mean(0) for order in (0, 1)]
    np.testing.assert_allclose(out, expected, atol=tolerance, rtol=0)
