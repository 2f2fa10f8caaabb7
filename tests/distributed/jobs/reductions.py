"""A distributed parallel_reduce gives every rank what an ordinary one gives. For 4 ranks."""

import math

import numpy as np
from checking import box, numbers, raises, run, same, spread, world

import pkport as pk
from pkport import distributed as dist


def agree(whole, work, *extras, ranks=None, **keywords):
    policy = box(whole.shape)
    expected = pk.parallel_reduce(policy, work, *extras, u=whole, **keywords)
    found = dist.parallel_reduce(policy, work, *extras, u=spread(whole, ranks=ranks), **keywords)
    assert repr(found) == repr(expected), (found, expected)


def check_operators_are_inferred_and_an_initial_value_counts_once():
    @pk.workunit
    def several(i, total, product, low, high, mixed, every, u):
        total += u[i] - u[max(i - 1, 0)] * 0.5
        product *= u[i] + 2**40
        low = min(low, u[i])
        high = max(high, u[i])
        mixed ^= u[i]
        every = every and u[i] > 3

    for size in 0, 2, 37:
        agree(numbers(size, np.int64), several, initial_value=(0.25, 3, 50, -1, 8, True))


def check_a_ranks_part_of_a_product_does_not_overflow():
    @pk.workunit
    def product(i, acc, count, u):
        acc *= u[i]
        count += 1

    agree(np.repeat([2.0**500, 2.0**-500], 20), product)
    agree(np.repeat([0, 2.0**500], 20), product)


def check_an_initial_value_decides_the_type():
    @pk.workunit
    def first_above(i, acc, u, limit):
        if u[i] > limit:
            acc = min(acc, i)

    for limit in 50, 500:
        agree(numbers(9), first_above, math.inf, limit=limit)


def check_reducers_with_fields():
    @pk.workunit
    def extremes(i, lowest, highest, both, u):
        if u[i] < lowest.val:
            lowest.val, lowest.loc = u[i], i
        if u[i] > highest.val:
            highest.val, highest.loc = u[i], i
        both.min_val, both.max_val = min(both.min_val, u[i]), max(both.max_val, u[i])

    for size in 0, 3, 41:
        agree(numbers(size, np.float32) % 5, extremes, pk.MinLoc(), pk.MaxLoc(), pk.MinMax())


def check_a_combiner_gets_the_items_in_order():
    @pk.function
    def then(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    @pk.workunit
    def digest(i, j, acc, u):
        acc = then(acc, (31, u[i, j]))

    for shape, ranks in ((5, 7), (2, 2)), ((3, 3), (1, 4)), ((6, 2), (4, 1)), ((1, 5), (2, 2)):
        agree(numbers(shape, np.int64), digest, pk.Reducer(then, (1, 0)), ranks=ranks)


def check_a_result_goes_into_a_view_and_is_rounded_once():
    @pk.workunit
    def add(i, acc: pk.Acc[pk.float32], u):
        acc += u[i]

    u, result = spread(np.float32([2**24, 1, 1, 0, 0, 0, 0, 0])), pk.View([], pk.float32)
    assert dist.parallel_reduce(8, add, pk.Sum(result), u=u) is None
    same(result, np.float32(2**24 + 2))


def check_with_no_view_the_range_is_shared_out():
    @pk.workunit
    def count(i, acc, visits):
        acc += i * 1j
        visits[i + 3] = 1

    visits = np.zeros(10, np.int64)
    assert dist.parallel_reduce(pk.RangePolicy(-3, 7), count, visits=visits) == 15j
    assert visits.sum() in (2, 3)
    same(world.allreduce(visits), np.ones(10, np.int64))


def check_a_sum_whose_type_differs_between_ranks_is_refused_unless_annotated():
    @pk.workunit
    def add(i, acc, term):
        acc += term

    @pk.workunit
    def add_floats(i, acc: pk.Acc[float], term):
        acc += term

    term = sum([0.5] * (world.rank % 3))
    with raises(TypeError, "in int64 on rank 0, and in float64 on rank 1"):
        dist.parallel_reduce(4, add, term=term)
    assert dist.parallel_reduce(4, add_floats, term=term) == 1.5


def check_one_ranks_fault_is_raised_on_all():
    @pk.workunit
    def inverse(i, acc, u):
        acc += 1000 // u[i]

    whole = numbers(8, np.int64)
    with raises(ZeroDivisionError, "by zero"):
        dist.parallel_reduce(8, inverse, u=spread(whole * (np.arange(8) != 5)))
    assert dist.parallel_reduce(8, inverse, u=spread(whole)) == (1000 // whole).sum()


run(globals())
