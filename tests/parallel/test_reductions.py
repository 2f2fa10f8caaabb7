import math

import numpy as np
import pytest
from support import load_module

import pkport as pk

SIGNS = np.random.default_rng(0).choice([-1, 1], 3001)
POSITIVE = np.random.default_rng(1).integers(1, 2**20, 3001) * 8 + 4
HOSTS = pytest.mark.parametrize("host", [pk.OpenMP, pk.Serial], ids=lambda each: each.name)

# An update, the data, the identity, and the result. A wrong identity would change each result.
UPDATES = [
    ("acc += x[i]", POSITIVE, 0, POSITIVE.sum()),
    ("acc = acc + x[i]", POSITIVE, 0, POSITIVE.sum()),
    ("acc = x[i] + acc", POSITIVE / 2, 0, POSITIVE.sum() / 2),
    ("acc -= x[i]", POSITIVE, 0, -POSITIVE.sum()),
    ("acc *= x[i]", SIGNS, 1, SIGNS.prod()),
    ("acc = max(acc, x[i])", -POSITIVE, -(2**63), -POSITIVE.min()),
    ("acc = min(x[i], acc)", POSITIVE / 2, math.inf, POSITIVE.min() / 2),
    ("if x[i] < acc: acc = x[i]", POSITIVE, 2**63 - 1, POSITIVE.min()),
    ("if acc <= x[i]: acc = x[i]", -POSITIVE / 2, -math.inf, -POSITIVE.min() / 2),
    ("acc &= x[i]", POSITIVE, -1, 4),
    ("acc |= x[i]", POSITIVE, 0, 2**23 - 4),
    ("acc ^= x[i]", POSITIVE, 0, np.bitwise_xor.reduce(POSITIVE)),
    ("acc = acc and x[i] > 0", POSITIVE, True, True),
    ("acc = acc and x[i] != 2000", np.arange(3001), True, False),
    ("acc = acc or x[i] < 0", POSITIVE, False, False),
    ("acc = acc or x[i] == 2000", np.arange(3001), False, True),
]


@pytest.fixture
def reduction(tmp_path):
    def make(update, accumulator="acc"):
        source = f"@pk.workunit\ndef work(i, {accumulator}, x):\n    {update}\n"
        return load_module(tmp_path, source).work

    return make


@pk.workunit
def add(i, acc, x):
    acc += x[i]


@pytest.mark.parametrize(
    ("update", "x", "identity", "expected"), UPDATES, ids=[row[0] for row in UPDATES]
)
def test_the_operator_and_its_identity_are_inferred(
    space, reduction, update, x, identity, expected
):
    work = reduction(update)
    result = pk.parallel_reduce(len(x), work, x=x)
    assert result == expected
    assert type(result) is type(np.asarray(expected).item())
    assert pk.parallel_reduce(0, work, x=x) == identity
    assert pk.parallel_reduce(pk.RangePolicy(9, 2), work, x=x) == identity


@pytest.mark.parametrize(
    "update",
    [
        "acc = x[i]",
        "acc = x[i] - acc",
        "acc = 2 * acc + x[i]",
        "acc /= x[i]",
        "acc += acc * x[i]",
        "acc += x[i]; acc *= 2",
        "if x[i] < acc: acc = x[i] + 1",
        "if acc < 10: acc += x[i]",
        "acc += 1; x[i] = acc",
    ],
)
def test_an_update_that_fits_no_operator_is_refused(parallel_space, reduction, update):
    with pytest.raises(pk.TranslationError) as caught:
        pk.parallel_reduce(3, reduction(update), x=np.ones(3))
    assert update in str(caught.value)


def test_an_item_may_update_many_times_or_not_at_all(space):
    @pk.workunit
    def uneven(i, acc):
        if i % 3 == 0:
            return
        for k in range(i % 7):
            acc += k
        acc -= 1

    expected = sum(sum(range(i % 7)) - 1 for i in range(1001) if i % 3)
    assert pk.parallel_reduce(1001, uneven) == expected


def test_a_range_may_start_below_zero(space, reduction):
    work = reduction("acc += i * x")
    assert pk.parallel_reduce(pk.RangePolicy(-1000, 5), work, x=1) == sum(range(-1000, 5))


@pytest.mark.parametrize(
    "term",
    [
        np.True_,
        np.int8(-100),
        np.uint8(255),
        np.int32(2**31 - 1),
        np.uint32(2**32 - 1),
        np.int64(2**53 + 1),
        np.uint64(2**54 + 1),
        np.float32(1 + 2**-23),
        np.complex64(1 + 2**-23 - 2j),
    ],
    ids=repr,
)
def test_an_unannotated_sum_is_64_bits_wide(space, term):
    result = pk.parallel_reduce(1001, add, x=np.full(1001, term))
    assert result == 1001 * term.item()
    assert type(result) is type(1001 * term.item())


def test_an_annotation_chooses_the_type_of_the_result(space, reduction):
    result = pk.parallel_reduce(3, reduction("acc += x", "acc: pk.Acc[float]"), x=1)
    assert (result, type(result)) == (3, float)


@HOSTS
@pytest.mark.parametrize("accumulator", ["acc", "acc: pk.Acc[pk.float32]"])
def test_a_float32_sum_does_not_stall_at_2_to_the_24(reduction, host, accumulator):
    ones, work = np.broadcast_to(np.float32(1), 2**25), reduction("acc += x[i]", accumulator)
    assert pk.parallel_reduce(pk.RangePolicy(host, 0, 2**25), work, x=ones) == 33554432


@pytest.mark.parametrize("position", [0, 500, 1000])
@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("acc = max(acc, x[i])", 7.0),
        ("acc = min(acc, x[i])", 1.0),
        ("if x[i] > acc: acc = x[i]", 7.0),
        ("acc = np.maximum(acc, x[i])", math.nan),
        ("acc = np.minimum(acc, x[i])", math.nan),
    ],
)
def test_nan_is_passed_over_by_python_and_kept_by_numpy(
    space, reduction, update, expected, position
):
    x = np.arange(1001.0) % 7 + 1
    x[position] = math.nan
    np.testing.assert_equal(pk.parallel_reduce(1001, reduction(update), x=x), expected)


@pytest.mark.parametrize("items", [0, 1, 3001])
def test_an_initial_value_counts_once(space, items):
    x = np.ones(3001, int)
    assert pk.parallel_reduce(items, add, 100, x=x) == 100 + items
    assert pk.parallel_reduce("label", items, add, initial_value=0.5, x=x) == 0.5 + items


def test_an_initial_value_joins_by_the_inferred_operator(space, reduction):
    work = reduction("acc = max(acc, x[i])")
    assert [pk.parallel_reduce(5, work, start, x=np.arange(5)) for start in (2, 9)] == [4, 9]


def test_a_fault_in_a_reduction_is_raised(space):
    with pytest.raises(IndexError, match="'x' with size 3000"):
        pk.parallel_reduce(3001, add, x=np.ones(3000))
