"""Arrays of over 2**31 elements, whose kernels are compiled with 64-bit offsets."""

import pytest
from backends.cuda import kit

import pkport as pk

pytestmark = pytest.mark.cuda

SIZE = 2**32 + 1000


@pytest.fixture
def ones():
    if kit.is_simulated():
        pytest.skip("the stand-in driver is too slow for billions of items")
    try:
        view = pk.View([SIZE], pk.uint8)
    except MemoryError:
        pytest.skip("the card is too small")
    pk.parallel_for(SIZE, kit.add_one, x=view)
    return view


def test_every_item_of_a_range_runs_once(ones):
    assert pk.parallel_reduce(SIZE, kit.total, x=ones) == SIZE
    pk.parallel_for(SIZE, kit.count_up, x=ones)
    for place in 2**31 - 1, 2**31 + 5, 2**32 + 7, SIZE - 1:
        assert ones[place] == place % 256


def test_a_scan_counts_past_32_bits(ones):
    @pk.workunit
    def keep_last(i, acc, final, last, x):
        acc += x[i]
        if final and i >= SIZE - 2:
            last[SIZE - 1 - i] = acc

    last = pk.View([2], pk.int64)
    assert pk.parallel_scan(SIZE, keep_last, last=last, x=ones) == SIZE
    assert list(last) == [SIZE, SIZE - 1]


def test_few_items_reach_far_elements(ones):
    step = 2**30 + 1
    pk.parallel_for(5, kit.count_up, x=ones[::-step])
    assert [ones[SIZE - 1 - k * step] for k in range(5)] == [0, 1, 2, 3, 4]


def test_a_box_is_transposed(ones):
    @pk.workunit
    def number(i, j, x):
        x[i, j] = i + 3 * j

    @pk.workunit
    def transpose(i, j, y, x):
        y[i, j] = x[j, i]

    side = 47_000
    x, y = (pk.View([side, side], pk.uint8, layout=pk.LayoutRight) for _ in range(2))
    box = pk.MDRangePolicy([0, 0], [side, side])
    pk.parallel_for(box, number, x=x)
    pk.parallel_for(box, transpose, y=y, x=x)
    for i, j in (side - 1, 2), (5, side - 1), (side - 1, side - 3):
        assert y[i, j] == (j + 3 * i) % 256


def test_one_bin_counts_past_32_bits(ones):
    @pk.workunit
    def count(i, counts, x):
        pk.atomic_add(counts, [x[i]], 1)

    counts = pk.View([3], pk.int64)
    pk.parallel_for(SIZE, count, counts=counts, x=ones)
    assert list(counts) == [0, SIZE, 0]


def test_a_fault_reports_its_whole_index(ones):
    pk.parallel_for(pk.RangePolicy(SIZE - 10, SIZE), kit.overrun, x=ones)
    with pytest.raises(IndexError, match=f"index {SIZE} is out of bounds .* size {SIZE}"):
        pk.fence()
