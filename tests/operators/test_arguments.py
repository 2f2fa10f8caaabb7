import pickle

import numpy as np
import pytest
from support import assert_same

import pkport as pk

A = np.arange(24.0).reshape(4, 6)
V = np.arange(6.0)


@pytest.fixture
def scale():
    return pk.export(
        "scale[N, K] = alpha[] * a[N, K] + v[K]",
        ["a=float64[N:64, K:64]", "v=float64[K]", "alpha=float64[]"],
    )


def test_the_kind_that_goes_in_comes_out(scale, put):
    assert type(scale(A, V, 2)) is np.ndarray
    view = scale(put(A), V, alpha=np.float64(2))
    assert type(view) is pk.View and view.device == put(A).device
    assert_same(view.to_numpy(), 2 * A + V)


@pytest.mark.parametrize(
    "change", [lambda x: x[::-1, ::2], lambda x: x.T, lambda x: pk.broadcast_to(x[0], (3, 6))]
)
def test_strided_views_go_in_as_they_are(scale, put, change):
    a = change(put(A))
    v = V[: a.shape[1]]
    assert_same(scale(a, put(v), 2.0).to_numpy(), 2 * a.to_numpy() + v)


def test_byte_swapped_and_unaligned_arrays_are_right(scale):
    unaligned = np.frombuffer(b"\0" + V.tobytes(), offset=1)
    assert_same(scale(A.astype(">f8"), unaligned, 2), 2 * A + V)


@pytest.mark.parametrize(
    ("arguments", "error", "problem"),
    [
        ((A.astype("f"), V, 1), TypeError, r"'a' must be float64\[N, K\], not float32\[4, 6\]"),
        ((A.astype("e"), V, 1), TypeError, r"not float16\[4, 6\]"),
        ((V, V, 1), ValueError, r"'a' must be float64\[N, K\], not float64\[6\]"),
        ((A, V[1:], 1), ValueError, r"not float64\[5\]; K is 6 in 'a' of shape \(4, 6\)"),
        ((A, [1.0] * 6, 1), TypeError, "'v' must be float64.K., not a list"),
        ((A, np.ma.array(V), 1), TypeError, "masked array"),
        ((A, V, 1j), TypeError, "'alpha' must be float64.., not a complex"),
        ((A, V), TypeError, r"scale takes \(a, v, alpha\)"),
    ],
)
def test_a_wrong_argument_is_named_with_what_was_wanted(scale, arguments, error, problem):
    with pytest.raises(error, match=problem):
        scale(*arguments)


def test_a_fixed_extent_and_a_shared_index_are_checked_at_each_call():
    add = pk.export("y[I] = a[I, 2] + v[I]", ["a=float64[N:4, 3]", "v=float64[M:4]"])
    with pytest.raises(ValueError, match=r"must be float64\[N, 3\], not float64\[4, 6\]"):
        add(A, V[:4])
    with pytest.raises(ValueError, match="'I' runs over 4 elements of 'a', and 6 of 'v'"):
        add(A[:, :3], V)


def test_a_range_that_a_call_makes_senseless_is_refused():
    spread = pk.export("y[I] = I where I in 8 // N + N * N * N", ["v=float64[N:4]"])
    with pytest.raises(ValueError, match="divides by zero"):
        spread(V[:0])
    with pytest.raises(ValueError, match=r"over 2\*\*62"):
        spread(np.broadcast_to(1.0, 2**30))


def test_an_operator_can_be_pickled(scale):
    assert_same(pickle.loads(pickle.dumps(scale))(A, V, 2), 2 * A + V)


def test_a_fused_function_passes_its_arrays_and_numbers_anew(scale, put):
    fused = pk.fuse(lambda a, alpha: scale(a + 1, put_v, alpha) * 2)
    put_v = put(V)
    for a, alpha in (A, 2.0), (-A, 3.0):
        assert_same(fused(put(a), alpha).to_numpy(), 2 * (alpha * (a + 1) + V))


def test_a_fused_function_follows_an_operator_that_is_exported_replaced_or_removed():
    named = pk.fuse(lambda v: pk.ops.y(v) + 1)
    if_any = pk.fuse(lambda v: pk.ops["y"](v) if "y" in pk.ops else -v)
    assert_same(if_any(V).to_numpy(), -V)
    for factor in 2, 3:
        pk.export(f"y[N] = {factor} * v[N]", ["v=float64[N:8]"], replace=True)
        assert_same(named(V).to_numpy(), factor * V + 1)
        assert_same(if_any(V).to_numpy(), factor * V)
    del pk.ops.y
    assert_same(if_any(V).to_numpy(), -V)
    with pytest.raises(AttributeError, match="no operator 'y'"):
        named(V)


def test_a_graph_replays_an_operator_on_the_elements_of_that_time():
    pk.set_default_space(pk.OpenMP)
    total = pk.export("total[] +=! alpha[] * v[N]", ["v=float64[N:64]", "alpha=float64[]"])
    v, alpha, graph = pk.asarray(V), pk.ones(()), pk.Graph()
    with graph:
        alpha += 1
        result = total(v, alpha)
    with graph.launch() as runtime:
        runtime.run(iter=3)
    assert float(result) == 4 * V.sum()


def test_a_tensor_that_requires_a_gradient_goes_in_only_when_none_is_recorded():
    twice = pk.export(ir="twice[N] = 2 * x[N]", inputs=["x=float64[N:8]"])
    x = pk.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(RuntimeError, match=r"pk\.differentiable"):
        twice(x)
    with pk.no_grad():
        assert twice(x).tolist() == [2, 4]
