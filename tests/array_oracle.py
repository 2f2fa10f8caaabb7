"""Seeded random arrays in any layout, and one call made on pkport and on array-api-strict."""

import math
import os
import zlib

import array_api_strict as strict
import numpy as np
from support import assert_same

import pkport as pk

strict.set_array_api_strict_flags(api_version="2025.12")

KINDS = {
    "b": ["bool"],
    "i": ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"],
    "f": ["float32", "float64"],
    "c": ["complex64", "complex128"],
}
# Around a vector, a warp, a GPU's block, a reduction's piece and a CPU's tile.
LENGTHS = 1, 2, 7, 15, 16, 17, 31, 33, 63, 65, 255, 257, 1023, 2049, 4097, 16383, 16385, 40001


def seeded(*names):
    """PKPORT_TEST_SEED picks other cases."""
    return np.random.default_rng(
        zlib.crc32(repr((names, os.environ.get("PKPORT_TEST_SEED"))).encode())
    )


def pick(random, choices):
    return choices[random.integers(len(choices))]


def values(random, shape, dtype, low=-4, high=4):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        return random.integers(max(low, np.iinfo(dtype).min), high + 1, shape, dtype)
    found = random.uniform(low, high, shape)
    return (found + 1j * random.uniform(low, high, shape) if dtype.kind == "c" else found).astype(
        dtype
    )


def shape_of(random, rank, size):
    """About `size` elements, often nearly all along one axis."""
    shares = random.dirichlet([0.6] * rank)
    return tuple(math.ceil(size**share) for share in shares)


def laid_out(random, array):
    """The same values in the default space, with the axes shuffled, reversed or spaced."""
    if random is None:
        return pk.asarray(array, device=pk.MemorySpaceDefault, copy=True)
    order = random.permutation(array.ndim) if random.random() < 0.5 else np.arange(array.ndim)
    key = tuple(slice(None, None, pick(random, [1, 1, 1, 1, -1, 2])) for _ in array.shape)
    stored = np.zeros(
        [array.shape[k] * abs(each.step) for k, each in zip(order, key, strict=True)], array.dtype
    )
    stored[(*key, ...)] = array.transpose(order)
    view = pk.asarray(stored, device=pk.MemorySpaceDefault)[(*key, ...)]
    return pk.permute_dims(view, tuple(np.argsort(order)))


def agree(random, call, *arrays, ulps=0, scale=0):
    """`call(xp, *arrays)` gives the same in both, to `ulps` of each result or else of `scale`."""
    views = [laid_out(random, each) for each in arrays]
    with np.errstate(all="ignore"):
        expected = call(strict, *(strict.asarray(each, copy=True) for each in arrays))
    with pk.profile() as profile:
        found = call(pk, *views)
    several = isinstance(expected, tuple | list)
    for ours, theirs in zip(
        *((found, expected) if several else ([found], [expected])), strict=True
    ):
        assert isinstance(ours, pk.View)
        assert ours.device == pk.empty(()).device
        theirs = np.from_dlpack(theirs)
        if ulps and theirs.dtype.kind in "fc":
            error = ulps * np.finfo(theirs.dtype).eps
            np.testing.assert_allclose(np.asarray(ours), theirs, error, error * scale, strict=True)
        else:
            assert_same(ours, theirs)
    return profile
