"""Calls on many rows of a few elements, where an item takes a whole row."""

import numpy as np
import pytest

import pkport as pk

ROWS = 101


def update_in_place(xp, x, y):
    x[:, 1:] -= y[:, :1]
    return x


CALLS = {
    "row and column": lambda xp, x, y: (x - y[0]) / y[:, 2:],
    "gaps and reversed": lambda xp, x, y: xp.concat([x[:, ::-1], y[::-1, :2]], axis=1),
    "in place": update_in_place,
    "cross": lambda xp, x, y: xp.linalg.cross(x, y[0]),
    "greatest magnitude": lambda xp, x, y: xp.linalg.vector_norm(-x, axis=1, ord=np.inf),
}


@pytest.mark.parametrize("name", CALLS)
def test_short_rows_give_numpys_bits(always_compile, name):
    arrays = np.random.default_rng(0).uniform(1, 2, (2, ROWS, 3)).astype(np.float32)
    expected = CALLS[name](np, *arrays.copy())
    for call in (CALLS[name], pk.fuse(CALLS[name])):
        found = call(pk, *(pk.asarray(x, copy=True) for x in arrays))
        np.testing.assert_array_equal(found.to_numpy(), expected)


@pytest.mark.host
def test_a_complex_quotient_is_the_same_in_lanes_and_alone(always_compile):
    parts = [0.0, -0.0, 0.3, -7.0, 1e300, np.inf, np.nan]
    values = np.array([complex(re, im) for re in parts for im in parts])
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    together = (pk.asarray(a) / pk.asarray(b)).to_numpy()
    alone = [(pk.asarray(a[k : k + 1]) / pk.asarray(b[k : k + 1])).item() for k in range(a.size)]
    np.testing.assert_array_equal(together.view(float), np.array(alone).view(float))
