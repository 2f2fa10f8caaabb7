import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same

import pkport as pk

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-9, 9, (5, 37)).astype(np.float32)
V = RANDOM.integers(1, 9, 37).astype(np.float32)
K = RANDOM.integers(0, 5, 11).astype(np.int32)
B = RANDOM.integers(0, 256, 70).astype(np.uint8)
Z = (V + 1j * V[::-1]).astype(np.complex64)
INPUTS = {
    "x": ("x=float32[N:64, M:64]", X),
    "v": ("v=float32[M:64]", V),
    "k": ("k=int32[P:8]", K),
    "b": ("b=uint8[L:64]", B),
    "z": ("z=complex64[M:64]", Z),
}
CASES = {
    "broadcast": ("y[N, M] = x[N, M] / v[M] + N", "xv", X / V + np.arange(5, dtype="f")[:, None]),
    "transpose": ("y[N, M] = x[M, N]", "x", X.T),
    "precedence": ("y[M] = -v[M] ** 2 - 2 * 3 % 4 - 1 - -1.5e0", "v", -(V**2) - 1.5),
    "range": (
        "y[I] = (I * 0.5).cast(`float32`) where I in 2 + 2;",
        "",
        np.arange(4, dtype="f") / 2,
    ),
    "slice": ("y[M] = x[2, M] where M in min(M, 9)", "x", X[2, :9]),
    "reverse": ("y[I] = v[M - 1 - I] where I in M", "v", V[::-1]),
    "flatten": ("y[I] = x[I / M, I % M] where I in N * M", "x", X.ravel()),
    "true division": ("y[P] = k[P] / 2", "k", K / 2),
    "take": ("y[P, M] = x[k[P], M]", "xk", X[K]),
    "one-hot": (
        "y[P, F] = const(1.0).when([k[P] == F], const(0.0)) where F in 5",
        "k",
        np.eye(5)[K],
    ),
    "any": (
        "y[M] = v[M].when([M < 2, v[M] > 6], const(0).cast(v[M].dtype()), merge_op=`any`)",
        "v",
        np.where((np.arange(37) < 2) | (V > 6), V, 0),
    ),
    "logic": (
        "y[M] = ((2 < v[M] <= 6) & ~(M == 3)) or not M",
        "v",
        ((V > 2) & (V <= 6) & (np.arange(37) != 3)) | (np.arange(37) == 0),
    ),
    "calls": (
        "y[M] = v[M].call(`max`, [3]).call(strs.sqrt) + clip(v[M], 2, 4).call('abs')",
        "v",
        np.sqrt(np.maximum(V, 3)) + np.clip(V, 2, 4),
    ),
    "bytes wrap": ("y[L] = (b[L] + 200) >> 1", "b", (B + 200) >> 1),
    "an index is wide": ("y[L] = b[L] + 9 * L", "b", B + 9 * np.arange(70)),
    "bytes sum widely": ("y[] +=! b[L]", "b", B.sum()),
    "count": ("y[N] +=! x[N, M] > 0", "x", (X > 0).sum(1)),
    "any of a row": ("y[N] >=! x[N, M] > 7.5", "x", (X > 7.5).any(1)),
    "min": ("y[M] <=! x[N, M]", "x", X.min(0)),
    "mean": ("y[N] +=! x[N, M] / M.val()", "x", (X / 37).sum(1, dtype="d").astype("f")),
    "complex": ("y[] +=! z[M] * conj(z[M]) + 1j * real(z[M])", "z", (Z * Z.conj() + 1j * V).sum()),
    "no inputs": ("y[] +=! I * J where I in 100, J in 3", "", np.int64(4950 * 3)),
    "window": (
        "y[I] +=! v[I + J] where I in M - 2, J in 3",
        "v",
        sliding_window_view(V, 3).sum(1),
    ),
}


@pytest.mark.parametrize(("ir", "names", "expected"), CASES.values(), ids=CASES)
def test_an_expression_gives_what_numpy_does(run, ir, names, expected):
    operator = pk.export(ir, [INPUTS[name][0] for name in names])
    assert_same(run(operator, *(INPUTS[name][1] for name in names)), expected)


def test_any_length_runs_with_one_kernel(run):
    sigmoid = pk.export(
        ir="sigmoid_f32[N] = 1 - 1 / (1 + data[N].call(strs.exp))",
        inputs=["data=float32[N:4096000]"],
    )
    run(sigmoid, np.zeros(5, "f"))
    with pk.profile() as profile:
        for length in 0, 1, 17, 20_001:
            x = np.linspace(-4, 4, length, dtype="f")
            expected = 1 - 1 / (1 + np.exp(x))
            np.testing.assert_allclose(run(sigmoid, x), expected, atol=3e-7, strict=True)
    assert profile.compiles == 0


@pytest.mark.parametrize("space", [pk.Serial, pk.Debug])
def test_host_arrays_work_under_any_default_space(space):
    pk.set_default_space(space)
    assert_same(pk.export("y[N] +=! x[N, M]", [INPUTS["x"][0]])(X), X.sum(1))


def test_names_that_cpp_or_a_launch_would_claim_are_ordinary(run):
    names = "double", "initial_value", "_pkport_schedule", "α", "exp", "self"
    ir = "new[int] = " + " + ".join(f"{name}[int]" for name in names) + " + exp(0 * self[int])"
    operator = pk.export(ir, [f"{name}=float32[NULL:8]" for name in names])
    assert_same(run(operator, *[V] * 6), 6 * V + 1)
    assert_same(operator(**dict.fromkeys(names, V)), 6 * V + 1)


def test_constants_have_their_names(run):
    operator = pk.export("y[I] = pi.when(I == 0, (-inf).when(I == 1 and True, nan)) where I in 3")
    assert_same(run(operator), [math.pi, -math.inf, math.nan])
