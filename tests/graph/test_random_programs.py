"""Seeded random programs, full of aliases and updates, give the same fused as not."""

import os

import numpy as np
import pytest
from array_oracle import pick, seeded
from support import assert_same

import pkport as pk

N = 6
VIEWS = (
    "{}",
    "{}",
    "{}",
    "{}.T",
    "{}[::-1]",
    "{}[:, ::-1]",
    "{}[2]",
    "{}[:, 1:2]",
    "pk.reshape({}, (36,))[3:9]",
)
STATEMENTS = [
    *["{t} = {t2} + {a} * k"] * 2,
    "{t} = pk.where({a} > {b}, {t2}, {b})",
    "{t} = {t2} - pk.sum({t3} * {a}, axis=0)",
    "{t} = {t2} ^ pk.max({t3} + 1, axis=1, keepdims=True)",
    "{t} = pk.cumulative_sum({t2} - {a}, axis=1)",
    "{t} = {t2}.T",
    "{t} += {a}",
    "{t}[...] = {a}",
    "{t}[1:] = {t2}[:-1] * 3",
    "{t}[:, 2] -= {t2}[4]",
    "{t} = pk.zeros_like({t2})",
    "pk.parallel_for(box, add_own, out={t}, x={t2} + 1)",
    "pk.parallel_for(box, add_own, out={t}, x={t})",
    "pk.parallel_for(box, add_other, out={t}, x={t2} * 2)",
    "pk.parallel_for(6, sum_row, x={t})",
    "{t}[1, 2] = {t2}[3, 4] + k",
    "{t} = {t2} + int(pk.sum({t3})) % 5",
    "{t} = {t2} - pk.parallel_reduce(box, total, x={t3} * 2) % 7",
    "{t}[{t2} > {a}] = k",
    "{t} = pk.roll({t2}, 1, axis=0) // 3 + pk.sort({t3})",
    "{t} = pk.concat([{t2}[3:], {t3}[:3] * 2]) @ {t}",
    "for n in range(13): {t} = {t} * 3 - {a}; {t2}[n % 6] += {t}[0] ^ n",
    "for n in range(17): {t}[1:] += {t2}[:-1] * k; {t}, {t3} = {t3}, {t}",
    "alias[::2] += 1",
]


@pk.workunit
def add_own(i, j, out, x):
    out[i, j] += x[i, j] + i


@pk.workunit
def add_other(i, j, out, x):
    out[i, j] -= x[j, i - 1]


@pk.workunit
def total(i, j, acc, x):
    acc += x[i, j]


@pk.workunit
def sum_row(i, x):
    for j in range(1, 6):
        x[i, j] += x[i, j - 1]


def program(random):
    def name():
        return pick(random, "wxyz")

    lines = ["def program(w, x, y, k, alias):", "z = x + 0"]
    for _ in range(random.integers(3, 10)):
        views = {key: pick(random, VIEWS).format(name()) for key in "ab"}
        lines.append(pick(random, STATEMENTS).format(t=name(), t2=name(), t3=name(), **views))
    return "\n    ".join([*lines, f"return {name()}, {name()} * 2"])


@pytest.mark.parametrize("case", range(int(os.environ.get("PKPORT_TEST_KERNELS", 16))))
def test_a_random_program_gives_the_same_fused(parallel_space, case):
    random = seeded("program", case)
    scope = {**globals(), "box": pk.MDRangePolicy([0, 0], [N, N])}
    exec(text := program(random), scope)
    print(text)
    fused, start = pk.fuse(scope["program"]), random.integers(-9, 9, (3 * N, N))
    for rows in (0, N, 2 * N), pick(random, [(0, 0, N), (0, 1, 2 * N), (N, 0, N)]):
        found = []
        for function in scope["program"], fused:
            memory = pk.asarray(start.copy(), device=pk.MemorySpaceDefault)
            alias = memory.data if case % 2 and memory.device.index is None else memory
            arrays = [memory[k : k + N] for k in rows]
            found.append([*function(*arrays, rows[1] + 2, alias), memory])
        for ours, theirs in zip(*found, strict=True):
            assert_same(np.asarray(ours), np.asarray(theirs))
