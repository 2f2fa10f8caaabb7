"""Index checks leave the loop where the launch's arguments bound them, and stay where not."""

import textwrap

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk


def kernel_of(folder, body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return load_module(folder, f"@pk.workunit\ndef kernel(i, y, x, picks, m):\n{lines}").kernel


def arguments(m=2):
    # x lies within a larger buffer, so that a read beside it would give a wrong number.
    x = np.arange(60.0)[10:50]
    return {"y": np.zeros(40), "x": x, "picks": np.arange(40)[::-1].copy(), "m": m}


def in_python(body, count, given):
    exec(f"def item(i):\n{textwrap.indent(body, '    ')}", given)
    for i in range(count):
        given["item"](i)
    return given["y"]


def test_the_loop_tree_of_an_affine_kernel_has_no_checks():
    @pk.workunit
    def shift(i, y, x):
        y[i] = x[i + 1]

    launch = pk.prepare(pk.parallel_for, 3, shift, y=np.zeros(3), x=np.zeros(4))
    assert launch.loop_tree(pk.Serial).splitlines() == [
        "for i:  # in order",
        "  t = i + 1",
        "  x.1 = x[t]",
        "  y[i] = x.1",
    ]


def test_the_loop_tree_keeps_the_check_of_an_index_that_is_data():
    @pk.workunit
    def gather(i, y, x, picks):
        y[i] = x[picks[i]]

    launch = pk.prepare(
        pk.parallel_for, 3, gather, y=np.zeros(3), x=np.zeros(4), picks=np.zeros(3, int)
    )
    assert launch.loop_tree(pk.Serial).splitlines() == [
        "for i:  # in order, unrolled by 4",
        "  picks.1 = picks[i]",
        "  picks.2 = checked(picks.1, x.shape[0])",
        "  x.1 = x[picks.2]",
        "  y[i] = x.1",
    ]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[len(x) - 1 - i] + x[i // m] + x[-1]",
        "y[i] = x[max(i - m, 0)] + x[min(i + m, len(x) - 1)]",
        "y[i] = x[(i - m) % len(x)] + x[picks[i] & 31]",
        "if i > 0:\n    y[i] = x[i - 1]",
        "if i == 0 or i == len(x) - 1:\n    return\ny[i] = x[i - 1] + x[i + 1]",
        "y[i] = x[i + m] if i + m < len(x) else -1.0",
        "k = picks[i] - 5\nif 0 <= k < len(x):\n    y[i] = x[k]",
        "for k in range(i, min(i + m, len(x))):\n    y[i] += x[k]",
        "for k in range(len(x) - i):\n    y[i] += x[k + i]",
        "for k in range(i, -1, -1):\n    y[i] += x[i - k]",
        "for k in range(max(0, i - 9), min(i + 1, m)):\n    y[i] += x[i - k + 30]",
    ],
)
def test_bounded_and_guarded_indexes_need_no_checked_code(body, tmp_path):
    given = arguments()
    policy = pk.RangePolicy(pk.OpenMP, 0, 40)
    launch = pk.prepare(pk.parallel_for, policy, kernel_of(tmp_path, body), **given)
    assert "checked(" not in launch.loop_tree()
    launch.binary()
    with pk.profile() as profile:
        launch()
    assert profile.compiles == 0
    assert_same(given["y"], in_python(body, 40, arguments()))


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[picks[i]]",
        "k = picks[i]\nif k >= 0:\n    y[i] = x[k]",
        "k = i\nwhile x[k] > 20:\n    k -= m",
        "k = picks[i]\nif 0 <= k < len(x):\n    k += picks[k]\n    y[i] = x[k]",
    ],
)
def test_an_index_that_nothing_bounds_stays_checked(body, tmp_path):
    launch = pk.prepare(pk.parallel_for, 40, kernel_of(tmp_path, body), **arguments())
    checks = [line for line in launch.loop_tree(pk.OpenMP).splitlines() if "checked(" in line]
    assert len(checks) == 1
    assert "x.shape[0]" in checks[0]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i - m]",
        "if picks[i] > m:\n    y[i] = x[i + m]",
        "for k in range(i + m):\n    y[i] += x[i - k]",
    ],
)
def test_a_failed_guard_still_gives_the_right_answer(compiled_space, body, tmp_path):
    given = arguments()
    pk.parallel_for(40, kernel_of(tmp_path, body), **given)
    assert_same(given["y"], in_python(body, 40, arguments()))


@pytest.mark.parametrize(("m", "index"), [(1, 40), (-41, -41)])
def test_a_failed_guard_names_the_index_that_is_out_of_range(compiled_space, m, index, tmp_path):
    with pytest.raises(IndexError, match=f"index {index} is out of bounds .* 'x' with size 40"):
        pk.parallel_for(40, kernel_of(tmp_path, "y[i] = x[i + m]"), **arguments(m))


def test_an_index_that_overflows_does_not_pass_the_guard(compiled_space, tmp_path):
    with pytest.raises(IndexError):
        pk.parallel_for(5, kernel_of(tmp_path, "y[i] = x[i * m]"), **arguments(2**62))


@pytest.mark.parametrize(("stop", "m"), [("m - i", 41), ("min(m - i, 3)", -(2**63))])
def test_a_loop_that_goes_too_far_does_not_pass_the_guard(compiled_space, stop, m, tmp_path):
    kernel = kernel_of(tmp_path, f"for k in range({stop}):\n    y[i] += x[k + i]")
    with pytest.raises(IndexError):
        pk.parallel_for(40, kernel, **arguments(m))


def test_a_narrow_negative_argument_counts_from_the_end(compiled_space):
    @pk.workunit
    def pick(i, y, x, k):
        y[i] = x[k]

    y, x = np.zeros(1), np.arange(400.0)[100:]
    pk.parallel_for(1, pick, y=y, x=x, k=np.int8(-1))
    assert y[0] == 399


def test_an_inner_loop_with_bounds_from_data_is_checked_at_both_ends(compiled_space):
    @pk.workunit
    def row_sums(i, y, x, starts, stops):
        for k in range(starts[i], stops[i]):
            y[i] += x[k + 1]

    def row_sum(start, stop):
        y, x = np.zeros(1), np.arange(20.0)[5:10]
        pk.parallel_for(1, row_sums, y=y, x=x, starts=np.array([start]), stops=np.array([stop]))
        return y[0]

    assert [row_sum(0, 4), row_sum(-3, 0), row_sum(99, 99)] == [6 + 7 + 8 + 9, 8 + 9 + 5, 0]
    for bounds in (0, 5), (-7, 0), (-(2**63), 2**63 - 1):
        with pytest.raises(IndexError):
            row_sum(*bounds)
