import gc
import weakref

import numpy as np
import pytest
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.usefixtures("parallel_space")


@pytest.fixture(params=[False, True], ids=["plain", "persistent"])
def persistent(request, parallel_space):
    if request.param and parallel_space.is_host:
        pytest.skip("persistent changes only how a GPU runs")
    return request.param


def here(array):
    return pk.asarray(array, device=pk.MemorySpaceDefault, copy=True)


def test_declare_launch_once_and_run_many_times(persistent):
    a, b, graph = pk.zeros((300,)), pk.ones((300,)), pk.Graph()
    with pk.profile() as profile, graph:
        out = pk.add(a, b)
    assert profile.launches == 0
    runtime = graph.launch(persistent=persistent)
    for k in 1, 2:
        a.from_numpy(np.arange(300.0) * k)
        runtime.run(iter=3, non_blocking=True)
        runtime.wait()
        assert_same(out.to_numpy(), np.arange(300.0) * k + 1)
    runtime.stop()
    assert float(pk.sum(out)) == 300**2


@pk.workunit
def laplacian(i, out, x):
    out[i] = 3 * x[i] - (x[i - 1] if i else 0) - (x[i + 1] if i + 1 < len(x) else 0)


@pk.workunit
def dot(i, acc, x, y):
    acc += x[i] * y[i]


@pytest.mark.parametrize("style", ["arrays", "workunits"])
def test_a_conjugate_gradient_iteration_is_replayed(persistent, style):
    n = 200
    matrix = 3 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    b = np.random.default_rng(0).normal(size=n)
    a, x, r, p, graph = here(matrix), pk.zeros((n,)), here(b), here(b), pk.Graph()
    squares = pk.vecdot(r, r)
    with graph:
        if style == "arrays":
            image = a @ p
            step = squares / pk.vecdot(p, image)
        else:
            pk.parallel_for(n, laplacian, out=(image := pk.empty_like(p)), x=p)
            step = squares / pk.parallel_reduce(n, dot, x=p, y=image)
        x += step * p
        r -= step * image
        latest = pk.sum(r * r)
        p[...] = r + latest / squares * p
        squares[...] = latest
    with graph.launch(persistent=persistent) as runtime:
        runtime.run(iter=5)
        assert 1e-9 < float(latest) < 1
        runtime.run(iter=25)
    assert float(latest) < 1e-18
    np.testing.assert_allclose(x.to_numpy(), np.linalg.solve(matrix, b), atol=1e-9)


def test_python_scalars_are_frozen_and_elements_are_read_in_each_run(persistent):
    x, factor, graph = pk.ones((2,)), 2.0, pk.Graph()
    total = pk.sum(x)

    @pk.workunit
    def grow(i, x):
        x[i] *= factor

    with graph:
        pk.parallel_for(2, grow, x=x)
        total += x[0]
    factor = 10.0
    with graph.launch(persistent=persistent) as runtime:
        runtime.run(iter=3)
    assert (x.tolist(), float(total)) == ([8, 8], 2 + 2 + 4 + 8)


def test_scans_gathers_sorts_and_several_totals_are_recorded(persistent):
    x, graph = here(np.array([3, 1, 2, 0] * 20)), pk.Graph()
    with graph:
        ranked = pk.cumulative_sum(pk.sort(x)[x * 20])
        least = pk.parallel_reduce(80, lambda i, acc, x: min(acc, x[i]), x=ranked)
    with graph.launch(persistent=persistent) as runtime:
        runtime.run()
    assert (ranked.tolist(), int(least)) == (np.cumsum([3, 1, 2, 0] * 20).tolist(), 3)


def test_only_views_that_are_still_held_are_stored():
    x, graph = pk.ones((50,)), pk.Graph()
    with graph:
        kept = pk.exp(x)
        out = (pk.sin(x) + kept)[::2]
    assert graph.schedule().count("kernel") == 1
    with graph.launch() as runtime:
        runtime.run()
    np.testing.assert_allclose(out.to_numpy() - kept.to_numpy()[::2], np.sin(1))


def test_a_fault_comes_out_of_the_run(persistent):
    index, x, graph = pk.zeros((1,), dtype=pk.int64), pk.ones((3,)), pk.Graph()
    with graph:
        index += 1
        picked = x[index]
    with graph.launch(persistent=persistent) as runtime:
        with pytest.raises(IndexError, match="index 3"):
            runtime.run(iter=5)
        index[...] = 0
        runtime.run(iter=2)
    assert picked.tolist() == [1]


def test_misuse_is_refused():
    x, graph = pk.ones((2, 2)), pk.Graph()
    with graph:
        y = x + 1
        with pytest.raises(pk.TracingError, match="inside another"), pk.Graph():
            pass
        with pytest.raises(pk.TracingError, match="leave the `with`"):
            graph.launch()
        with pytest.raises(pk.TracingError, match="not known"):
            x.to_numpy()
    with pytest.raises(pk.TracingError, match="launch its graph first"):
        y.to_numpy()
    graph.launch().stop()
    with pytest.raises(pk.TracingError, match="was launched"), graph:
        pass
    with pytest.raises(pk.TracingError, match="cannot hold inv"), (cut := pk.Graph()):
        pk.linalg.inv(x)
    with pytest.raises(pk.TracingError, match="cut this graph's recording short"):
        cut.launch()


MOVES = [lambda v: v.resize(0, 5), lambda v: v.set_precision(pk.float32)]


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("moved", ["written", "read", "made"])
def test_a_graph_refuses_to_go_on_with_a_views_old_memory(move, moved):
    views, graph = {"written": pk.zeros(4), "read": pk.ones(4)}, pk.Graph()
    with graph:
        views["written"][1:] += views["read"][1:]
        views["made"] = views["written"] * 2
    with graph.launch() as runtime:
        runtime.run()
        move(views[moved])
        with pytest.raises(pk.TracingError, match="resize or set_precision"):
            runtime.run()
    assert views["written"][1] == 1
    with pytest.raises(pk.TracingError, match="resize or set_precision"):
        graph.launch()


@pytest.mark.parametrize("move", MOVES)
def test_a_move_before_the_launch_is_refused_and_one_of_another_view_is_not(move):
    used, other, graph = pk.zeros(4), pk.zeros(4), pk.Graph()
    with graph:
        used.fill(1)
    move(other)
    graph.launch().stop()
    with (later := pk.Graph()):
        pk.parallel_for(4, laplacian, out=other, x=used)
    move(other)
    with pytest.raises(pk.TracingError, match="resize or set_precision"):
        later.launch()


def by_another_graph(view):
    with (graph := pk.Graph()):
        least = pk.min(view)
    with graph.launch() as runtime:
        runtime.run()
    return least


@pytest.mark.parametrize(
    "read",
    [
        pk.min,
        lambda a: a[-1],
        lambda a: (a[-3:] + 0)[0],
        lambda a: a.to_numpy()[-1],
        lambda a: np.asarray(a)[-1],
        lambda a: pk.parallel_reduce(len(a), lambda i, acc, a: min(acc, a[i]), a=a),
        lambda a: (a.resize(0, 2), a[0])[1],
        lambda a: pk.Tensor(a).min().item(),
        pk.fuse(lambda a: pk.min(a * 1)),
        by_another_graph,
    ],
)
def test_reads_wait_for_a_non_blocking_run(read):
    a, graph = pk.zeros(20_000), pk.Graph()
    read(pk.zeros(20_000))
    with graph:
        a += 1
    with graph.launch() as runtime:
        runtime.run(iter=300, non_blocking=True)
        assert float(read(a)) == 300


def test_writes_and_reads_of_an_ndarray_wait_for_a_non_blocking_run():
    pk.set_default_space(pk.OpenMP)
    total, step, graph = np.zeros(20_000), pk.ones(20_000), pk.Graph()
    with graph:
        pk.asarray(total).__iadd__(step)
    with graph.launch() as runtime:
        runtime.run(iter=300, non_blocking=True)
        step[-1] = 0
        runtime.run(iter=300, non_blocking=True)
        assert (pk.min(total), pk.max(total)) == (300, 600)


def test_a_fault_comes_before_a_later_write(persistent):
    zeros, kept, graph = here(np.zeros(4, int)), here(np.zeros(5)), pk.Graph()
    with graph:
        quotients = zeros // zeros
        kept[...] = 7
        quotients = quotients + 1
    with pytest.raises(ZeroDivisionError), graph.launch(persistent=persistent) as runtime:
        runtime.run(iter=1)
    assert_same(kept, np.zeros(5))


@pytest.mark.host
@pytest.mark.parametrize("is_launched", [False, True])
def test_a_dropped_graph_releases_its_arrays(is_launched):
    def record(memory):
        x, graph = pk.asarray(memory), pk.Graph()
        with graph:
            x += x * 2
        if is_launched:
            with graph.launch() as runtime:
                runtime.run()
        return weakref.ref(memory)

    reference = record(np.ones(300))
    gc.collect()
    assert reference() is None
