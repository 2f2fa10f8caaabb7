"""An accumulator that is only a parameter is refused, since its updates would be lost."""

import numpy as np
import pytest
from translator.oracle import same_as_python, workunit

import pkport as pk

UPDATES = [
    "acc += x[i]",
    "acc = acc * x[i]",
    "acc = max(acc, x[i])",
    "if x[i] < acc:\n    acc = x[i]",
    "if x[i] > 0:\n    acc = True",
    "x[i] = 0\nfor k in range(3):\n    acc -= k",
    "def add():\n    nonlocal acc\n    acc += 1\nadd()",
]


@pytest.mark.parametrize("body", UPDATES)
def test_a_reduction_launched_with_parallel_for_is_refused(body, space, tmp_path):
    kernel, x = workunit(tmp_path, "i, x, acc=0.0", body), np.ones(3)
    for keywords in {}, {"acc": np.zeros(())}:
        with pytest.raises(TypeError, match="parallel_reduce"):
            pk.parallel_for(3, kernel, x=x, **keywords)
    assert x.all()


def test_other_ways_to_lose_an_accumulator_are_refused(space):
    @pk.workunit
    def running(i, acc, final, out):
        acc += i
        if final:
            out[i] = acc

    @pk.workunit
    def both(i, total, count):
        total += i
        count += 1

    @pk.function
    def add(total, x):
        total += x

    @pk.workunit
    def by_helper(i, acc, final):
        add(acc, i)

    x = np.ones(3)
    for remedy, launch in [
        ("parallel_scan", lambda: pk.parallel_for(3, running, acc=0, final=True, out=x)),
        ("parallel_reduce", lambda: pk.parallel_for(3, lambda i, acc: acc + x[i], acc=0)),
        ("parallel_reduce", lambda: pk.parallel_for(pk.MDRangePolicy([0] * 3, [2] * 3), both)),
        ("'count' is lost", lambda: pk.parallel_reduce(3, both, count=0)),
        ("Return the term", lambda: pk.parallel_scan(3, by_helper)),
        ("copy of an element", lambda: pk.Sum(pk.zeros((2,))[0])),
    ]:
        with pytest.raises(TypeError, match=remedy):
            launch()


def test_a_variable_of_the_python_around_a_workunit_is_not_assigned(compiled_space):
    found = False

    @pk.workunit
    def search(i):
        nonlocal found
        found = True

    with pytest.raises(pk.TranslationError, match="cannot assign to 'found'"):
        pk.parallel_for(3, search)


def test_a_parameter_may_be_updated_and_then_used(space):
    @pk.workunit
    def fill(i, step, start, out):
        step *= 2
        start += step * i
        out[i, 0] = start
        start += 1
        out[i, 1] = start
        start += 1

    same_as_python(fill, 3, step=2, start=1, out=np.zeros((3, 2)))
