"""Stencils give plain Python's bits on both sides of an edge, wherever that falls in a vector."""

import itertools
import textwrap

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk
from pkport.backends.cpu.processor import this_cpu
from pkport.backends.cpu.vectorize import vectorize_and_jam

TABLES = """
CX, CY = np.array([0, 1, -1, 1]), (1, 0, -1, -2)
BACK = np.array([2, 3, 0, 1])

"""
INDEXES = {
    "periodic": "b[i, j] = a[(i - 1) % m, j] + a[i, (j - 1) % n] - a[i, (j + 2) % n]",
    "periodic as in C": "b[i, j] = a[i, (j + n - 1) % n]",
    "many periods": "b[i, j] = a[i, (j + i) % k] + a[i, (j - 5) % -k]",
    "literal periods": "b[i, j] = flat[(j + 60) % 64] + flat[j % 65] + flat[(j + 9) // 64]",
    "negative": "b[i, j] = a[i - 1, j] + a[i, j - 1] + a[i, j - n]",
    "clamped": "b[i, j] = a[i, max(j - 2, 0)] + a[i, min(j + 1, n - 1)] + a[i, min(k, j)]",
    "chosen": "b[i, j] = a[i, j + 1 if j + 1 < n else 0] + a[i, n - 1 if j <= 0 else j - 1]",
    "corrected": "p, q = j + 1, j + 1\nif p == n:\n    p = 0\nif q >= n:\n    q -= n\n"
    "b[i, j] = a[i, p] + a[i, q]",
    "unravelled": "x, y = j // k, j % k\nb[i, j] = flat[x * k + (y + 1) % k] + x",
    "pushed": "b[i, (j + 1) % n] = a[i, j]\nc[i, (j - 2) % n] = a[i, j]",
    "after an update": "b[i, j] += a[i, (j + 1) % n]\nc[i, j] += a[i, (j - 1) % n]",
    "updates in a loop": "for q in range(-1, 2):\n    b[i, j] += a[i, (j + q) % n]\n"
    "    c[i, j] += b[i, j]",
    "behind a mask": "if a[i, j] > 0.5:\n    b[i, j] = a[i, (j - 1) % n] + a[i, j + CX[2]]",
    "after a return": "if a[i, j] < 0.2:\n    return\nb[i, j] = a[i, (j + CX[1]) % n]",
    "a window": "s = 0.0\nfor p in range(-1, 2):\n    for q in range(-1, 2):\n"
    "        s += a[(i + p) % m, (j + q) % n]\nb[i, j] = s",
    "overflowing": "t = np.int64(j) + huge\nb[i, j] = a[i, t % n] + a[i, max(t, 0) % n]",
    "a lattice": """
f = [0.0] * 4
for q in range(4):
    if 0 <= j - CY[q] < n:
        f[q] = a[(i - CX[q]) % m, (j - CX[q]) % n]
    else:
        f[q] = a[BACK[q] % m, j]
s = 0.0
for q in range(4):
    s += CY[q] * f[q]
b[i, j] = s""",
}
TESTS = {
    "inside": "if 0 < i < m - 1 and 0 < j < n - 1:\n    b[i, j] = a[i, j - 1] + a[i, j + 1]",
    "on the rim": "if j == 0 or n - 1 == j:\n    return\nb[i, j] = a[i, j - 1] + a[i, j + 1]",
    "every order": "\n".join(
        f"if {test}:\n    {out}[i, j] = a[i, j] + {k}"
        for out, tests in {
            "b": "j < k|k < j|j != k + 2",
            "c": "j <= k|k >= j + 4|k + 6 <= j",
        }.items()
        for k, test in enumerate(tests.split("|"))
    ),
    "behind one that fails": "b[i, j] = 1 if j == 3 < k and a[i, j] > 0.5 else 2\n"
    "if j == 0 and a[i, 0] > 0.1:\n    c[i, j] = a[i, j + 1]",
    "overflowing": "if np.int64(j) + huge > 5:\n    b[i, j] = a[i, j]",
}
SCHEDULES = pk.Schedule(), pk.Schedule(stream="always", tile=(2, 24), split=(0, 13))


@pytest.fixture(autouse=True)
def force_lanes(monkeypatch):
    monkeypatch.setattr(vectorize_and_jam, "vectorizing_pays", lambda *_: True)


def arguments(n, k):
    rng = np.random.default_rng(n)
    a, b, c = (rng.random((4, n)) for _ in range(3))
    numbers = {"m": 4, "n": n, "k": min(k, n), "huge": np.int64(2**63 - 11)}
    return {"a": a, "b": b, "c": c, "flat": rng.random(2 * n + 70), **numbers}


def compare_with_python(folder, body):
    head = f"def plain(i, j, {', '.join(arguments(3, 1))}):\n"
    plain = load_module(folder, TABLES + head + textwrap.indent(body, "    ")).plain
    kernel = pk.workunit(plain)
    for (n, k), schedule in itertools.product([(3, 1), (16, 5), (37, 9), (141, 40)], SCHEDULES):
        actual, expected = arguments(n, k), arguments(n, k)
        with np.errstate(over="ignore"):
            for item in itertools.product(range(4), range(n)):
                plain(*item, **expected)
        policy = pk.MDRangePolicy([0, 0], [4, n], space=pk.OpenMP)
        launch = pk.prepare(pk.parallel_for, policy, kernel, **actual)
        try:
            launch.with_schedule(schedule)()
        except pk.ScheduleError:  # it has nothing to stream
            launch.with_schedule(schedule.replace(stream="never"))()
        for name in "bc":
            assert_same(actual[name], expected[name])
    return launch.loop_tree()


@pytest.mark.parametrize("name", INDEXES)
def test_indexes_that_turn_at_an_edge(name, tmp_path):
    tree = compare_with_python(tmp_path, INDEXES[name])
    # The tree is that of the version for a launch whose guard holds.
    assert "away from the edges" in tree or name == "negative"


@pytest.mark.parametrize("name", TESTS)
def test_tests_of_the_items_place(name, tmp_path):
    tree = compare_with_python(tmp_path, TESTS[name])
    assert ("away from the edges" in tree) == (this_cpu().target.vector_bytes < 64)


def test_a_sum_has_the_bits_that_it_has_with_no_lanes():
    @pk.workunit
    def bonds(i, acc, x, k):
        acc += x[i] * x[(i + 1) % k + i // k * k]

    x = np.random.default_rng(0).normal(size=50 * 41 * 3)
    for k in 3, 41, 50, len(x):
        launch = pk.prepare(
            pk.parallel_reduce, pk.RangePolicy(pk.OpenMP, 3, len(x)), bonds, x=x, k=k
        )
        assert "away from the edges" in launch.loop_tree()
        assert launch() == launch.with_schedule(pk.Schedule(width=1))()


def test_memory_under_two_names_is_not_updated_twice():
    @pk.workunit
    def step(i, new, old, out, x):
        new[i] = old[i] + 1
        out[i] = x[(i + 1) % len(x)]

    u, out, x = np.zeros(40), np.zeros(40), np.arange(40.0)
    pk.parallel_for(pk.RangePolicy(pk.OpenMP, 0, 40), step, new=u, old=u, out=out, x=x)
    assert_same(u, np.ones(40))
    assert_same(out, np.roll(x, -1))


@pytest.mark.parametrize(("shift", "index"), [(3, 40), (-42, -42)])
def test_an_index_past_an_edge_still_raises(shift, index):
    @pk.workunit
    def shifted(i, y, x, table):
        y[i] = x[i + table[0]]

    with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
        policy, y = pk.RangePolicy(pk.OpenMP, 0, 40), np.zeros(40)
        pk.prepare(
            pk.parallel_for, policy, shifted, y=y, x=np.zeros(40), table=np.array([shift])
        ).with_schedule(pk.Schedule(threads=()))()


def test_a_check_that_no_item_reaches_stays_quiet():
    @pk.workunit
    def careful(i, y, x, table, at):
        if x[i] > 0:
            y[i] = table[table[at]] // at
        y[i] += x[(i + 1) % len(x)]

    y, policy = np.zeros(40), pk.RangePolicy(pk.OpenMP, 0, 40)
    pk.parallel_for(policy, careful, y=y, x=-np.ones(40), table=np.array([2**40]), at=0)
    assert_same(y, -np.ones(40))
