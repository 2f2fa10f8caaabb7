"""Inner loops, lists and integers that are reshaped for lanes give what plain Python gives."""

import copy
import os
import random

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk
from pkport.backends.cpu.vectorize import vectorize_and_jam

pytestmark = pytest.mark.host
COUNT = 75
KERNELS = int(os.environ.get("PKPORT_TEST_KERNELS", "8"))
SEED = os.environ.get("PKPORT_TEST_SEED", "")


@pytest.fixture(autouse=True)
def force_lanes(monkeypatch):
    monkeypatch.setattr(vectorize_and_jam, "vectorizing_pays", lambda *_: True)


def check(function, shape=(COUNT,), **arguments):
    """Compares a launch with plain Python, and returns the launch."""
    expected = copy.deepcopy(arguments)
    policy = pk.MDRangePolicy([0] * len(shape), shape) if len(shape) > 1 else shape[0]
    launch = pk.prepare(pk.parallel_for, policy, pk.workunit(function), **arguments)
    launch()
    with np.errstate(all="ignore"):
        for item in np.ndindex(*shape):
            function(*item, **expected)
    for name, array in expected.items():
        assert_same(arguments[name], array)
    return launch


def in_lanes(*args, **arguments):
    launch = check(*args, **arguments)
    assert launch.schedule().width > 1, launch.loop_tree()
    return launch.source()


def reals(*shape, dtype=np.float64):
    return np.random.default_rng(shape).uniform(-2, 2, shape).astype(dtype)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sweep_forth_and_back_along_each_row_moves_blocks(dtype):
    def sweep(i, x, work, d):
        for j in range(1, x.shape[1]):
            work[i, j] = d[i, j] - work[i, j - 1] * d[i, j - 1]
            x[i, j] = x[i, j] + x[i, j - 1]
        for j in range(x.shape[1] - 2, -1, -1):
            x[i, j] -= work[i, j] * x[i, j + 1]

    for length in 37, 5, 16, 17:
        x, work, d = reals(3, COUNT, length, dtype=dtype)
        assert "x_block" in in_lanes(sweep, x=x, work=work, d=d)


def test_a_block_is_not_loaded_past_the_rows_that_items_read():
    def count_rising(i, out, x, longest):
        out[i] = 0
        if i < len(x):
            for j in range(min(longest, x.shape[1])):
                if x[i, j] > 1.9:
                    break
                out[i] += x[i, j]

    in_lanes(count_rising, out=np.ones(COUNT), x=reals(COUNT - 12, 41), longest=99)


def test_flat_rows_are_evenly_spaced_and_need_no_gather():
    def running_sums(i, out, x, m):
        total = 0.0
        for k in range(i * m, (i + 1) * m):
            total += x[k]
            out[k] = total + x[len(x) - 1 - i]

    source = in_lanes(running_sums, out=np.zeros(COUNT * 21), x=reals(COUNT * 21), m=21)
    assert "pk_gather" not in source


def test_triangular_and_clamped_loops_share_their_counters():
    def pairs(i, out, distance, x, reach):
        for j in range(i + 1, len(x)):
            if j != 2 * i:
                distance[i, j] = abs(x[i, 0] - x[j, 0]) + abs(x[i, 1] - x[j, 1])
        for j in range(i):
            out[i] += x[j, 0] * x[i, 1]
        for j in range(max(0, i - reach), min(len(x), i + reach + 1)):
            out[i] = out[i] * 0.5 + x[j, 1]

    for reach in 2, 40, 10**9, -3:
        arguments = {"out": reals(COUNT), "distance": reals(COUNT, COUNT), "x": reals(COUNT, 2)}
        assert "pk_gather" not in in_lanes(pairs, **arguments, reach=reach)


def test_a_load_that_no_iteration_reaches_may_be_out_of_range():
    def weigh(i, out, x, weights):
        for j in range(len(x)):
            if i < len(weights):
                out[i] += x[j] * weights[i, 1]

    in_lanes(weigh, out=reals(COUNT), x=reals(20), weights=reals(29, 5))


def test_stores_in_branches_become_one_and_leave_other_elements_alone():
    def clip(i, p, labels, x):
        p[i] = x[i] * 2
        if p[i] < 0:
            p[i] = 0
        if x[i] > 1.5:
            return
        for k in range(len(x)):
            if x[k] > x[i] + 3:
                labels[i] = k
        p[i] += 1

    in_lanes(clip, p=reals(COUNT), labels=np.full(COUNT, -1), x=reals(COUNT))


def test_each_lane_has_its_own_list():
    def sort_window(i, out, x, n):
        window = np.zeros(n)
        for count in range(n):
            value, k = x[i + count], count
            while k > 0 and window[k - 1] > value:
                window[k] = window[k - 1]
                k -= 1
            window[k] = value
        for k in range(n - 1):
            if window[k] > 0:
                window[k + 1] += window[k]
        out[i] = window[n // 2] + window[-1]

    for n in 7, 600:  # the longer list does not fit in lanes
        in_lanes(sort_window, (19,), out=np.zeros(19), x=np.sort(reals(19 + n)) + reals(1), n=n)
    in_lanes(sort_window, out=np.zeros(COUNT), x=reals(COUNT + 9), n=9)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_complex_numbers_are_split(dtype):
    def turn(i, out, size, x, c):
        z = x[i]
        for _ in range(size[i]):
            z = -z.conjugate() if z.real > 1 else z + c
        out[2 * i], out[2 * i + 1] = z - x[COUNT - 1 - i], complex(z.imag, z.real)

    x = reals(2 * COUNT).view(complex).astype(dtype)
    sizes = np.arange(COUNT) % 5
    in_lanes(turn, out=np.zeros(2 * COUNT, dtype), size=sizes, x=x, c=dtype(0.5 - 1j))


def test_complex_iteration_has_pythons_bits():
    def escape(i, j, counts, last):
        z, c, count = 0j, complex(j / 8 - 2, i / 8), 0
        while count < 30 and abs(z) <= 2:
            z = z * z + c
            count += 1
        counts[i, j], last[i, j] = count, z

    in_lanes(escape, (9, 21), counts=np.zeros((9, 21), int), last=np.zeros((9, 21), complex))


def test_integers_divide_exactly_at_every_size():
    def divide(i, out, a, b):
        out[0, i], out[1, i] = a[i] // b[i], a[i] % b[i]
        out[2, i], out[3, i] = a[i] // -7, a[i] % 1000000007
        out[4, i], out[5, i] = (a[i] >> 11) // b[i], (a[i] >> 40) % b[i]
        out[6, i] = (a[i] >> 41) // ((b[i] & 1023) + 1) + (a[i] >> 34) % 77

    ends = [
        sign * (2**k + d) for k in (1, 24, 31, 52, 53, 62) for d in (-1, 0, 1) for sign in (1, -1)
    ]
    ends += [2**63 - 1, -(2**63), *(integers(np.int64, 60) >> np.arange(60))]
    a, b = np.reshape(np.meshgrid([0, *ends], ends), (2, -1))
    in_lanes(divide, (len(a),), out=np.zeros((7, len(a)), int), a=a, b=b)


def test_pixels_are_added_in_narrow_lanes_and_do_not_wrap():
    def blur(i, j, out, rgb, limit):
        for c in range(rgb.shape[2]):
            total = 0
            for a in range(2):
                for b in range(2):
                    total += int(rgb[i + a, j + b, c])
            out[i, j, c] = 255 if total * total > limit else abs(total - 400) // 3

    rgb = integers(np.uint8, 4, 41, 3)
    for limit in 500_000, 2**40, -(2**40):
        in_lanes(blur, (3, 40), out=np.zeros((3, 40, 3), np.uint8), rgb=rgb, limit=limit)


def test_short_rows_that_lie_end_to_end_run_as_one():
    def drift(i, k, x, v):
        x[i, k] += v[i + 1, k]

    for width, columns in (3, 3), (3, 2), (20, 20):
        check(drift, (COUNT, columns), x=reals(COUNT, width), v=reals(COUNT + 1, width))
    check(drift, (COUNT, 3), x=reals(COUNT, 3), v=reals(COUNT + 1, 5)[:, :3])


def test_a_kernel_for_short_rows_is_not_used_for_others():
    @pk.workunit
    def norms(i, out, x):
        for d in range(x.shape[1]):
            out[i] += x[i, d] * x[i, d]

    for x in reals(40, 3), reals(40, 2), reals(40, 5)[:, :3], reals(40, 9), reals(3, 3):
        out = np.zeros(len(x))
        pk.parallel_for(len(x), norms, out=out, x=x)
        assert_same(out, sum(x.T**2))


def test_a_checked_index_that_counts_up_needs_no_gather_and_may_be_negative():
    def correlate(lag, out, copy, x, shift):
        for t in range(len(x) - lag):
            out[lag] += x[t] * x[t + lag + shift]
            copy[t, lag + shift] = x[t]

    for shift in 0, -30:
        arguments = {"out": reals(COUNT), "copy": reals(90, 90), "x": reals(90)}
        assert "pk_gather" not in in_lanes(correlate, **arguments, shift=shift)
    with pytest.raises(IndexError, match="index 90 is out of bounds"):
        check(correlate, **arguments, shift=1)


def test_a_red_black_sweep_stores_a_vector_late():
    def relax(i, j, u, colour):
        if (i + j) % 2 == colour:
            u[i + 1, j + 1] = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]

    assert "is_due" in in_lanes(relax, (5, COUNT), u=reals(7, COUNT + 2), colour=1)


def test_a_row_that_an_outer_loop_reads_again_is_packed():
    def nearest(i, labels, points, centres):
        least = np.inf
        for c in range(len(centres)):
            distance = 0.0
            for f in range(centres.shape[1]):
                distance += abs(points[i, f] - centres[c, f])
            if distance < least:
                labels[i], least = c, distance

    for count, features in (6, 11), (0, 50):
        points, centres = reals(COUNT, 11), reals(count, features)
        launch = check(nearest, labels=np.full(COUNT, -1), points=points, centres=centres)
        assert launch.schedule().pack == ("points",)


def test_a_reduction_that_sweeps_several_rows_has_lanes_along_them():
    @pk.workunit
    def residual(i, acc, new, u):
        for j in range(1, u.shape[1]):
            new[i, j] = u[i, j - 1] + u[i, j]
            acc += new[i, j]

    u = np.rint(100 * reals(9, 45))
    launch = pk.prepare(pk.parallel_reduce, 9, residual, new=(new := np.zeros_like(u)), u=u)
    assert launch() == (u[:, 1:] + u[:, :-1]).sum()
    assert_same(new[:, 1:], u[:, 1:] + u[:, :-1])
    assert "an inner loop has them" in launch.loop_tree()


def test_counts_and_sums_of_small_integers_are_taken_in_strips_that_cannot_wrap():
    def tally(i, out, a):
        count = total = 0
        for k in range(a.shape[1]):
            if a[i, k] > -32767:
                count += 1
        for k in range(3, a.shape[1]):
            total -= int(a[i, k])
        out[i, 0], out[i, 1] = count, total

    a = np.repeat(np.int16([[32767], [-32768]]), 70_001, axis=1)
    launch = pk.prepare(
        pk.parallel_for, 2, pk.workunit(tally), out=(out := np.zeros((2, 2), int)), a=a
    )
    launch.with_schedule(pk.Schedule(width=1))()
    assert out.tolist() == [[70_001, -32767 * 69_998], [0, 32768 * 69_998]]
    assert launch.loop_tree(pk.Serial).count("strip_end") == 2


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_masked_columns_of_short_rows_leave_their_neighbours_alone(dtype):
    def blend(i, out, rgba, pairs):
        if rgba[i, 3] < 100:
            return
        for c in range(2):
            out[i, c] = max(rgba[i, c], out[i, c + 1])
        pairs[2 * i] = rgba[i, 1]

    rgba, out = (integers(np.uint8, COUNT, n).astype(dtype) for n in (4, 3))
    check(blend, out=out, rgba=rgba, pairs=np.ones(2 * COUNT - 1, dtype))
    check(blend, out=out, rgba=np.hstack([rgba, rgba])[:, :4], pairs=np.ones(2 * COUNT, dtype))


def test_lanes_go_along_the_long_axis_of_short_rows():
    def scale(i, d, out, x, factors, mass):
        out[i, d] = x[i, d] * factors[d] / mass[i] + d

    arguments = {"out": reals(COUNT, 3), "x": reals(COUNT, 3), "factors": reals(3)}
    for columns in 3, 2:
        launch = check(scale, (COUNT, columns), **arguments, mass=reals(COUNT))
        assert launch.schedule().order == (1, 0)


def test_a_search_keeps_its_best_element_at_hand():
    def argmax(i, out, x, first):
        best = first
        for j in range(1, x.shape[1]):
            if x[i, j] > x[i, best]:
                best = j
        out[i] = best

    x = reals(COUNT, 21)
    x[::7, 0] = x[3::5, 4] = np.nan
    for first in 0, -1:
        assert "x_block" in in_lanes(argmax, out=np.zeros(COUNT, int), x=x, first=first)
    with pytest.raises(IndexError, match="index 21 "):
        check(argmax, out=np.zeros(COUNT, int), x=x, first=21)
    check(argmax, out=np.zeros(COUNT, int), x=x[:, :1], first=21)


def test_a_sum_has_the_same_bits_whatever_shapes_came_before():
    @pk.workunit
    def roots(i, acc, x):
        for j in range(x.shape[1]):
            acc += np.sqrt(x[i, j])

    arrays = [abs(reals(rows, 3)) for rows in (17, 5000)]
    before = [pk.parallel_reduce(len(x), roots, x=x) for x in arrays]
    pk.parallel_reduce(9, roots, x=np.ones((9, 50)))
    assert [pk.parallel_reduce(len(x), roots, x=x) for x in arrays] == before


def write_kernel(chance):
    """An item with a few loops along its own rows and its list, whose bounds may follow it."""
    pick = chance.choice

    def value(depth=2):
        if not depth:
            shift = pick(["", "", " - 1", " + 1"])
            rows = [f"{name}[i, j{shift}]" for name in ("x", "x", "y", "z")]
            return pick([*rows, "s", "t", "x[j, 1]", "x[i, 2]", "own[i]", "kept[j % 5]", "x[j, i]"])
        a, b = value(depth - 1), value(chance.randrange(depth))
        return pick([f"({a} + {b})", f"({a} - {b}) * half", f"min({a}, {b})", a])

    def statement():
        target = pick(["s", "t", "y[i, j]", "y[i, j]", "z[i, j + 1]", "own[i]", "kept[j % 5]"])
        line = f"{target} = {value()}"
        return pick([line] * 5 + [f"if {value(1)} > 0: {line}", f"if {value(0)} > 1.8: break"])

    lines = ["def kernel(i, x, y, z, own, n, half):", " s = t = x[i, 0]", " kept = [s] * 5"]
    for _ in range(chance.randint(1, 3)):
        ranges = ["1, n", "1, n", "n - 1, 0, -1", "i + 1, n", "1, i", "1, 4", "max(1, i - 9), i"]
        lines.append(
            f" for j in range({pick([*ranges, 'i + 1, min(i + 20, n)', 'i + 1, i + 3'])}):"
        )
        lines += (f"  {statement()}" for _ in range(chance.randint(1, 3)))
    return "\n".join([*lines, " y[i, 0] = s + t + kept[2]"])


@pytest.mark.parametrize("number", range(KERNELS))
def test_generated_loops_along_rows(tmp_path, number):
    chance = random.Random(f"{SEED}{number}")
    source, dtype = write_kernel(chance), chance.choice([np.float64, np.float32])
    print(source)
    x, y, z = reals(3, COUNT + 3, COUNT + 3, dtype=dtype)
    kernel = load_module(tmp_path, source).kernel
    check(kernel, x=x, y=y, z=z, own=reals(COUNT, dtype=dtype), n=COUNT + 1, half=dtype(0.5))
