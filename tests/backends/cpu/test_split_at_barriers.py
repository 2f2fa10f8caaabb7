"""A team that is split at its barriers does what its threads would, taking turns in Python.

PKPORT_TEST_KERNELS sets how many generated kernels are tried, and PKPORT_TEST_SEED picks others.
"""

import os
import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk

KERNELS = int(os.environ.get("PKPORT_TEST_KERNELS", "8"))
SEED = os.environ.get("PKPORT_TEST_SEED", "")
START = """\
rank, size, e = team.team_rank(), team.team_size(), team.league_rank()
p = pk.ScratchView1D[pk.int64](team.team_scratch(0), size)
q = pk.ScratchView1D[pk.int64](team.team_scratch(0), size)
i = e * size + rank
a, b, u = x[i], 1, 2
own = [rank, 2, 3]
p[rank], q[rank] = a, rank
team.team_barrier()
"""
END = "out[i] = a + 3 * b + 5 * u + own[0] + own[1] + 7 * p[rank] + 11 * q[rank]\n"


@pytest.fixture(autouse=True)
def on_openmp():
    pk.set_default_space(pk.OpenMP)


def in_turns(source, league, size, **arguments):
    """Runs the body as a Python generator for each thread, which yields at each barrier."""
    body = textwrap.indent(source.replace("team.team_barrier()", "yield"), "    ")
    views = {pk.int64: lambda memory, count: next(memory)}
    names = {"pk": SimpleNamespace(ScratchView1D=views, int64=pk.int64), "np": np}
    exec(f"def thread(team, {', '.join(arguments)}):\n{body}    yield", names)
    for e in range(league):
        scratch = np.zeros((2, size), int)

        def member(rank, e=e, scratch=scratch):
            memory = iter(scratch)
            return SimpleNamespace(
                team_rank=lambda: rank,
                team_size=lambda: size,
                league_rank=lambda: e,
                team_scratch=lambda level: memory,
            )

        threads = [names["thread"](member(rank), **arguments) for rank in range(size)]
        with np.errstate(over="ignore"):
            while [thread for thread in threads if next(thread, True) is None]:
                pass


def check(folder, body, sizes=(2, 37, 64)):
    """Compares the kernel with Python, and returns its loop tree."""
    source = START + textwrap.dedent(body).strip("\n") + "\n" + END
    definition = "@pk.workunit\ndef kernel(team, out, x, gaps, n):\n"
    kernel = load_module(folder, definition + textwrap.indent(source, "    ")).kernel
    for size in sizes:
        generator = np.random.default_rng(size)
        x, gaps = generator.integers(-99, 99, 3 * size + 200), np.array([1, 3, -2, 9, 0])
        found, expected = np.zeros((2, 3 * size), int)
        policy = pk.TeamPolicy(3, size).set_scratch_size(0, pk.PerTeam(16 * size))
        arguments = {"x": x, "gaps": gaps, "n": 11}
        launch = pk.prepare(pk.parallel_for, policy, kernel, out=found, **arguments)
        try:
            in_turns(source, 3, size, out=expected, **arguments)
        except (IndexError, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                launch()
        else:
            launch()
            assert found.tolist() == expected.tolist(), source
    return launch.loop_tree()


TREE = """
h = size // 2
while h > 0:
    if rank < h:
        p[rank] += p[rank + h]
    h //= 2
    team.team_barrier()
a = p[0]
"""
SPARSE_TREE = """
h = 1
while h < size:
    if (rank + 1) % (2 * h) == 0:
        p[rank] += p[rank - h]
    team.team_barrier()
    h *= 2
"""
LARGEST = """
h = 1
while h < size:
    k = 2 * h * rank
    if k + h < size and p[k + h] > p[k]:
        p[k], q[k] = p[k + h], q[k + h]
    team.team_barrier()
    h *= 2
"""
SCAN = """
for k in range(6):
    t = 0
    if rank >= 1 << k:
        t = p[rank - (1 << k)]
    team.team_barrier()
    p[rank] += t
    own[k % 2] += t
    team.team_barrier()
"""
ROWS = """
row, column = divmod(rank, n)
if column > 0 and row != 1:
    q[rank] = p[row * n + column - 1] + x[column]
elif i <= 70:
    q[rank] = p[rank - 1] + rank % 16
"""
STRIDED = """
for j in range(rank + e, 150, size):
    a += x[j]
k = rank
while k < len(x):
    b += x[k] * k
    k += size * 2
"""
NEIGHBOURS_IN_ORDER = """
for k in range(5):
    gap = gaps[k]
    team.team_barrier()
    if 0 <= rank - gap < size:
        p[rank] += p[rank - gap]
    team.team_barrier()
"""
UNTIL_ALL_AGREE = """
while q[0] < 3:
    team.team_barrier()
    q[rank] += 1
    if rank == q[rank]:
        late = a
    team.team_barrier()
if rank == 1 and size < 0:
    b = late
"""


@pytest.mark.parametrize(
    "body",
    [TREE, SPARSE_TREE, LARGEST, SCAN, ROWS, STRIDED, NEIGHBOURS_IN_ORDER, UNTIL_ALL_AGREE],
    ids=[
        "tree",
        "sparse tree",
        "largest",
        "scan",
        "rows",
        "strided",
        "in order",
        "until all agree",
    ],
)
def test_kernels_in_a_gpus_style_are_split_and_vectorised(tmp_path, body):
    tree = check(tmp_path, body)
    assert "barrier" not in tree and " lanes:" in tree.partition("\n")[2]


def test_threads_take_turns_where_a_barrier_depends_on_what_each_holds(tmp_path):
    body = "for k in range(min(a * a + 2, 2)):\n    b += p[k]\n    team.team_barrier()"
    assert "barrier" in check(tmp_path, body)


def test_an_index_that_only_the_last_thread_gets_wrong_raises(tmp_path):
    check(tmp_path, "q[rank] = p[rank + gaps[0]]", sizes=[64])


class Writer:
    """Writes phases that each end in a barrier, in loops and branches that all threads share."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def uniform(self):
        return self.pick("u", "n", "3", "size // 2", "gaps[1]", "gaps[2]", "size - 1", "e", "0")

    def moving(self):
        shift = self.uniform()
        return self.pick(
            "rank", "rank", "i", f"rank + {shift}", "rank % n", "rank // 8", "rank & 15"
        )

    def test(self):
        op = self.pick("<", "<=", ">", ">=", "==", "!=")
        simple = self.pick(
            f"{self.moving()} {op} {self.uniform()}",
            f"{self.uniform()} {op} {self.moving()}",
            f"(rank + {self.uniform()}) % {self.pick('n', '3', 'gaps[2]')} == {self.uniform()}",
            f"{self.uniform()} * 2 * rank + {self.uniform()} < {self.uniform()}",
            f"a {op} b",
        )
        if self.random.random() < 0.2:
            return f"{simple} and x[rank] > 0"
        if self.random.random() < 0.3:
            return (
                f"{self.pick('', 'not ')}({simple} {self.pick('and', 'and', 'or')} {self.test()})"
            )
        return simple

    def value(self, source):
        gap = self.pick("gaps[0]", "gaps[1]", "gaps[2]", "gaps[3]")
        read = self.pick(
            f"{source}[rank]",
            f"{source}[0]",
            f"{source}[size - 1 - rank]",
            f"({source}[rank + {gap}] if 0 <= rank + {gap} < size else 4)",
            f"{source}[rank - gaps[0]]",
            f"x[{self.moving()}]",
            self.moving(),
            "own[u % 3]",
        )
        return f"{read} {self.pick('+', '-', '^')} {self.pick('a', 'b', 'u', '1')}"

    def steps(self, source, target, depth=0):
        lines = []
        for _ in range(self.random.randint(1, 3 - depth)):
            value = self.value(source)
            match self.random.randrange(5 if depth == 2 else 10):
                case 0 | 1:
                    lines.append(f"{target}[rank] {self.pick('=', '+=')} {value}")
                case 2 | 3:
                    lines.append(f"{self.pick('a', 'b', 'a', 'own[e % 2]')} = {value}")
                case 4:
                    lines.append(f"{'b' if depth else 'u'} = u % 5 + {self.uniform()}")
                case 5 | 6 | 7:
                    lines += f"if {self.test()}:", *indent(self.steps(source, target, depth + 1))
                    if self.random.random() < 0.3:
                        lines += "else:", *indent(self.steps(source, target, depth + 1))
                case 8:
                    lines += "for k in range(3):", *indent(self.steps(source, target, depth + 1))
                case 9 if source != target:
                    lines += "for j in range(rank + e, 90, size):", f"    b += x[j] + {value}"
                case _:
                    lines.append("pass")
        return lines

    def phases(self, depth=0):
        lines = []
        for _ in range(self.random.randint(1, 3 - depth)):
            match self.random.randrange(4 if depth == 2 else 7):
                case 0 | 1 | 2:
                    lines += *self.steps(*self.pick("pq", "qp")), "team.team_barrier()"
                case 3:  # threads that depend on each other, as the data decides
                    gap = self.pick("gaps[0]", "gaps[1]", "gaps[2]", "gaps[3]", "gaps[4]")
                    update = self.pick(f"p[rank] += p[rank + {gap}]", f"p[rank + {gap}] -= p[rank]")
                    lines += f"g = {gap}", f"if 0 <= rank + g < size: {update.replace(gap, 'g')}"
                    lines.append("team.team_barrier()")
                case 4:
                    lines += f"for m{depth} in range(2):", *indent(self.phases(depth + 1))
                    lines += indent([self.pick("u += 1", "if u > 4: break", "a -= 1")])
                case 5:
                    lines += f"if {self.uniform()} > 1:", *indent(self.phases(depth + 1))
                case 6:
                    lines.append(self.pick("if e == 1 and u > 2: return", "b += a", "u += e"))
        return lines


def indent(lines):
    return [f"    {line}" for line in lines]


@pytest.mark.parametrize("number", range(KERNELS))
def test_generated_teams(tmp_path, number):
    check(tmp_path, "\n".join(Writer(f"{SEED}{number}").phases()))


@pk.workunit
def centre_rows(team, a):
    row, count = team.league_rank(), a.shape[1]
    total = pk.parallel_reduce(pk.TeamThreadRange(team, count), lambda j, s: s + a[row, j])

    def shift(j):
        a[row, j] -= total // count

    pk.parallel_for(pk.TeamThreadRange(team, count), shift)


def test_a_thread_range_that_reads_nothing_of_a_threads_own_is_one_loop():
    a = np.random.default_rng(0).integers(0, 99, (3, 45))
    expected = a - a.sum(1, keepdims=True) // 45
    launch = pk.prepare(pk.parallel_for, pk.TeamPolicy(3, 32), centre_rows, a=a)
    launch()
    assert_same(a, expected)
    assert "team_rank" not in launch.loop_tree()


@pk.workunit
def weigh(team, acc, a, x, period):
    e = team.league_rank()
    i = e * team.team_size() + team.team_rank()
    box = pk.TeamThreadMDRange(team, a.shape[0], a.shape[1])
    total = pk.parallel_reduce(box, lambda row, k, s: s + a[row, k] * (row + e))
    line = pk.TeamThreadRange(team, -20, 20)
    total += pk.parallel_reduce(line, lambda k, s: s + k // period * 100 + k % period)
    if i < len(x):
        acc += x[i] * total


@pytest.mark.parametrize("period", [1, 9, -4])
def test_boxes_run_by_rows_and_threads_add_to_the_accumulator_in_lanes(period):
    generator, k = np.random.default_rng(0), np.arange(-20, 20)
    a, x = generator.random((5, 19)), generator.random(100)
    totals = [(a.T * (np.arange(5) + e)).sum() for e in range(3)]
    totals += (k // period * 100 + k % period).sum()
    found = pk.parallel_reduce(pk.TeamPolicy(3, 37), weigh, a=a, x=x, period=period)
    assert found == pytest.approx(x @ np.repeat(totals, 37)[:100], rel=1e-13)
