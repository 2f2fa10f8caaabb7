"""Each row of the table of races in docs/races.md, in many spellings, against plain Python."""

import copy
import warnings

import numpy as np
import pytest
from support import load_module

import pkport as pk

N = 96
pytestmark = pytest.mark.filterwarnings("error::pkport.DataRaceWarning")
on_a_cpu = pytest.mark.skipif(not pk.get_default_space().is_host, reason="only a CPU watches")


def arguments():
    random = np.random.default_rng(0)
    return {
        "a": random.integers(1, 9, 4 * N).astype(float),
        "single": random.integers(1, 9, 4 * N).astype(np.float32),
        "whole": random.integers(1, 99, 4 * N),
        "small": random.integers(1, 99, 4 * N).astype(np.int32),
        "z": np.zeros(4 * N, complex),
        "flags": np.zeros(4 * N, bool),
        "g": random.integers(1, 9, (N + 2, N + 2)).astype(float),
        "flat": random.integers(1, 9, (N + 2) ** 2).astype(float),
        "x": random.integers(1, 20, 4 * N).astype(float),
        "out": np.zeros(4 * N),
        "idx": random.integers(0, 7, 4 * N),
        "other": random.integers(0, N, 4 * N).astype(np.int32),
        "perm": random.permutation(N + 1),
        "ptr": np.cumulative_sum(random.integers(0, 4, N + 1), include_initial=True),
        "n": N,
        "w": N + 2,
        "one": 1,
        "half": 0.5,
    }


class Case:
    """A workunit over `range(1, N)`, and over `j` too if its first line is `# 2-D`."""

    def __init__(self, folder, body, options="", **changed):
        self.rank = 2 if body.startswith("# 2-D") else 1
        self.given = arguments() | changed
        lines = "".join(f"    {line}\n" for line in body.splitlines())
        head = f"def kernel({'i, j' if self.rank == 2 else 'i'}, {', '.join(self.given)}):\n"
        self.kernel = load_module(folder, f"@pk.workunit({options})\n{head}{lines}").kernel
        policy = pk.MDRangePolicy([1] * self.rank, [N] * self.rank)
        self.launch = pk.prepare(pk.parallel_for, policy, self.kernel, **self.given)

    def assert_runs_as_python(self):
        expected = copy.deepcopy(self.given)
        for item in np.ndindex(*[N - 1] * self.rank):
            self.kernel(*(k + 1 for k in item), **expected)
        self.launch()
        for name, value in expected.items():
            np.testing.assert_allclose(self.given[name], value, rtol=1e-6, err_msg=name)

    def remedies(self):
        tree = self.launch.loop_tree()
        return {word for word in ("atomic", "watched", "rows", "# in order") if word in tree}


INDEPENDENT = [
    "a[i] += x[i]",
    "a[1 + i] = a[i + 1] * 2",
    "a[2 * i] = a[2 * i + 1]",
    "a[i + i] += a[1 + (i << 1)]",
    "a[i] += a[i + n]",
    "a[n - i] += 1",
    "a[-i] += 1",
    "a[(i + 5) % n] += i",
    "if i % 2 == one:\n    a[i] = a[i - 1] + a[i + 1]",
    "if i & 1:\n    return\na[i] = a[i - 1] + a[i + 1]",
    "if i < n // 2:\n    a[i], a[n - i] = a[n - i], a[i]",
    "if i == 1:\n    a[0] = a[0] * 2 + 1",
    "for k in range(3):\n    a[3 * i + k] += k",
    "for k in range(1, n):\n    g[i, k] = g[i, k - 1] * 0.5 + 1",
    "for k in range(w):\n    flat[i * w + k] += k",
    "k = i * w\nwhile k < (i + 1) * w:\n    flat[k] += 1\n    k += 1",
    "for k in range(i, 3 * n, n):\n    a[k] *= 2",
    "for k in range(n):\n    g[i, idx[k]] += 1",
    "flat[i * w + other[i] % 8] += 1",
    "for k in range(1 + i % 2, n, 2):\n    g[i, k] = g[i - 1, k] + g[i + 1, k] + g[i, k + 1]",
    "for k in range(i):\n    g[i, k] = g[k, i]",
    "row = g[i]\nfor k in range(len(row)):\n    row[k] += 1",
    "g[i // 10, i % 10] += 1",
    "g[i // w, i % w] += 1",
    "k = i // one * 2 * one + i % one\na[k], a[k + one] = a[k] + a[k + one], a[k] - a[k + one]",
    "# 2-D\nif (i + j) % 2 == one:\n    g[i, j] += g[i - 1, j] + g[i + 1, j] + g[i, j - 1]",
    "# 2-D\nif (i + j + one) & 1:\n    return\ng[i, j] = g[1 + i, j] + g[i, 1 + j]",
    "# 2-D\ng[i, j] = g[i - 1, j] + g[i, j + 1] if (i ^ j) & 1 else g[i, j]",
    "# 2-D\nk = i * w + j\nif (i + j) % 2:\n    flat[k] += flat[k - w] + flat[k + 1]",
    "# 2-D\nflat[j + w * i] += 1",
    "# 2-D\nflat[98 * i + j] += 1",
    "# 2-D\nif i != one and j != one:\n    g[i, j] -= g[i, one] * g[one, j]",
    "# 2-D\nif j < i:\n    g[i, j], g[j, i] = g[j, i], g[i, j]",
    "if x[i] > 5:\n    flags[0] = True",
    "if not flags[idx[i]]:\n    flags[idx[i]] = True",
    "a[0] = 3\nout[i] = a[0]",
    "a[0] = 0\na[n] = 1\nout[i] = a[i - 1] + a[i + 1]",
    "total = a[i - 1] + a[i + 1]\nif i % 2 == one:\n    a[i] = total / 2",
    "a[i] = a[min(max(i, 2), n - 2)]",
    "if half > 1:\n    a[i] = a[i - 1] + 1",
]


@pytest.mark.parametrize("body", INDEPENDENT)
def test_independent_items_run_in_parallel_at_no_cost(parallel_space, tmp_path, body):
    case = Case(tmp_path, body)
    case.assert_runs_as_python()
    assert not case.remedies()


CERTAIN = [
    "a[1 + i] = a[i] + 1",
    "k = i + 1\na[k] = a[k - 1] + 1",
    "a[i] = a[i - one]",
    "a[i] += a[i + n // 2]",
    "a[i] = a[n - i]",
    "if half > 0:\n    a[i] = a[i - 1] + 1",
    "a[i] = a[i - int(half * 2)] + 1",
    "out[i] = a[0]\na[0] = 3",
    "a[i] = a[-i - 3 * n]",
    "a[2 * i] = a[i]",
    "a[i] = a[i // 2] + 1",
    "a[i] = a[(i + 1) % n]",
    "a[i] = a[max(i - 1, 0)]",
    "a[i] /= a[1]",
    "a[i] = max(a[i], a[i - 1])",
    "a[i] = 0\nout[i] = a[i + 1]",
    "a[0] = a[0] * 0.5 + x[i]",
    "a[0] = x[i]\nout[i] = a[0]",
    "a[i - i] += x[i]",
    "if i > 3:\n    a[i] = a[i - 1] + 1",
    "if i == 1 or i == n - 1:\n    return\na[i] = a[i - 1] + 1",
    "if i % 2:\n    a[i] = a[i - 2] + 1",
    "a[i] = a[i - 1] if x[i] > 5 else a[i + 1]",
    "if x[i] > 5:\n    a[i] = a[i - 1]\nelse:\n    a[i] = a[i + 1] if x[i] > 2 else a[i + 2]",
    "for k in range(3):\n    out[i] += a[i + k]\na[i] = x[i]",
    "for k in range(n):\n    g[i, k] = g[i - 1, k] + 1",
    "for k in range(w):\n    flat[i * w + k] = flat[(i - 1) * w + k]",
    "tail = a[1:]\ntail[i] = a[i]",
    "# 2-D\ng[i, j] = g[j, i]",
    "# 2-D\ng[i, j] = g[i - 1, j - 1] + 1 if idx[i] == idx[j] else max(g[i - 1, j], g[i, j - 1])",
    "# 2-D\nif (i + j) % 2 == one:\n    g[i, j] = g[i - 1, j - 1]",
    "# 2-D\nif x[i + j] > 5:\n    g[i, j] = 1\nelse:\n    g[i, j] = 0\nout[i] = g[i - 1, j]",
]


@pytest.mark.parametrize("options", ["", "checked=False"])
@pytest.mark.parametrize("body", CERTAIN)
def test_a_certain_race_is_refused_before_any_item_runs(parallel_space, tmp_path, body, options):
    case = Case(tmp_path, body, options)
    for _ in range(2):
        with pytest.raises(pk.DataRaceError, match=r"parallel_reduce.*Serial") as caught:
            case.launch()
    assert str(caught.value).count("in kernel") == 2
    for name, value in arguments().items():
        np.testing.assert_array_equal(case.given[name], value)


UPDATES = [
    "a[idx[i]] += pk.exp(x[i] / 9)",
    "a[idx[i]] = x[i] + a[idx[i]]",
    "k = idx[i]\nold = a[k]\nnew = old - x[i] + 2\na[k] = new",
    "a[int(x[i]) % 3] *= 1.25",
    "a[idx[i]] /= 2",
    "a[-1 - idx[i]] -= 1",
    "a[i // 2] += x[i]",
    "a[i % one] += x[i]",
    "a[i] += x[i]\na[i + 1] -= x[i]",
    "a[i] += x[i]\na[other[i]] -= x[i]",
    "single[idx[i]] += x[i]",
    "small[idx[i]] += i",
    "z[idx[i]] -= x[i] * 1j",
    "whole[idx[i]] |= 1 << i % 40",
    "whole[idx[i]] &= ~(1 << i % 5)",
    "whole[idx[i]] = i ^ whole[idx[i]]",
    "flags[idx[i]] |= x[i] > 17",
    "a[idx[i]] = max(a[idx[i]], x[i])",
    "a[idx[i]] = min(x[i] - 9, a[idx[i]], 3)",
    "a[idx[i]] = np.maximum(x[i], a[idx[i]])",
    "small[idx[i]] = min(small[idx[i]], i)",
    "if x[i] > a[idx[i]]:\n    a[idx[i]] = x[i]",
    "if a[int(x[i])] >= -x[i]:\n    a[int(x[i])] = -x[i]",
    "if x[i] <= single[idx[i]]:\n    return\nsingle[idx[i]] = x[i]",
    "if i % 3 and x[i] > a[0]:\n    a[0] = x[i]",
    "a[idx[i]] = x[i] if x[i] > a[idx[i]] else a[idx[i]]",
    "best = a[idx[i]]\nif x[i] > best:\n    best = x[i]\na[idx[i]] = best",
    "a[idx[i]] = a[idx[i]] + 1 if x[i] > 5 else a[idx[i]]",
    "if x[i] > 5:\n    whole[0] += 1\nelse:\n    whole[1] += 1",
    "old = a[idx[i]]\nif x[i] > 5:\n    a[idx[i]] = old + 1\nelse:\n    a[idx[i]] = old - 2",
    "for k in range(ptr[i], ptr[i + 1]):\n    a[other[k]] += x[k]",
    "for k in range(3):\n    g[idx[i], k] += x[i]",
    "p, q = g[idx[i], 0], g[idx[i], 1]\ng[idx[i], 0] = p + 1\ng[idx[i], 1] = q + 2",
    "if pk.atomic_fetch_add(whole, [0], 1) >= 0:\n    a[idx[i]] += 1",
    "pk.atomic_add(a, [idx[i]], 1)\na[i] += 2",
    "# 2-D\na[i + j] += g[i, j]",
]


@pytest.mark.parametrize("body", UPDATES)
def test_a_commutative_update_of_a_shared_element_is_atomic(parallel_space, tmp_path, body):
    case = Case(tmp_path, body)
    case.assert_runs_as_python()
    assert case.remedies() == {"atomic"}


DEPENDENT = [
    "a[i] = a[other[i]] + 1",
    "a[idx[i]] = a[idx[i]] * 0.5 + x[i]",
    "a[idx[i]] = x[i] - a[idx[i]]",
    "out[i] = a[idx[i]]\na[idx[i]] = 0",
    "a[idx[i]] += 1\na[other[i]] *= 2",
    "a[idx[i]] += 1\nout[i] = a[idx[i]]",
    "a[i] = 0\na[other[i]] += 1",
    "out[whole[0] % n] = i\nif x[i] > 5:\n    whole[0] += 1",
    "if x[i] > 5:\n    a[i] = a[i - 1] + 1",
    "if x[i] > a[0]:\n    a[0] = x[i]\n    whole[0] = i",
    "if a[i - 1] > 4:\n    a[i] = 1\nelif a[i + 1] > 4:\n    a[i] = 9",
    "a[i] = a[i ^ 3] + i",
    "a[i] = a[i * i % n] + i",
    "total = a[idx[i]]\nfor k in range(3):\n    total += x[k]\na[idx[i]] = total",
    "k = i\nwhile whole[k] > 10:\n    whole[k] -= 10\n    k = whole[k]",
    "for k in range(ptr[i], ptr[i + 1]):\n    a[i] = min(a[i], a[other[k]] - 1)",
    "for k in range(idx[i], idx[i] + idx[i + 1]):\n    a[k] = a[k] * 0.5 + i",
    "if whole[i] > 20:\n    whole[i] = whole[i - 1] + 1",
    "z[idx[i]] += 1\nz[idx[i]] *= 1j",
    "# 2-D\nif idx[i] == idx[j]:\n    g[i, j] = g[i - 1, j - 1] + g[i - 1, j] + 1",
]


@on_a_cpu
@pytest.mark.parametrize("body", DEPENDENT)
def test_items_that_are_seen_to_depend_on_each_other_run_in_order(tmp_path, body):
    case = Case(tmp_path, body)
    with pytest.warns(pk.DataRaceWarning, match="in order") as caught:
        case.assert_runs_as_python()
        case.assert_runs_as_python()
    assert len(caught) == 1 and str(caught[0].message).count("in kernel") == 2
    assert case.remedies() == {"# in order"}


@on_a_cpu
@pytest.mark.parametrize(
    "body",
    [
        "a[perm[i]] = a[perm[i]] * 0.5 + 1",
        "a[i] = a[n + other[i]] + 1",
        "# 2-D\ng[i, j] = g[min(i, j), max(i, j)]",
        "a[i] = a[i if other[i] % 2 else 0]",
        "if x[i] > 99:\n    a[i] = a[i - 1]",
        "k = i ^ 1\nif k > i and a[k] < a[i]:\n    a[k], a[i] = a[i], a[k]",
        "# 2-D\ng[i, j] = min(g[i, j], g[i, one] + g[one, j])",
    ],
)
def test_items_that_are_seen_to_be_independent_stay_parallel(tmp_path, body):
    case = Case(tmp_path, body)
    case.assert_runs_as_python()
    assert case.remedies() == {"watched"}


ROWS = [
    "for k in range(ptr[i], ptr[i + 1]):\n    a[k] *= x[i]",
    "for k in range(ptr[i + 1] - 1, ptr[i] - 1, -1):\n    a[k] = a[k] * 0.5 + i",
    "start = ptr[i]\nfor k in range(ptr[1 + i] - start):\n    a[start + k] += k + i",
    "row = a[ptr[i] : ptr[i + 1]]\nfor k in range(len(row)):\n    row[k] += i",
    "for k in range(ptr[i] + 1, ptr[i + 1]):\n    a[k] += a[k - 1]",
    "for k in range(ptr[i], ptr[i + 1]):\n    for m in range(3):\n        g[k // 1, m] += i",
]


@on_a_cpu
@pytest.mark.parametrize("body", ROWS)
def test_a_row_of_a_sparse_matrix_updates_its_own_entries_plainly(tmp_path, body):
    case = Case(tmp_path, body, g=np.ones((4 * N, 3)))
    case.assert_runs_as_python()
    assert case.remedies() == {"rows"}
    case.given["ptr"][::2] = 0
    with warnings.catch_warnings(action="ignore", category=pk.DataRaceWarning):
        case.assert_runs_as_python()


@pytest.mark.parametrize("value", ["one + 1", "whole[i] + 1"])
def test_a_search_that_marks_visited_nodes_stays_parallel(parallel_space, tmp_path, value):
    body = f"""if whole[i] == one:
    for k in range(ptr[i], ptr[i + 1]):
        if whole[other[k]] < 0:
            whole[other[k]] = {value}"""
    case = Case(tmp_path, body, whole=np.where(np.arange(N) % 3, -1, 1))
    case.assert_runs_as_python()
    assert case.remedies() <= {"watched"}


def test_unchecked_kernels_pay_for_neither_atomics_nor_watching(parallel_space, tmp_path):
    case = Case(tmp_path, "a[perm[i]] += 1\nout[perm[i]] = out[perm[i]] / 2 + 1", "checked=False")
    case.assert_runs_as_python()
    assert not case.remedies()
