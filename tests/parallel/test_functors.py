"""Classes whose methods are workunits, and the Atomic trait."""

import sys

import numpy as np
import pytest
from support import load_module

import pkport as pk

ATOMIC = pk.ViewTypeInfo(trait=pk.Atomic)


@pk.functor(counts=ATOMIC, x=pk.ViewTypeInfo(space=pk.CudaSpace, layout=pk.LayoutLeft))
class Scaled:
    def __init__(self, n):
        self.factor: int = 1
        self.factor: float = 3
        self.steps: pk.int = 2.9
        self.__hidden: int = 1.5
        self.type: double = 0.5
        self.x: pk.View1d = pk.View([n], pk.double)
        self.counts: pk.View1D[int] = pk.View([1], int)
        self.unrelated: list[str] = ["ignored"]
        self.other = object()

    @pk.function
    def extent(self, k: int) -> float:
        return k * factor + type

    @pk.workunit
    def parallel_for(self, i: int):
        x[i] = self.extent(i + 0.5) + steps * self.__hidden

    @pk.workunit
    def add(self, i: int, acc: pk.Acc[float]):
        acc += self.x[i] * self.x.extent(0)

    @pk.workunit
    def count(self, i: int):
        self.counts[0] += 1

    @pk.workunit
    def in_teams(self, team: pk.TeamMember, acc: pk.Acc[float]):
        def inner(j: int, s: pk.Acc[float]):
            s += factor + self.extent(j)

        acc += pk.parallel_reduce(pk.TeamThreadRange(team, steps), inner)


@pk.functor
class Shifted(Scaled):
    def __init__(self, n):
        super().__init__(n)
        self.shift: float = 100

    @pk.function
    def extent(self, k: int) -> float:
        return k + shift + factor


def test_annotations_convert_members_in_kernels_alone(space):
    scaled = Scaled(3)
    pk.parallel_for(3, scaled.parallel_for)
    assert scaled.x.data.tolist() == [2.5, 5.5, 8.5]
    assert (type(scaled.factor), scaled.steps) == (int, 2.9)
    assert pk.parallel_reduce(pk.TeamPolicy(1, 2), scaled.in_teams) == 20


@pk.functor
class Weighted:
    def __init__(self):
        self.weight: float = 2

    @pk.function
    def term(self, j, s):
        s += j * weight

    @pk.workunit
    def run(self, team, acc):
        acc += pk.parallel_reduce(pk.TeamThreadRange(team, 4), self.term)


def test_a_method_can_be_the_function_of_a_nested_launch(space):
    assert pk.parallel_reduce(pk.TeamPolicy(1, 3), Weighted().run) == 36


def test_each_launch_reads_the_members_anew(space):
    scaled = Scaled(2)
    scaled.x.fill(1)
    assert pk.parallel_reduce(2, scaled.add) == 4
    scaled.x.resize(0, 5)
    assert pk.parallel_reduce(5, scaled.add) == 10
    scaled.x = np.full(3, 2.0)
    assert pk.parallel_reduce(3, scaled.add) == 18
    assert pk.parallel_reduce(3, Scaled(3).add) == 0


def test_a_subclass_inherits_members_and_overrides_methods(space):
    for cls, expected in (Scaled, 2.5), (Shifted, 105):
        functor = cls(1)
        pk.parallel_for(1, functor.parallel_for)
        pk.parallel_for(3000, functor.count)
        assert (functor.x[0], functor.counts[0]) == (expected, 3000)


@pytest.mark.parametrize(
    ("same", "other", "use"), [(2, 3, "size"), ((2, 1), (3, 1), "size[0]")], ids=str
)
def test_a_member_and_a_global_of_one_name_must_agree(space, tmp_path, same, other, use):
    source = f"""
        size = {same}

        @pk.functor
        class Sized:
            def __init__(self):
                self.size: object = {same}
            @pk.workunit
            def add(self, i, acc):
                acc += {use}
    """
    module = load_module(tmp_path, source)
    sized = module.Sized()
    assert pk.parallel_reduce(3, sized.add) == 6
    module.size = other
    with pytest.raises(pk.TranslationError, match=r"self\.size and a global"):
        pk.parallel_reduce(3, sized.add)


def test_a_warm_launch_of_a_method_runs_no_python(compiled_space):
    scaled, policy, calls = Scaled(3), pk.TeamPolicy(1, 2), []
    for hook in None, lambda frame, event, arg: event == "call" and calls.append(frame):
        sys.setprofile(hook)
        try:
            pk.parallel_for(3, scaled.parallel_for)
            pk.parallel_reduce(policy, scaled.in_teams)
        finally:
            sys.setprofile(None)
    assert not calls


@pk.function
def flip(row, i):
    row[0] ^= i


@pk.workunit
def tally(i, bins):
    bins[0][i % 2] += 2
    bins[0, i % 2] -= 1
    flip(bins[1, 1:], i)


@pk.workunit(bins=ATOMIC)
def declared_tally(i, bins):
    bins[0] += 0.5


@pk.functor
class Tally:
    def __init__(self):
        self.bins: pk.View1D[float] = pk.View([1])

    @pk.workunit(bins=ATOMIC)
    def run(self, i):
        self.bins[0] += 0.5


def test_a_view_with_the_atomic_trait_loses_no_update(space):
    bins = pk.View([2, 2], int, trait=pk.Atomic)
    pk.parallel_for(3001, tally, bins=bins)
    assert bins.data.tolist() == [[1501, 1500], [0, 3000]]


def test_a_decorator_can_give_the_atomic_trait(space):
    functor = Tally()
    pk.parallel_for(3000, functor.run)
    pk.parallel_for(3000, declared_tally, bins=functor.bins)
    assert functor.bins[0] == 3000
