"""What Python 3.14 changes: annotations are evaluated late, partials bind, t-strings exist."""

import sys

import numpy as np
import pytest
from support import load_module

import pkport as pk

needs_314 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


def result(kernel):
    out = np.zeros(1)
    pk.parallel_for(1, kernel, out=out)
    pk.fence()
    return out[0]


def test_functions_that_a_loop_defines_keep_their_own_annotations(space):
    helpers, sums = [], []
    for real in pk.float32, pk.float64:

        @pk.function
        def rounded(x: real):
            return x

        @pk.workunit
        def add(i, acc: pk.Acc[real], x):
            acc += x[i]

        helpers.append(rounded)
        sums.append(add)

    def stored_by(helper):
        @pk.workunit
        def store(i, out):
            out[i] = helper(0.1)

        return result(store)

    expected = [float(np.float32(0.1)), 0.1]
    assert [stored_by(helper) for helper in helpers] == expected
    assert [float(pk.parallel_reduce(1, add, x=np.array([0.1]))) for add in sums] == expected


def test_a_prepared_launch_may_be_an_attribute_of_a_class(space):
    class Solver:
        step = pk.prepare(pk.parallel_reduce, 4, lambda i, acc: acc + i)

    assert Solver().step() == 6


@needs_314
def test_annotations_may_name_what_is_defined_later(space, tmp_path):
    module = load_module(
        tmp_path,
        """
        def make(real):
            @pk.function
            def both(x: real, y: Whole) -> double:
                return x + y

            @pk.workunit
            def store(i: int, out: pk.View1D[float]):
                out[i] = both(0.1, 2.9)

            return store

        store = make(pk.float32)
        Whole = int
        """,
    )
    assert result(module.store) == float(np.float32(0.1) + 2)


@needs_314
def test_classes_may_name_themselves_and_what_is_defined_later(space, tmp_path, monkeypatch):
    module = load_module(
        tmp_path,
        """
        import dataclasses

        @pk.classtype
        @dataclasses.dataclass
        class Pair:
            count: Whole
            weight: float

            def __add__(self, other: Pair) -> Pair:
                return Pair(self.count + other.count, self.weight + other.weight)

        @pk.functor
        class Store:
            def __init__(self, out: Unimported):
                self.out: pk.View1D[float] = out

            @pk.workunit
            def run(self: Store, i: int):
                total = Pair(1.9, 0.25) + Pair(2.9, 0.25)
                self.out[i] = total.count + total.weight

        Whole = int
        """,
    )
    monkeypatch.setitem(sys.modules, module.__name__, module)
    pk.parallel_for(1, module.Store(out := np.zeros(1)).run)
    pk.fence()
    assert out[0] == 3.5


@needs_314
def test_an_annotation_that_is_never_defined_is_refused_at_its_line(compiled_space, tmp_path):
    module = load_module(tmp_path, "@pk.workunit\ndef store(i, out: Unimported):\n    out[i] = 1")
    with pytest.raises(pk.TranslationError, match=r"(?s)'Unimported' names no type.*def store"):
        result(module.store)


@needs_314
def test_a_t_string_is_refused_at_its_line(compiled_space, tmp_path):
    module = load_module(
        tmp_path,
        """
        @pk.workunit
        def show(i, out):
            print(t"item {i}")
        """,
    )
    with pytest.raises(pk.TranslationError, match=r'(?s)t-string.*print\(t"item.*\^.*f-string'):
        result(module.show)
