"""A short loop over a list or a tuple is written out, and means what it did."""

import textwrap

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk

BODIES = {
    "neighbouring elements": """
for k in range(4):
    f[k] = f[(k + 1) % 4] * x[i] + f[k - 1] + W[3 - k]""",
    "break and continue": """
for k in range(3, -1, -1):
    if x[i] > W[k]:
        continue
    f[k] = x[i]
    if x[i] < 0.1 * k:
        break
else:
    f[0] = -1""",
    "a value from the pass before": """
last = 0.5
for k in range(4):
    if k == 2 or x[i] > 0.6:
        last = W[k] * x[i]
    f[k] = last
f[0] += k""",
    "nested": """
for k in range(2):
    for d in range(2):
        f[2 * k + d] = PAIRS[k][d] * x[i] + (k - d) // 2""",
    "triangular": """
for k in range(4):
    for d in range(k + 1, min(k + 3, 4)):
        f[d] -= f[k] * x[i]
for k in range(3, -1, -1):
    for d in range(k):
        f[d] += f[k] * W[d]""",
    "a pivot": """
for k in range(4):
    f[k] = (x[i] * (7 + 3 * k)) % 1
for k in range(4):
    p = k
    for d in range(k + 1, 4):
        if f[d] > f[p]:
            p = d
            if x[i] < 0.2:
                break
    f[k], f[p] = f[p], f[k]
f[int(x[i] * 8) - 4] += 1""",
    "a return": """
for k in range(4):
    f[k] = W[k]
    if x[i] < W[k]:
        y[i] = f[k]
        return""",
}


def kernel_of(folder, body):
    lines = f"f = [1.0] * 4{body}\ny[i] = f[0] + 2 * f[1] + 4 * f[2] + 8 * f[3]"
    tables = "W, PAIRS = (0.2, 0.9, 0.4, 0.7), ((1, -1), (2, 5))\n"
    return load_module(
        folder, f"{tables}def plain(i, y, x):\n{textwrap.indent(lines, '    ')}"
    ).plain


@pytest.mark.parametrize("name", BODIES)
def test_written_out_loops_match_python(name, compiled_space, tmp_path):
    plain, x = kernel_of(tmp_path, BODIES[name]), np.random.default_rng(0).random(67)
    actual, expected = np.zeros(67), np.zeros(67)
    launch = pk.prepare(pk.parallel_for, 67, pk.workunit(plain), y=actual, x=x)
    launch()
    for i in range(67):
        plain(i, expected, x)
    assert_same(actual, expected)
    assert "for k" not in launch.loop_tree()


def test_a_pass_beyond_the_list_still_raises(compiled_space, tmp_path):
    plain = kernel_of(tmp_path, "\nfor k in range(5):\n    f[k] = x[i]")
    with pytest.raises(IndexError, match="4"):
        pk.parallel_for(9, pk.workunit(plain), y=np.zeros(9), x=np.zeros(9))


def test_a_variable_index_beyond_a_small_list_still_raises(compiled_space, tmp_path):
    plain = kernel_of(tmp_path, "\np = 4 if x[i] > 0 else 1\nf[p] = x[i]")
    with pytest.raises(IndexError, match="4"):
        pk.parallel_for(9, pk.workunit(plain), y=np.zeros(9), x=np.arange(9.0))


LONG = [k * 0.37 for k in range(100)]


@pytest.mark.parametrize(
    "lines",
    [
        f"t = {LONG}",
        f"t = {tuple(LONG)}",
        f"t = {LONG}\nt[int(x[i] * 50)] = -1\nt[0] = 3",
        "t = [x[i]] * 100\nt[1] = 2\nt[int(x[i] * 50)] += 1",
    ],
    ids=["list", "tuple", "changed", "repeated"],
)
def test_long_lists_are_tables_or_loops(lines, compiled_space, tmp_path):
    reads = "f[0] = t[int(x[i] * 50)] + t[int(x[i] * -100)] + t[0] + t[1]"
    plain, x = kernel_of(tmp_path, f"\n{lines}\n{reads}"), np.random.default_rng(0).random(67)
    actual, expected = np.zeros(67), np.zeros(67)
    launch = pk.prepare(pk.parallel_for, 67, pk.workunit(plain), y=actual, x=x)
    launch()
    for i in range(67):
        plain(i, expected, x)
    assert_same(actual, expected)
    assert len(launch.loop_tree().splitlines()) < 60
