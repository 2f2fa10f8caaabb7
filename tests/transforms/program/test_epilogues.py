"""A reduction of arrays takes in the elementwise calls that read its result."""

import numpy as np
import pytest
from array_oracle import seeded
from support import assert_same

import pkport as pk


def scaled(x, y, axis):
    return pk.sum(x * 3, axis=axis) * 2 - y


def in_place(x, y, axis):
    y -= pk.max(x, axis=axis)
    return y


def reversed_result(x, y, axis):
    return pk.flip(pk.argmax(x, axis=axis)) + y


def into_every_other(x, y, axis):
    wide = pk.stack([y, y], axis=-1)
    wide[..., 1] = pk.mean(x, axis=axis) > y
    return wide


def over_its_own_input(x, y, axis):
    first = x[(slice(None),) * (axis or 0) + (0,)] if axis is not None else y
    first[...] = pk.sum(x, axis=axis) + 1
    return x


@pytest.mark.parametrize(
    "function", [scaled, in_place, reversed_result, into_every_other, over_its_own_input]
)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 40), 1),
        ((40, 70), 0),
        ((4, 33, 3), 1),
        ((2, 20_000), 1),
        ((30_000, 2), 0),
        ((50,), None),
    ],
)
def test_it_gives_what_the_plain_calls_do(parallel_space, function, shape, axis):
    x = seeded("epilogue", 0).integers(-9, 9, shape).astype(float)
    results = []
    for call in function, pk.fuse(function):
        views = (pk.asarray(a, device=pk.MemorySpaceDefault, copy=True) for a in (x, x.min(axis)))
        results.append(call(*views, axis).to_numpy())
    assert_same(*results)


def test_it_is_one_launch(parallel_space):
    x, y = pk.ones((3, 40)), pk.ones(3)
    with pk.profile() as profile:
        result = pk.fuse(scaled)(x, y, 1)
    assert profile.launches == 1
    assert_same(result.to_numpy(), np.full(3, 239.0))
