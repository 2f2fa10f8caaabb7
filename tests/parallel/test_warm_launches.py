"""A warm launch compiles nothing, runs no Python, and keeps nothing."""

import gc
import sys
import weakref

import numpy as np
import pytest
import sanitizers
from support import assert_same, run_script

import pkport as pk

OFFSET = 1.0


@pk.function
def shifted(value):
    return value + OFFSET


@pk.workunit
def axpy(i, y, x, alpha):
    y[i] = alpha * shifted(x[i])


@pk.workunit
def add(i, acc, x):
    acc += x[i]


def test_new_sizes_and_values_compile_nothing(compiled_space, monkeypatch):
    pk.parallel_for(10, axpy, y=np.zeros(10), x=np.ones(10), alpha=2.0)
    with pk.profile() as profile:
        for n in 0, 1, 2, 63, 20_001:
            y = np.zeros(n)
            monkeypatch.setitem(globals(), "OFFSET", float(n))
            pk.parallel_for(f"size {n}", n, axpy, y=y, x=np.ones(n), alpha=n / 2)
            assert_same(y, np.full(n, n / 2 * (1 + n)))
    assert profile.compiles == 0


def test_array_functions_compile_nothing_for_a_new_size(compiled_space):
    pk.equal(pk.ones((10,)), pk.full((10,), 2.0))
    with pk.profile() as profile:
        for shape in (2,), (1000,), (5, 6), (1,):
            pk.equal(pk.ones(shape), pk.full(shape, 3.0))
    assert profile.compiles == 0


@pytest.mark.parametrize("host", [pk.OpenMP, pk.Serial], ids=lambda each: each.name)
@pytest.mark.parametrize("n", [1, 100_000])
def test_a_warm_launch_runs_no_python_bytecode(host, n):
    pk.set_default_space(host)
    x, y, policy = np.ones(n), pk.View([n]), pk.RangePolicy(0, n)
    prepared = pk.prepare(pk.parallel_reduce, n, add, x=x)

    def launches():
        pk.parallel_for(n, axpy, y=y, x=x, alpha=2.0)
        pk.parallel_for("label", policy, axpy, alpha=np.float64(2), x=x, y=y)
        pk.parallel_reduce(policy, add, 1.0, x=y)
        prepared()

    def record(frame, event, _):
        if event == "call":
            called.append(frame.f_code.co_name)

    called = []
    launches()
    gc.collect()
    sys.setprofile(record)
    try:
        launches()
    finally:
        sys.setprofile(None)
    assert called == ["launches"]


def test_a_launch_keeps_no_argument_alive(space):
    @pk.workunit
    def copy(i, y, x):
        y[i] = x[i]

    x, y = np.ones(3), pk.View([3])
    references = weakref.ref(x), weakref.ref(y)
    pk.parallel_for(3, copy, y=y, x=x)
    pk.fence()
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_launch_keeps_no_closure_alive(space):
    def launch(captured):
        @pk.workunit
        def total(i, acc):
            acc += captured[i]

        assert pk.parallel_reduce(3, total) == 3
        return weakref.ref(captured)

    reference = launch(np.ones(3))
    gc.collect()
    assert reference() is None


@pytest.mark.skipif(sanitizers.ACTIVE, reason="AddressSanitizer holds on to freed memory")
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_grow_over_many_launches(tmp_path):
    script = """
        import contextlib
        import resource

        @pk.workunit
        def add(i, acc, x, alpha):
            acc += alpha * x[i]

        def resident_bytes_after(rounds):
            for k in range(rounds):
                x = np.ones(1)
                pk.parallel_reduce(f"round {k}", 1, add, x=x, alpha=k / 2)
                if k % 10 == 0:
                    pk.parallel_reduce(pk.RangePolicy(0, 1), add, x=pk.asarray(x), alpha=1.0)
                if k % 50 == 0:
                    with contextlib.suppress(IndexError):
                        pk.parallel_reduce(2, add, x=x, alpha=1.0)
            with open("/proc/self/statm") as pages:
                return int(pages.read().split()[1]) * resource.getpagesize()

        before = resident_bytes_after(10_000)
        print(resident_bytes_after(1_000_000) - before)
        """
    assert int(run_script(tmp_path, script, PKPORT_SPACE="OpenMP")) < 500_000


@pytest.mark.host
def test_a_single_row_gets_the_contiguous_variant_whatever_came_before(compiled_space):
    @pk.workunit
    def double_row(j, x):
        x[0, j] *= 2

    def is_warm(x):
        events = []
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            pk.parallel_for(x.shape[1], double_row, x=x)
        finally:
            sys.setprofile(None)
        assert (x[0] == 2).all()
        return "call" not in events

    assert not is_warm(np.ones((30, 40), order="F"))
    assert is_warm(np.ones((50, 60), order="F"))
    assert not is_warm(np.ones((1, 40)))
    assert is_warm(np.ones((30, 40)))
