"""Fused functions share one piece of memory for their temporaries."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pkport as pk


def centred_square(x):
    centred = x - pk.sum(x, axis=0)
    return (centred @ centred.T + 1) @ (x @ (x.T @ x))


@pytest.mark.parametrize("rows", [40, 600])  # with 600, not every temporary fits
def test_calls_from_several_threads_keep_their_temporaries_apart(rows):
    pk.set_default_space(pk.OpenMP)
    fused = pk.fuse(centred_square)
    inputs = np.random.default_rng(0).integers(-2, 3, (16, rows, 8)).astype(float)
    fused(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(fused, inputs)]
    for x, result in zip(inputs, found, strict=True):
        centred = x - x.sum(0)
        np.testing.assert_array_equal(result, (centred @ centred.T + 1) @ (x @ (x.T @ x)))
