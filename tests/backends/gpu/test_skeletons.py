"""Items, reductions and scans across the edges of warps, blocks and tiles."""

import itertools

import numpy as np
import pytest
from backends.gpu.kit import SPACE, double, on_gpu, running, total
from support import assert_same, load_module

import pkport as pk

pytestmark = pytest.mark.gpu

SIZES = [0, 1, *(edge + d for edge in (32, 256, 512, 2048, 4096, 8192) for d in (-1, 0, 1)), 70_001]


@pytest.mark.parametrize("dtype", ["i1", "i8", "f4", "c16"])
def test_reductions_and_scans_are_exact_at_every_edge(dtype):
    for size in SIZES:
        values = np.random.default_rng(size).integers(-9, 10, size).astype(dtype)
        expected = np.cumsum(values)
        x, y = on_gpu(values), on_gpu(np.zeros_like(expected))
        assert pk.parallel_reduce(size, total, x=x) == values.sum(), size
        assert pk.parallel_scan(size, running, y=y, x=x) == values.sum(), size
        assert_same(y, expected)


def test_a_scan_of_a_total_narrower_than_a_word_reads_nothing_unset():
    @pk.workunit
    def parity(i, acc: pk.Acc[pk.int32], final, x):
        acc ^= x[i]
        if final:
            x[i] = acc

    x = np.arange(9000, dtype="i4")
    expected = np.bitwise_xor.accumulate(x, dtype="i4")
    pk.parallel_scan(len(x), parity, x=x)
    assert_same(x, expected)


def test_a_scan_looks_back_over_more_tiles_than_a_block_has_threads():
    @pk.workunit
    def every_thousandth(i, acc, final, y):
        if final and i % 1000 == 0:
            y[i // 1000] = acc
        acc += 1

    y = on_gpu(np.zeros(600, int))
    assert pk.parallel_scan(600_000, every_thousandth, y=y) == 600_000
    assert_same(y, np.arange(600) * 1000)


def test_sums_have_the_same_bits_run_after_run():
    rng = np.random.default_rng(0)
    x = on_gpu(rng.normal(size=30_000) * 10.0 ** rng.integers(-8, 8, 30_000))
    found = set()
    for stream in [None, None] + ["new", "new"] * (SPACE is pk.Cuda):
        policy = pk.RangePolicy(pk.ExecutionSpaceInstance(SPACE, stream), 0, len(x))
        y = pk.View(x.shape)
        sums = pk.parallel_reduce(policy, total, x=x), pk.parallel_scan(policy, running, y=y, x=x)
        found.add((*sums, y.data.tobytes()))
    assert len(found) == 1
    assert sums == pytest.approx([x.data.sum()] * 2)


def test_alignment_does_not_change_a_sums_bits():
    values = np.random.default_rng(1).normal(size=5000).astype(np.float32) ** 9
    shifted = [on_gpu(np.pad(values, (shift, 0)))[shift:] for shift in range(4)]
    assert len({pk.parallel_reduce(5000, total, x=x) for x in shifted}) == 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 700), (700, 1), (33, 65), (3, 257), (0, 5)], ids=str)
def test_each_item_of_a_box_runs_once(shape, order):
    @pk.workunit
    def visit(i, j, acc, x):
        x[i, j] += 1
        acc += i * 1000 + j

    x = on_gpu(np.zeros((shape[0] + 2, shape[1] + 3), int, order))
    found = pk.parallel_reduce(pk.MDRangePolicy([2, 3], x.shape), visit, x=x)
    assert found == sum(i * 1000 + j for i in range(2, x.shape[0]) for j in range(3, x.shape[1]))
    assert_same(x, np.pad(np.ones(shape, int), [(2, 0), (3, 0)]))


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8", "c8"])
def test_misaligned_slices_are_right_and_spare_their_neighbours(dtype):
    values = np.arange(50).astype(dtype)
    x = on_gpu(values)
    for to, origin, begin, size in itertools.product([0, 1, 3], [0, 1, 2], [0, 1], [1, 16, 37]):
        y, expected = on_gpu(values), values.copy()
        expected[to + begin : to + size] = 2 * values[origin + begin : origin + size]
        policy = pk.RangePolicy(begin, size)
        pk.parallel_for(policy, double, y=y[to : to + size], x=x[origin : origin + size])
        assert_same(y, expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
@pytest.mark.parametrize(
    ("name", "oracle"),
    [("add", np.add), ("sub", np.subtract), ("max", np.maximum), ("xor", np.bitwise_xor)],
)
def test_narrow_atomics_spare_the_rest_of_their_word(tmp_path, dtype, name, oracle):
    source = f"""
        @pk.workunit
        def update(i, x, values):
            pk.atomic_fetch_{name}(x, [i % 5], values[i])
    """
    values = np.random.default_rng(2).integers(-128, 128, 600).astype(dtype)
    expected = np.arange(7).astype(dtype)
    x = on_gpu(expected)
    pk.parallel_for(600, load_module(tmp_path, source).update, x=x[1:6], values=on_gpu(values))
    oracle.at(expected, 1 + np.arange(600) % 5, values)
    assert_same(x, expected)


FUNCTIONS = [
    "exp",
    "log",
    "sqrt",
    *(a + f + h for a in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")),
]
PARTS = [0.0, 1e-310, 1e-160, 1e-9, 0.3, 0.8, 1.0, 1.0001, 2.5, 45.0, 705.0, 1e12, 1e200, np.inf]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_complex_functions_agree_with_numpy(tmp_path, name):
    source = f"""
        @pk.workunit
        def apply(i, y, z):
            y[i] = np.{name}(z[i])
    """
    parts = [*PARTS, *(-part for part in PARTS), np.nan]
    z = np.array([complex(*each) for each in itertools.product(parts, parts)])
    y = np.empty_like(z)
    pk.parallel_for(len(z), load_module(tmp_path, source).apply, y=y, z=z)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    for part in np.real, np.imag:
        # C leaves open the sign of a part that stands beside a NaN, or that comes from one.
        is_open = np.isnan(expected) | np.isnan(z) | np.isinf(z.real) & np.isinf(z.imag)
        ours, numpys = (np.where(is_open, abs(part(each)), part(each)) for each in (y, expected))
        wrong = ~np.isclose(ours, numpys, rtol=2e-15, atol=1e-320, equal_nan=True)
        assert not wrong.any(), list(zip(z[wrong], y[wrong], expected[wrong], strict=True))[:5]
