"""The first passes, which every back end shares."""

import numpy as np
import pytest

import pkport as pk
from pkport.analysis import symbolic


@pk.workunit
def square_in_place(i, x):
    x[i] = x[i] * x[i] - 1.0


@pk.workunit
def add_in_place(i, x):
    x[i] += 2.0


@pytest.mark.parametrize(
    ("workunit", "result", "summaries"), [(square_in_place, 8.0, 1), (add_in_place, 5.0, 2)]
)
def test_a_kernel_is_summarised_again_only_if_it_changes(monkeypatch, workunit, result, summaries):
    """A commutative update changes it, because the race analysis sees that as an atomic."""
    runs, run = [], symbolic._Interpreter.run
    monkeypatch.setattr(symbolic._Interpreter, "run", lambda *args: runs.append(1) or run(*args))
    x = np.full(100, 3.0)
    pk.parallel_for(pk.RangePolicy(pk.ExecutionSpace.OpenMP, 0, 100), workunit, x=x)
    assert (x == result).all()
    assert len(runs) == summaries
