"""A fused function gives what the plain one does, whatever it reads or changes around it."""

import collections
import dataclasses
import functools
import gc
import random
import types
import weakref

import numpy as np
import pytest
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.usefixtures("parallel_space")


def three():
    return pk.asarray([1.0, 2.0, 3.0])


@pk.workunit
def add_to(i, y, x):
    y[i] += x[i]


def double_buffer(s):
    s.b[...] = s.a * 2
    s.a, s.b = s.b, s.a


def swap_ndarrays(s):
    s.q[...] = s.p + 1
    s.p, s.q = s.q, s.p


def clock(s):
    s.a += s.t
    s.t += 1


def lazy_start(s):
    if s.m is None:
        s.m = pk.zeros_like(s.a)
    s.m += s.a


def rebinding(s):
    s.a = s.a + 1
    s.history.append(pk.sum(s.a))


def numpy_updates(s):
    s.p[:] = 0
    pk.parallel_for(3, add_to, y=s.p, x=s.q)
    s.q += 0.5 * s.p
    return s.p.sum() * s.q[0]


def reused_ndarray(s):
    t, terms = np.zeros(3), []
    for k in range(3):
        t[:] = k
        terms.append(s.a + t)
    return pk.stack(terms)


@pytest.mark.parametrize(
    "step",
    [double_buffer, swap_ndarrays, clock, rebinding, lazy_start, numpy_updates, reused_ndarray],
)
def test_state_moves_on_as_in_plain_calls(step):
    found = []
    for function in step, pk.fuse(step):
        s = types.SimpleNamespace(
            a=three(), b=three(), p=np.ones(3), q=np.ones(3), t=0, m=None, history=[]
        )
        results = [function(s) for _ in range(4)]
        assert type(s.p) is type(s.q) is np.ndarray
        found.append(
            [x for x in (*results, s.a, s.b, s.p, s.q, s.t, s.m, *s.history) if x is not None]
        )
    for ours, theirs in zip(*found, strict=True):
        assert_same(np.asarray(ours), np.asarray(theirs))


def test_side_effects_happen_on_every_call(capsys):
    count, box = 0, types.SimpleNamespace(n=0)

    @pk.fuse
    def counted(x, log, tally):
        nonlocal count
        count += 1
        box.n = 0
        tally["calls"] += 1
        log.append(-x)
        print(x * count)

    log, tally = [], {"calls": 0}
    for _ in range(3):
        box.n += 7
        counted(three(), log, tally)
    assert (count, box.n, tally, [x[0] for x in log]) == (3, 0, {"calls": 3}, [-1] * 3)
    assert capsys.readouterr().out == "[1. 2. 3.]\n[2. 4. 6.]\n[3. 6. 9.]\n"


def test_inputs_that_were_the_same_in_the_first_call_need_not_stay_so():
    def both(a, b):
        out = pk.zeros_like(a)
        for each in a, b:
            pk.parallel_for(3, add_to, y=out, x=each)
        return out

    x = three()
    gap, total, from_x = pk.fuse(lambda a, b: a - b), pk.fuse(both), pk.fuse(lambda a: a - x)
    gap(x, x), total(x, x), from_x(x)
    assert [each.tolist() for each in (gap(x, x - 1), total(x, -x), from_x(x + 2))] == [
        [1] * 3,
        [0] * 3,
        [2] * 3,
    ]


def test_what_is_made_inside_is_new_on_each_call():
    @pk.fuse
    def fresh():
        generator, drawn = pk.RandomPool(1), pk.empty(2)

        @pk.workunit
        def draw(i, x):
            x[i] = generator.rand(pk.float64)

        pk.parallel_for(2, draw, x=drawn)
        return np.zeros(2), drawn

    (zeros, first), _ = fresh(), fresh()
    zeros += 1
    assert [each.tolist() for each in fresh()] == [[0, 0], first.tolist()]


def test_a_kernel_may_write_to_an_ndarray_made_inside():
    @pk.fuse
    def scratch(x):
        pk.parallel_for(3, add_to, y=(y := np.zeros(3)), x=x + 1)
        return y.tolist()

    assert scratch(three()) == [2, 3, 4]


def test_results_may_come_in_other_containers():
    @dataclasses.dataclass(frozen=True)
    class Pair:
        value: object
        others: object

    @functools.cache
    def ones():
        return pk.ones((3,))

    fused = pk.fuse(lambda x, k: Pair(x + ones(), collections.OrderedDict(k=k, twice=x * 2)))
    for k in range(3):
        pair = fused(three() + k, k)
        assert (pair.value[0], pair.others["k"], pair.others["twice"][0]) == (2 + k, k, 2 + 2 * k)


class Config:
    def __init__(self):
        self.values = {"k": 1}

    def __getitem__(self, key):
        return self.values[key]


@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (Config, lambda c: c["k"], lambda c: c.values.update(k=2)),
        (lambda: collections.UserDict(k=1), lambda c: c["k"], lambda c: c.update(k=2)),
        (lambda: collections.deque([1]), lambda c: c[-1], lambda c: c.append(2)),
        (Config, lambda c: vars(c)["values"]["k"], lambda c: setattr(c, "values", {"k": 2})),
        (lambda: [0] * 5000 + [1], lambda c: c[-1], lambda c: c.append(2)),
        (lambda: np.ones(5000), lambda c: (c + 0)[7], lambda c: c.fill(2)),
        (lambda: np.ones(2), lambda c: c.ndim, lambda c: setattr(c, "shape", (2, 1))),
    ],
)
def test_a_change_in_any_kind_of_object_is_seen(make, read, change):
    outer, x = make(), three()
    fused = pk.fuse(lambda x: x * read(outer))
    assert fused(x)[0] == 1
    change(outer)
    assert fused(x)[0] == 2


def test_a_fused_method_does_not_keep_its_object():
    class Field:
        @pk.fuse
        def step(self):
            self.x += 1

    field = Field()
    field.x = np.zeros(3)
    field.step()
    gone = weakref.ref(field.x)
    del field
    gc.collect()
    assert gone() is None


def test_a_fault_leaves_earlier_statements_whole_and_its_own_undone():
    @pk.fuse
    def update(x, y):
        x += 1
        x //= y - 1

    with pytest.raises(ZeroDivisionError):
        update(x := pk.asarray([4, 4, 4]), pk.asarray([3, 1, 3]))
        pk.fence()
    assert x.tolist() == [5, 5, 5]


def test_numbers_may_be_counts_keys_and_members():
    s = types.SimpleNamespace(last=0)

    @pk.fuse
    def uses(x, n, flag):
        return pk.diff(x, n=n) * {1: 2, 2: 3}[n] * (divmod(5, n)[1] + 1 if flag else 0)

    assert [uses(three() ** 2, n, np.True_).tolist() for n in (1, 2)] == [[6, 10], [12]]
    pk.fuse(lambda a: setattr(s, "last", a))(2.5)
    assert (three() * s.last)[0] == 2.5 and s.last > 2


def test_a_graphs_number_is_reset_in_place():
    total, graph = pk.sum(three()), pk.Graph()
    with graph:
        total += 1
    with graph.launch() as runtime:
        runtime.run()
        total *= 0
        runtime.run()
    assert total == 1


@pytest.mark.parametrize(
    ("make", "take"),
    [
        (lambda: iter([1.0, 2.0, 3.0, 4.0]), next),
        (lambda: (x / 2 for x in range(4)), next),
        (lambda: np.random.default_rng(1), lambda source: source.normal()),
        (lambda: np.random.RandomState(1), lambda source: source.normal()),
        (lambda: random.Random(1), lambda source: source.random()),
        (lambda: np.random.seed(1), lambda _: np.random.normal()),
        (lambda: random.seed(1), lambda _: random.random()),
    ],
)
def test_each_call_takes_a_new_value_from_an_iterator_or_a_generator(make, take):
    source = make()
    expected = [take(source) for _ in range(4)]
    source = make()
    scaled = pk.fuse(lambda v: v * take(source))
    assert [float(scaled(np.ones(1))[0]) for _ in range(4)] == expected
