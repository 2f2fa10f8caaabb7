import copy
import gc
import math
import operator
import pickle
import re
import subprocess
import sys
import textwrap
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk
from pkport.views import pool

pytestmark = pytest.mark.usefixtures("parallel_space")


def ramp(*shape, dtype=np.float64):
    return pk.asarray(
        (np.arange(math.prod(shape)) % 17).reshape(shape).astype(dtype),
        device=pk.MemorySpaceDefault,
    )


def launches(function, make):
    """How many a fused call takes, given that it leaves and returns what the plain call does."""
    plain, given = make(), make()
    expected = function(*plain)
    with pk.profile() as profile:
        found = pk.fuse(function)(*given)
    flat = [
        [*arguments, *(result if isinstance(result, tuple) else [result])]
        for arguments, result in ((given, found), (plain, expected))
    ]
    for ours, theirs in zip(*flat, strict=True):
        assert_same(ours, theirs)
    return profile.launches


@pk.workunit
def scale(i, out, x, by):
    out[i] = by * x[i]


@pk.workunit
def smooth(i, out, x):
    out[i] = x[i - 1] + x[(i + 1) % len(x)]


@pk.workunit
def add_up(i, acc, x):
    acc += x[i]


def chain_and_row_sum(a, b, row):
    gap = a - b
    return pk.sum(pk.where(gap > 0, gap * gap, -gap) * row + 1, axis=1)


def through_views(a, b):
    t = (a * 2 + b).T[1:, 1::2]
    return pk.linalg.diagonal(t) - pk.reshape(a + 1, (-1,))[::-1][: min(t.shape)]


def in_place_chain(a, b):
    t = a * b
    t += a
    t *= 2
    a -= t


def stencil_after_write(u):
    u *= 2
    u[1:-1] = u[:-2] + u[2:]
    return u[1:] - u[:-1]


def read_before_write(a, b):
    old = a + 1
    a[...] = b
    return old * a


def swap(a, b):
    t = +a
    a[...] = b
    b[...] = t


def partial_write(a):
    t = a * 2
    t[::2] = -1
    return t + 1


def workunits(x, by):
    t, out = pk.empty_like(x), pk.zeros_like(x)
    pk.parallel_for(len(x), scale, out=t, x=x, by=by)
    pk.parallel_for(len(x), scale, out=out, x=t, by=by + 1)
    return out


def workunit_stencil(x):
    t = pk.empty_like(x)
    pk.parallel_for(len(x), scale, out=t, x=x, by=2)
    pk.parallel_for(len(x), smooth, out=x, x=t)


def closing_workunit(x):
    return pk.parallel_reduce(len(x), add_up, x=x * x + 1)


def shifted_alias(x):
    pk.parallel_for(len(x) - 1, scale, out=x[1:], x=x[1:], by=2)
    out = pk.empty(len(x) - 1)
    pk.parallel_for(len(x) - 1, scale, out=out, x=x[:-1], by=3)
    return out


def same_twice():
    x = ramp(300)
    return x, x


def overlapping():
    x = ramp(301)
    return x[1:], x[:-1]


@pytest.mark.parametrize(
    ("function", "make", "count"),
    [
        (chain_and_row_sum, lambda: (ramp(9, 300), ramp(9, 1), ramp(300)), 1),
        (lambda a: pk.argmax(a * -1, axis=0), lambda: (ramp(40, 70),), 1),
        (lambda a: a - pk.max(a, axis=1, keepdims=True) * 2, lambda: (ramp(9, 30),), 2),
        (through_views, lambda: (ramp(8, 9), ramp(9)), 1),
        (lambda a: pk.reshape(a + a[0], (-1,)) * 2, lambda: (ramp(8, 9),), 2),
        (in_place_chain, lambda: (ramp(300), ramp(300) + 1), 1),
        (in_place_chain, same_twice, 1),
        (in_place_chain, overlapping, 2),
        (stencil_after_write, lambda: (ramp(300),), 4),
        (read_before_write, lambda: (ramp(300), ramp(300) + 1), 1),
        (read_before_write, overlapping, 2),
        (swap, lambda: (ramp(300), ramp(300) + 1), 1),
        (lambda a: a.__setitem__(a * 2 > 9, 0), lambda: (ramp(300),), 1),
        (partial_write, lambda: (ramp(300),), 3),
        (workunits, lambda: (ramp(300), 1.5), 1),
        (workunit_stencil, lambda: (ramp(300),), 2),
        (closing_workunit, lambda: (ramp(300),), 1),
        (shifted_alias, lambda: (ramp(300),), 2),
        (
            lambda a, s: (a * s + 1, pk.astype(a, pk.int8) * 20),
            lambda: (ramp(9, dtype=np.float32), 0.1),
            1,
        ),
    ],
    ids=lambda each: getattr(each, "__name__", None),
)
def test_fusion_changes_no_result(function, make, count):
    assert launches(function, make) == count


@pytest.mark.parametrize(
    "function",
    [
        lambda a, k: (a @ a.T + 1, pk.cumulative_sum(a * 2, axis=1), pk.sort(-a)),
        lambda a, k: (
            a[k] * 2,
            pk.take_along_axis(a, k[:, None], axis=1),
            a[pk.argmax(k)],
            a[1, 2],
        ),
        lambda a, k: (
            pk.concat([a, a + 1]),
            pk.roll(a, 1),
            pk.tril(a),
            pk.arange(4) * pk.asarray([1, 2, 3, 4]),
        ),
        lambda a, k: (a.__setitem__(k, a + 1), a.__setitem__(a > 9, 0), pk.var(a, axis=0))[2],
        lambda a, k: (pk.imag(a * 1j), pk.sum(a[:0], axis=0), pk.isin(k, k[:1]), a[:0] + 1),
    ],
)
def test_other_array_functions_give_the_same(function):
    assert launches(function, lambda: (ramp(4, 8), pk.asarray([3, 0, 3, 1]))) > 0


def test_library_calls_run_between_kernels():
    def solve(a, b):
        return pk.linalg.solve(a * 2, b + 1) * 2, pk.linalg.eigvals(a + 1)

    assert launches(solve, lambda: (np.diag([1.0, 2.0]), np.ones(2))) >= 3


def test_new_numbers_need_no_new_plan(plans):
    @pk.fuse
    def axpy(x, alpha, *, shift=0):
        return x * (2 * alpha) + pk.sqrt(alpha) + shift

    x = pk.ones((3,))
    axpy(x, 1.0, shift=0)
    plans.clear()
    assert [float(axpy(x + k, 4.0 * k * k, shift=k)[0]) for k in (1, 2)] == [19, 102]
    assert not plans


def test_a_new_size_compiles_nothing():
    fused = pk.fuse(workunits)
    fused(ramp(300), 2.0)
    x = ramp(500)
    with pk.profile() as profile:
        fused(x, 3.0)
    assert (profile.launches, profile.compiles) == (1, 0)


def test_a_number_may_be_a_count():
    @pk.fuse
    def repeated(x, times, power):
        for _ in range(times):
            x = x[1:] * math.sqrt(power)
        return x, times + 1

    for times, power in (1, 4.0), (2, 4.0), (2, 9.0), (1, 4.0):
        found, count = repeated(pk.ones((4,)), times, power)
        assert (found.tolist(), count) == ([power ** (times / 2)] * (4 - times), times + 1)


def test_a_number_that_does_not_fit_is_refused_on_any_call():
    fused, x = pk.fuse(lambda x, k: x + k), pk.ones((2,), dtype=pk.int8)
    assert fused(x, 1).dtype is pk.int8
    with pytest.raises(OverflowError, match="300"):
        fused(x, 300)


def test_changes_around_the_function_are_seen(tmp_path):
    module = load_module(
        tmp_path,
        """
        RATE, TABLE, WEIGHTS = 1.0, {"k": 1.0}, np.ones(2)

        @pk.workunit
        def grow(i, x):
            x[i] *= RATE

        class Model:
            dt = 1.0

            def __init__(self):
                self.bias = pk.zeros((1,))

            @pk.fuse
            def step(self, x):
                y = x * self.dt * TABLE["k"] * WEIGHTS[0] + self.bias
                pk.parallel_for(1, grow, x=y)
                return y
        """,
    )
    model, x = module.Model(), pk.ones((1,))
    changes = [
        (lambda: None, 1),
        (lambda: setattr(module, "RATE", 2.0), 2),
        (lambda: setattr(module.Model, "dt", 2.0), 4),
        (lambda: setattr(model, "dt", 3.0), 6),
        (lambda: module.TABLE.update(k=2.0), 12),
        (lambda: module.WEIGHTS.fill(2), 24),
        (lambda: model.bias.fill(1), 26),
        (lambda: setattr(model, "bias", x + 1), 28),
    ]
    for change, expected in changes:
        change()
        assert float(model.step(x)[0]) == expected


def test_each_call_draws_new_random_numbers():
    generator = pk.Random_XorShift64_Pool(1, 8)

    @pk.workunit
    def draw(i, x):
        x[i] = generator.rand(pk.float64)

    @pk.fuse
    def two():
        a, b = pk.empty(4), pk.empty(4)
        for each in a, b:
            pk.parallel_for(4, draw, x=each)
        return pk.concat([a, b])

    assert len({*two().tolist(), *two().tolist()}) == 16


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x if pk.sum(x - 2) > 0 else -x,
        lambda x, s: x + 1 if s > 0 else -x,
        lambda x, s: x * float((x + 1)[0]),
        lambda x, s: (y := x * 2)[y > 1] + 1,
        lambda x, s: pk.asarray(np.cumsum(np.asarray(x * s)), device=x.device) + x,
        lambda x, s: x * len(str(x + 100)) * len(repr(x / 3)),
        lambda x, s: pk.unique_values(x // 2) * s,
        lambda x, s: pk.nonzero(x - 1)[0] + sum(x * 2),
        lambda x, s: pk.fft.fft(x + 1) * 2 if x.device.index is None else -x,
        lambda x, s: pickle.loads(pickle.dumps(x + 1)) + copy.copy(x * 2),
        lambda x, s: ((y := x + 1).resize(0, 5), y * 2)[1],
        lambda x, s: (y := x * 2, x.resize(0, 2), x.set_precision(pk.int8), y[:2] + x)[3],
    ],
)
def test_needing_a_value_runs_what_is_pending(function):
    assert launches(function, lambda: (ramp(3), 1.0)) > 0


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.float32, np.complex64])
def test_numbers_are_converted_as_in_a_plain_call(dtype):
    def store(x, k):
        x[1:] = k
        return x

    def fill(x, k):
        x.fill(k)
        return x

    def outcome(function, k):
        try:
            result = function(ramp(3, dtype=dtype), k)
            return result.dtype, str(result)
        except (ArithmeticError, TypeError, ValueError) as error:
            return type(error)

    functions = operator.add, operator.lt, operator.pow, operator.ifloordiv, store, fill
    for function in functions:
        for k in 0, 2, -1, 300, 2**64, True, 2.0, 1j, np.int64(300), np.float32(4):
            assert outcome(pk.fuse(function), k) == outcome(function, k), (function, k)


@pytest.mark.parametrize(
    "key",
    [1, -1, (1, 2), (..., 1), (None, 1, ...), (slice(9, 0, -2), None), slice(3, 1), (), np.int8(2)],
    ids=str,
)
def test_a_pending_view_is_sliced_as_any_other(key):
    def uses(x):
        y = x + 1
        part = y[key]
        y *= 2
        y[key] = part * 3
        return y, part

    assert launches(uses, lambda: (ramp(4, 5),)) > 0


@pytest.mark.parametrize("key", [4, (0, 0, 0), (..., ...), 1.5, slice(0, 1, 0)], ids=str)
def test_a_wrong_index_of_a_pending_view_is_refused_as_usual(key):
    with pytest.raises((IndexError, ValueError)) as plain:
        ramp(4, 5)[key]
    with pytest.raises(plain.type, match=re.escape(str(plain.value))):
        pk.fuse(lambda x: (x + 1)[key])(ramp(4, 5))


def test_a_view_without_memory_is_refused():
    x = ramp(3)
    with pk.Graph():
        y = x + 1
    for use in lambda y: y + 1, pk.sum, lambda y: y.tolist(), pk.fuse(pk.sin), pk.sort:
        with pytest.raises(pk.TracingError, match="was recorded"):
            use(y)


def test_a_fault_is_kept_even_where_its_element_is_unused():
    with pytest.raises(ZeroDivisionError):
        pk.fuse(lambda k: (1 // k)[1:] + 1)(pk.arange(3)).tolist()


def test_results_of_two_calls_share_nothing_and_arguments_are_not_kept():
    fused, x = pk.fuse(lambda x: (x + pk.asarray([1.0]), x, x[1:])), ramp(3)
    (first, same, rest), (second, _, _) = fused(x), fused(x)
    first += 1
    rest += 1
    assert same is x and second.tolist() == [1, 2, 3] and x.tolist() == [0, 2, 3]
    gone = weakref.ref(array := np.ones(3))
    pk.fuse(pk.negative)(array)
    del array
    gc.collect()
    assert gone() is None


def test_temporaries_are_never_allocated():
    fused, a = pk.fuse(chain_and_row_sum), np.ones((500, 500))
    fused(a, a, a[0])
    pool.release()
    tracemalloc.start()
    try:
        fused(a, a, a[0])
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 100
    finally:
        tracemalloc.stop()


def test_other_threads_are_not_recorded():
    found = []

    @pk.fuse
    def waits(x):
        (other := threading.Thread(target=lambda: found.append(float(pk.sum(ramp(3)))))).start()
        other.join()
        return -x

    waits(ramp(3))
    assert found == [3]


def test_the_schedule_names_what_was_merged():
    text = pk.fuse(lambda a: pk.sum(pk.exp(a) * 2)).schedule(ramp(100))
    assert text.startswith("kernel exp+multiply+sum") and text.count("kernel") == 1


def test_the_schedule_leaves_arrays_as_they_were():
    outer, index = ramp(4), pk.asarray([3, 0, 1, 2])

    @pk.workunit
    def gather(i, out, x):
        out[i] = x[index[i]]

    @pk.fuse
    def step(x):
        x += 1
        pk.parallel_for(4, gather, out=outer, x=x)
        for _ in range(40):
            outer[...] = outer * 2

    text = step.schedule(x := np.ones(4))
    assert (x.tolist(), outer.tolist()) == ([1] * 4, [0, 1, 2, 3])
    assert "kernel gather" in text and "40 times:" in text


def test_a_schedule_that_moved_state_on_stands_as_a_whole_call():
    class Model:
        @pk.fuse
        def step(self):
            self.v += 1
            self.x = self.x + self.v

    model = Model()
    model.x, model.v = ramp(2), ramp(2)
    model.step.schedule()
    assert (model.x.tolist(), model.v.tolist()) == ([1, 3], [1, 2])


def test_a_reduction_gives_a_python_number():
    total = pk.fuse(closing_workunit)(ramp(3))
    assert (type(total), total) == (float, 8)


def test_nested_and_recursive_calls_join_the_outer_one():
    @pk.fuse
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert launches(power, lambda: (ramp(300), 4)) == 1


def test_a_generator_runs_as_it_is_consumed():
    @pk.fuse
    def doubling(x):
        while True:
            x *= 2
            yield x + 1

    steps = doubling(x := ramp(2))
    assert [next(steps).tolist() for _ in range(2)] == [[1, 3], [1, 5]] and x.tolist() == [0, 4]


def test_a_graph_may_be_recorded_and_run_inside():
    @pk.fuse
    def uses(x):
        x += 1
        y = x * 2
        with (graph := pk.Graph()):
            x += y
        with graph.launch() as runtime:
            y += 1
            runtime.run(iter=2)
        return x + 0

    assert uses(ramp(2)).tolist() == [7, 12]


@pk.fuse
def decorated(x):
    return x + 1


def test_a_fused_function_pickles():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(pk.fuse(partial_write)))(ramp(2)).tolist() == [0, 3]


def test_joblib_and_multiprocessing_can_send_a_scripts_functions(tmp_path):
    pytest.importorskip("joblib")
    (script := tmp_path / "script.py").write_text(
        textwrap.dedent(
            """
            import multiprocessing, joblib, numpy as np, pkport as pk

            @pk.fuse
            def scaled(x, *, by=2):
                return x * by

            if __name__ == "__main__":
                functions, x = [scaled, pk.fuse(lambda x: x + 2)], np.ones(1)
                results = joblib.Parallel(2)(joblib.delayed(f)(x) for f in functions)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    results += pool.map(scaled, [x])
                print(*results)
            """
        )
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == "[2.] [3.] [2.]\n"


@pk.workunit
def add_to_bins(i, bins, x):
    bins[i % 4] += x[i]


@pytest.mark.parametrize("door", ["fuse", "graph"])
def test_shared_updates_stay_atomic_when_an_array_call_joins_their_kernel(door):
    def both(bins, x):
        pk.parallel_for(len(x), add_to_bins, bins=bins, x=x)
        return x * 2

    bins, x = pk.zeros(4), pk.ones(400_000)
    if door == "fuse":
        doubled = pk.fuse(both)(bins, x)
    else:
        with (graph := pk.Graph()):
            doubled = both(bins, x)
        with graph.launch() as runtime:
            runtime.run()
    assert (bins.tolist(), doubled[0]) == ([100_000] * 4, 2)
