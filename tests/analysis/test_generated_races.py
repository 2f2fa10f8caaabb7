"""Generated kernels that race in many spellings, against the Debug space and plain Python.

PKPORT_TEST_KERNELS sets how many are compiled, and PKPORT_TEST_SEED picks other ones.
"""

import itertools
import os
import random
import warnings
from collections import defaultdict

import numpy as np
import pytest
from support import load_module

import pkport as pk

KERNELS = int(os.environ.get("PKPORT_TEST_KERNELS", "20"))
SEED = os.environ.get("PKPORT_TEST_SEED", "")
SIZE = 1000
ON_GPU = not pk.get_default_space().is_host


class Generator:
    def __init__(self, seed):
        self.random = random.Random(f"{SEED}/{seed}")
        self.rank = self.random.choice([1, 1, 2])
        self.names = ["i", "j"][: self.rank]
        self.counters = []
        self.favourite = self.index()  # so that accesses often nearly agree

    def pick(self, *options):
        return self.random.choice(options)

    def number(self):
        return self.pick("1", "1", "2", "3", "7", "n", "m", "(m + 1)")

    def shifted(self, index):
        c = self.number()
        return self.pick(
            *[index] * 5,
            f"{index} + {c}",
            f"{c} + {index}",
            f"{index} - {c}",
            f"-({c} - ({index}))",
            f"plus({index}, {c})",
            f"{index} + {c} - {c}",
            f"{index} + {self.pick('0', *self.counters)}",
        )

    def index(self):
        v, c = self.pick(*self.names, *self.counters), self.number()
        flat = f"i * {self.pick('n', '8', 'm')} + {self.pick(*self.names[1:], *self.counters, '0')}"
        return self.pick(
            *[flat if self.rank == 2 else "i"] * 6,
            *[flat] * 3,
            f"2 * {v}",
            f"({v} << 1)",
            f"{c} - {v}",
            f"{v} * {c}",
            f"{v} // {c}",
            f"({v} + {self.number()}) % {self.pick('n', '4', '64')}",
            f"max({v} - 1, 0)",
            f"min({v}, {c})",
            f"({v} ^ 1)",
            f"({v} & 6)",
            f"({v} if {v} > 3 else 9 - {v})",
            f"shuffled[{v}]",
            f"repeated[{v}]",
            f"({v} + repeated[{v}])",
            c,
        )

    def element(self):
        def along(own):
            return self.shifted(self.pick(own, own, own, self.pick(*self.names, *self.counters)))

        if self.random.random() < 0.25:
            return f"g[{along('i')}, {along(self.pick(*self.names[1:], *self.counters, '0'))}]"
        index = self.shifted(self.favourite if self.random.random() < 0.7 else self.index())
        return f"{self.pick('a', 'a', 'a', 'b')}[{index}]"

    def condition(self):
        v, c = self.pick(*self.names, *self.counters), self.number()
        return self.pick(
            f"{v} > {c}",
            f"{v} == {c}",
            f"{v} != {c}",
            f"{c} >= {v} + 1",
            f"({' + '.join(self.names)}) % 2 == m % 2",
            f"{v} & 1",
            f"{v} == 0 or {v} == n - 1",
            f"{v} > 0 and repeated[{v}] > 1",
            f"repeated[{v}] > 2",
            f"{self.element()} % 2 == 0",
        )

    def statement(self, depth):
        kind, own = self.random.random(), " + ".join(self.names)
        target, term = self.element(), self.pick(f"({own} + 1)", f"shuffled[{own}]")
        own_cell = f"out[{', '.join([*self.names, '0'][:2])}]"
        if depth and kind < 0.3:
            lines = [f"if {self.condition()}:", *self.block(depth - 1)]
            return lines + self.pick([], [], ["else:", *self.block(depth - 1)])
        if depth and kind < 0.35:
            test, leave = self.condition(), "continue" if self.counters else "return"
            # A load that decides nothing is dropped, and so is no race.
            trace = [f"    {own_cell} += 1"] * ("] % 2" in test)
            return [f"if {test}:", *trace, f"    {leave}"]
        if depth and kind < 0.5:
            counter = f"k{len(self.counters)}"
            bounds = self.pick("2", "m", "i % 2, 6, 2", "3, 0, -1", "starts[i], starts[i + 1]")
            self.counters.append(counter)
            lines = [f"for {counter} in range({bounds}):", *self.block(depth - 1)]
            self.counters.pop()
            return lines
        return self.pick(
            [f"{target} += {term}"],
            [f"{target} = {term} + {target}"],
            [f"old = {target}", f"{target} = old - {term}"],
            [f"{target} ^= {term}"],
            [f"{target} = max({term} * 9, {target})"],
            [f"if {target} > {term}:", f"    {target} = {term}"],
            [f"{target} = {target} % 1000 * 3 + {term}"],
            [f"{target} = {self.element()} % 1000 * 3 + {term}"],
            [f"{target} += {self.element()} % 1000"],
            [f"{own_cell} += {self.element()}"],
        )

    def block(self, depth):
        count = self.pick(1, 1, 1, 2)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def source(self):
        head = f"def kernel({', '.join(self.names)}, {', '.join(self.arguments())}):"
        helper = "@pk.function\ndef plus(x, y):\n    return y + x\n\n"
        return helper + "\n".join(["@pk.workunit", head, *self.block(2)]) + "\n"

    def box(self):
        begin = [self.pick(0, 0, 1, 1, 3, -2) for _ in self.names]
        return begin, [k + self.pick(1, 2, 8, 8, 40 // self.rank**2) for k in begin]

    def arguments(self, n=8, m=2, alias=None):
        numbers = np.random.default_rng(0)
        a, b = numbers.integers(0, 99, (2, SIZE))
        return {
            "a": a,
            "b": b if alias is None else a[alias],
            "g": numbers.integers(0, 99, (99, 99)),
            "out": np.zeros((99, 99), int),
            "shuffled": numbers.permutation(99),
            "repeated": numbers.integers(0, 5, 99),
            "starts": np.cumulative_sum(numbers.integers(0, 3, 60)),
            "n": n,
            "m": m,
        }

    def settings(self):
        alias = self.pick(*[None] * 6, slice(None), slice(1, None), slice(None, None, -1))
        return {"n": self.pick(8, 8, 40), "m": self.pick(1, 2, 2, 3), "alias": alias}


class Traced:
    """An array that logs, by address, which items load and store its elements."""

    def __init__(self, array, log):
        self.array, self.log = array, log

    def note(self, verb, key):
        offsets = np.mod(key, self.array.shape) * self.array.strides
        self.log[verb][self.array.ctypes.data + offsets.sum()].add(self.log["item"])

    def __getitem__(self, key):
        self.note("loads", key)
        return self.array[key]

    def __setitem__(self, key, value):
        self.note("stores", key)
        self.array[key] = value


def run_in_python(kernel, box, arguments):
    """Whether an item loads what another stores, and the addresses that several items store to."""
    log = {"loads": defaultdict(set), "stores": defaultdict(set)}
    traced = {k: v if np.isscalar(v) else Traced(v, log) for k, v in arguments.items()}
    for log["item"] in itertools.product(*map(range, *box)):
        kernel(*log["item"], **traced)
    stores, loads = log["stores"], log["loads"]
    depends = any(loads[place] and len(items | loads[place]) > 1 for place, items in stores.items())
    return depends, [
        place for place, items in stores.items() if len(items) > 1 and not loads[place]
    ]


def launches(folder, seed):
    """Of one kernel: each range with its settings, and what plain Python made of them."""
    generator = Generator(seed)
    source = generator.source()
    for _ in range(3):
        kernel = load_module(folder, source).kernel
        box, settings = generator.box(), generator.settings()
        expected = generator.arguments(**settings)
        try:
            depends, overwritten = run_in_python(kernel, box, expected)
        except IndexError:
            continue
        print(source, box, settings)
        given = generator.arguments(**settings)
        launch = pk.prepare(pk.parallel_for, pk.MDRangePolicy(*box), kernel, **given)
        yield launch, given, expected, depends, overwritten


def debug_finds_a_race(launch, given):
    policy = launch.args[1]
    ends = policy._pkport_range[1::2], policy._pkport_range[2::2]
    try:
        pk.parallel_for(pk.MDRangePolicy(*ends, space=pk.Debug), launch.args[2], **given)
    except pk.DataRaceError:
        return True
    return False


@pytest.mark.skipif(ON_GPU, reason="a GPU does not watch")
@pytest.mark.parametrize("seed", range(KERNELS))
def test_a_launch_gives_pythons_answer_or_raises(tmp_path, seed):
    for launch, given, expected, depends, overwritten in launches(tmp_path, seed):
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                launch()
            except pk.DataRaceError:
                assert depends and debug_finds_a_race(launch, given)
                continue
        for name in "a", "b", "g", "out":
            array = expected[name]
            places = np.tensordot(array.strides, np.indices(array.shape), 1) + array.ctypes.data
            if not overwritten or name != "out":
                is_settled = ~np.isin(places, overwritten)
                np.testing.assert_array_equal(given[name][is_settled], array[is_settled], name)
        assert not warned or depends


@pytest.mark.skipif(ON_GPU, reason="nothing here is run")
@pytest.mark.parametrize("batch", range(KERNELS // 4))
def test_the_analysis_misses_no_race_and_refuses_no_other_launch(tmp_path, batch):
    for seed in range(20):
        for launch, given, _, depends, _ in launches(tmp_path, (batch, seed)):
            try:
                version = pk._core.executable_of(launch.func, *launch.args, **launch.keywords)
                plan = version.lowered.races
            except pk.DataRaceError:
                assert depends and debug_finds_a_race(launch, given)
            else:
                assert not depends or (plan and (plan.remedies or plan.rows))
