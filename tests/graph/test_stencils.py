"""Chains of stencils fuse into few kernels, and keep the plain call's bits."""

import os

import numpy as np
import pytest
from array_oracle import pick, seeded
from support import assert_same

import pkport as pk
from pkport.transforms.program import split_stacks, trim_copies

N = 7
INSIDE = "[..., 1:-1, 1:-1]"
SHIFTS = INSIDE, "[..., 2:, 1:-1]", "[..., :-2, 1:-1]", "[..., 1:-1, 2:]", "[..., 1:-1, :-2]"
# The names w, x, y and z are fields, d and e are their insides, and s and t are stacks of three.
STATEMENTS = [
    *["{f} = {f2} * {f3} - k"] * 2,
    *["{d} = {f}{shift} - {f2}{shift2} * 3"] * 4,
    "{d} = {d2} * 5 + {s}[1]{shift}",
    *["{f}" + INSIDE + " -= {d}"] * 2,
    "{f}" + INSIDE + " = {d} ^ {f2}{shift}",
    "{f}{shift} += {f}{shift} * {d}",
    "{f} += {f2} * {f}",
    "{f}[...] = {f2}.T + 1",
    "{f}[0] = {f2}[1]; {f}[:, -1] = {f}[:, -2]",
    "{f} = {f2}.copy(); {f}" + INSIDE + " += {d}",
    "{f} = {f2}.copy(); {f}[1:] = {f}[:-1] * 2",
    "{f} = xp.zeros_like({f2}); {f}{shift} = {d} + {f}{shift}",
    "{f} = {f2} + xp.max({f3} * {f2})",
    "{f} = {f2} - xp.roll({f3} * 3, 1, axis=0) + xp.roll({f2}, -1, axis=1)",
    "{f} = xp.roll({f2}, (2, -1), axis=(0, 1))",
    "{f} = xp.concat([{f2}[-1:], {f3}[:-1] + 1]) * {f}",
    "{f} += xp.roll(xp.roll({f2}, 3, axis=1).T * {f3}[2], 2, axis=0) * xp.roll({f}, -1, axis=0)",
    "{d} = (xp.roll({f}, 1, axis=0) - xp.roll({s}, -2, axis=2)[1]){shift}",
    "{s} = {s2} * xp.roll({f}[3], 1, axis=0) - xp.roll({s2}, 1, axis=1)",
    "{f} = xp.concat([{f2}[-1:], {f2}[:-1]]) * 2",
    "{f} = {s}[2]",
    "{f} = xp.sum({s} * 2, axis=0)",
    *["{s} = xp.stack([{f} * 2, {f2}, {f3} - {f}])"] * 2,
    "{s} = xp.empty_like({s2}); {s}[0] = {f}; {s}[1] = {f2} + 1; {s}[2] = 7; {s}[1] += {f3}",
    "{s} = {s2}[::-1] * {f} + {s}",
    "{s} = {s2}.copy(); {s}" + INSIDE + " -= {s2}{shift} * {d}",
    "{s}" + INSIDE + " += {s2}{shift} - {s2}{shift2}",
    "{s}[1:] = {s2}[:-1] + 1",
]


def program(random):
    lines = ["def program(xp, s, x, y, k):", "w, z, t = s[0], x + 1, s * 2"]
    lines.append(f"d, e = y{INSIDE} * 2, z{INSIDE} - k")
    for _ in range(random.integers(4, 14)):
        choices = {"f": "wxyz", "d": "de", "s": "st", "shift": SHIFTS}
        names = {key + n: pick(random, x) for key, x in choices.items() for n in ("", "2", "3")}
        lines.append(pick(random, STATEMENTS).format(**names))
    return "\n    ".join([*lines, f"return {pick(random, 'wxyzst')}, {pick(random, 'de')}"])


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(split_stacks, "SMALLEST_SLAB", 1)
    monkeypatch.setattr(trim_copies, "LAUNCH", 0)


@pytest.mark.parametrize("case", range(int(os.environ.get("PKPORT_TEST_KERNELS", 6))))
def test_random_stencils_give_what_numpy_gives(parallel_space, as_if_large, case):
    random, scope = seeded("stencils", case), {}
    exec(text := program(random), scope)
    print(text)
    start = random.integers(-9, 9, (5, N, N))
    memory = pk.asarray(start.copy(), device=pk.MemorySpaceDefault, copy=True)
    expected = scope["program"](np, start[:3], start[3], start[4], 2)
    found = pk.fuse(scope["program"])(pk, memory[:3], memory[3], memory[4], 2)
    for ours, theirs in zip([*found, memory], [*expected, start], strict=True):
        assert_same(np.asarray(ours), theirs)


def waves(xp, q):
    speed = q[1] / q[0]
    flux = xp.stack([q[1], q[1] * speed + xp.sqrt(q[0])])
    fastest = xp.maximum(xp.abs(speed[1:]), xp.abs(speed[:-1]))
    faces = flux[:, 1:] + flux[:, :-1] - fastest * (q[:, 1:] - q[:, :-1])
    return 0.1 * (faces[:, 1:] - faces[:, :-1])


def test_a_chain_of_stencils_on_stacked_fields_is_one_kernel(parallel_space):
    q = np.random.default_rng(0).uniform(1, 2, (2, 2000))
    view = pk.asarray(q, device=pk.MemorySpaceDefault, copy=True)
    with pk.profile() as profile:
        found = pk.fuse(waves)(pk, view)
    assert profile.launches == 1
    assert_same(np.asarray(found), waves(np, q))


def test_a_costly_function_is_computed_once_for_each_element(parallel_space):
    @pk.fuse
    def smoothed(x):
        y = pk.exp(pk.sin(x))
        return y[2:] + y[1:-1] + y[:-2]

    assert smoothed.schedule(pk.ones((50,))).count("sin(") == 1


def periodic(xp, u):
    flux = u * u - xp.roll(u, -1, axis=1)
    return u - flux + xp.roll(flux, (1, 1), axis=(0, 1))


def test_rolls_are_read_in_place(parallel_space):
    u = np.random.default_rng(0).random((5, 67))
    view = pk.asarray(u, device=pk.MemorySpaceDefault, copy=True)
    with pk.profile() as profile:
        found = pk.fuse(periodic)(pk, view)
    assert profile.launches == 1
    assert_same(np.asarray(found), periodic(np, u))


def test_a_wide_stencil_fits_in_a_gpus_arguments(parallel_space):
    def smoothed(fields):
        total = sum(field * k for k, field in enumerate(fields))
        return sum(total[k : k + 2, :2, :2, :2] for k in range(7))

    fields = np.random.default_rng(0).integers(0, 9, (12, 8, 3, 3, 3))
    found = pk.fuse(smoothed)(pk.asarray(fields, device=pk.MemorySpaceDefault, copy=True))
    assert_same(np.asarray(found), smoothed(fields))


def test_a_graph_fuses_rolls_and_stencils(parallel_space):
    u, q = (np.random.default_rng(0).uniform(1, 2, shape) for shape in [(5, 67), (2, 2000)])
    views = [pk.asarray(x, device=pk.MemorySpaceDefault, copy=True) for x in (u, q)]
    graph = pk.Graph()
    with graph:
        views[0][...] = periodic(pk, views[0])
        views[1][:, 1:-1] -= waves(pk, views[1])
    assert "roll, over" not in graph.schedule()
    with graph.launch() as runtime:
        runtime.run(iter=2)
    for _ in range(2):
        u = periodic(np, u)
        q[:, 1:-1] -= waves(np, q)
    assert_same(np.asarray(views[0]), u)
    assert_same(np.asarray(views[1]), q)


def test_a_copy_by_asarray_is_queued(parallel_space):
    x = pk.ones((5,))
    with pk.profile() as profile:
        found = pk.fuse(lambda: pk.asarray(x * 2, copy=True) + 1)()
    assert profile.launches == 1
    assert found.tolist() == [3] * 5
