import tracemalloc

import numpy as np
import pytest
from support import assert_same

import pkport as pk

X = np.random.default_rng(2).integers(-4, 5, (6, 40)).astype(np.float32)
MATRIX = ["x=float32[N:512, K:512]"]


def results_of(operator, *arrays):
    """What each kernel writes."""
    return [each.args[2].__name__ for each in operator.launches(*arrays)]


def test_a_chain_and_its_closing_sum_are_one_launch(put):
    operator = pk.export(
        "a[N, K] = x[N, K] + 1; b[K, N] = a[N, K] * a[N, K]; s[N] +=! b[K, N]; y[N] = s[N] / 2",
        MATRIX,
    )
    x = put(X)
    with pk.profile() as profile:
        y = operator(x)
    assert profile.launches == 1
    assert_same(y.to_numpy(), ((X + 1) ** 2).sum(1) / 2)


def test_an_unseen_intermediate_takes_no_memory():
    operator = pk.export("t[I, J] = v[I] * v[J]; y[I] +=! t[I, J]", ["v=float64[L:300]"])
    v = np.ones(300)
    operator(v)
    tracemalloc.start()
    try:
        y = operator(v)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(y, 300 * v)
    assert peak < 300 * 300


def test_a_product_takes_in_its_transposed_bias_and_activation(run):
    layer = pk.export(
        "t[I, J] +=! x[I, K] * w[J, K]; y[J, I] = max(t[I, J] + w[J, 0], 0)",
        [*MATRIX, "w=float32[M:256, K]"],
    )
    assert results_of(layer, X, X[:4]) == ["y"]
    expected = np.maximum(X[:4] @ X.T + X[:4, :1], 0)
    np.testing.assert_array_equal(run(layer, X, X[:4]), expected, strict=True)


def test_softmax_stores_only_a_number_for_each_row(run):
    softmax = pk.export(
        "m[N] >=! x[N, K]; e[N, K] = exp(x[N, K] - m[N]);"
        "s[N] +=! e[N, K]; y[N, K] = e[N, K] / s[N]",
        MATRIX,
    )
    assert results_of(softmax, X) == ["m", "s", "y"]
    expected = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    np.testing.assert_allclose(run(softmax, X), expected, rtol=2e-6)


@pytest.mark.parametrize(
    ("ir", "stored"),
    [
        ("t[K] = exp(x[0, K]); y[N, K] = x[N, K] * t[K]", ["t", "y"]),
        ("t[K] = x[0, K]; y[N, K] = x[N, K] * t[K]", ["y"]),
        ("t[K] = x[0, K] * 2; y[K] = t[K] + t[K + 1] + t[K + 2] where K in K - 2", ["y"]),
        ("t[N] +=! x[N, K]; y[I] = t[I] - t[I + 1] where I in N - 1", ["t", "y"]),
        ("t[N] +=! x[N, K]; y[N] = t[N].when(N > 2, 0)", ["t", "y"]),
    ],
)
def test_a_statement_is_stored_where_fusing_would_repeat_much(ir, stored):
    assert results_of(pk.export(ir, MATRIX), X) == stored


def test_a_chain_of_stencils_does_not_grow_exponentially():
    steps = [
        f"t{k + 1}[I] = t{k}[2 * I % L] + t{k}[(2 * I + 1) % L] where I in L" for k in range(63)
    ]
    operator = pk.export(";".join(steps), ["t0=int64[L:1000]"])
    assert 8 < len(operator.launches(np.ones(4, int))) < 63


def test_outputs_come_in_the_order_asked_for(put):
    operator = pk.export(
        "a[N] >=! x[N, K]; b[N] = a[N] + 1; c[N] <=! x[N, K]", MATRIX, outputs=["c", "a", "b"]
    )
    found = [each.to_numpy() for each in operator(put(X))]
    assert_same(found, [X.min(1), X.max(1), X.max(1) + 1])
