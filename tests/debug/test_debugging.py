"""The Debug space runs the user's own function, and watches for data races."""

import sys
import traceback

import numpy as np
import pytest
from support import run_script

import pkport as pk


@pytest.fixture(autouse=True)
def debug_space():
    pk.set_default_space(pk.Debug)


def test_breakpoint_stops_in_the_users_frame(monkeypatch):
    stops = []

    def record():
        frame = sys._getframe(1)
        names = frame.f_locals
        stops.append(
            (frame.f_code.co_filename, frame.f_lineno, names["i"], names["k"], names["acc"])
        )

    @pk.workunit
    def total(i, acc, x):
        k: int = x[i]
        acc += k
        breakpoint()

    monkeypatch.setattr(sys, "breakpointhook", record)
    assert pk.parallel_reduce(2, total, x=np.array([1.5, 2.5])) == 3
    line = total.__code__.co_firstlineno + 4
    assert stops == [(__file__, line, 0, 1, 1), (__file__, line, 1, 2, 3)]


def test_pdb_steps_through_the_users_lines(tmp_path):
    script = """
        import io, sys

        @pk.workunit
        def double(i, x):
            breakpoint()
            y = x[i] * 2
            x[i] = y

        sys.stdin = io.StringIO("until 15\\np float(y), x.shape\\ncontinue\\n")
        x = np.array([21.0])
        pk.parallel_for(1, double, x=x)
        print(x)
    """
    output = run_script(tmp_path, script, PKPORT_SPACE="Debug", PYTHONBREAKPOINT=None)
    assert "double()\n-> x[i] = y" in output
    assert "(42.0, (1,))" in output
    assert output.endswith("[42.]\n")


def test_a_traceback_goes_through_the_users_lines():
    @pk.function
    def ratio(a, b):
        return a // b

    @pk.workunit
    def divide(i, x):
        x[i] = ratio(1, i)

    with pytest.raises(ZeroDivisionError) as caught:
        pk.parallel_for(1, divide, x=np.zeros(1))
    frames = [each for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    assert [(each.name, each.line) for each in frames[1:]] == [
        ("divide", "x[i] = ratio(1, i)"),
        ("ratio", "return a // b"),
    ]


def test_code_that_cannot_be_compiled_still_runs_and_nothing_is_compiled():
    seen = {}

    @pk.workunit
    def note(i, x):
        seen[i] = [x[i] * k for k in range(2)]

    with pk.profile() as profile:
        pk.parallel_for(2, note, x=np.array([3, 4]))
    assert seen == {0: [0, 3], 1: [0, 4]}
    assert (profile.launches, profile.compiles) == (1, 0)


def test_a_race_names_both_items_and_both_lines():
    @pk.workunit
    def shift(i, x):
        ahead = x[i + 1]
        x[i] = ahead

    with pytest.raises(pk.DataRaceError) as caught:
        pk.parallel_for(3, shift, x=np.zeros(4))
    line = shift.__code__.co_firstlineno
    assert str(caught.value).splitlines()[:6] == [
        "data race on x[1]: item 0 reads it at",
        f'  File "{__file__}", line {line + 2}, in shift',
        "    ahead = x[i + 1]",
        "and item 1 writes it at",
        f'  File "{__file__}", line {line + 3}, in shift',
        "    x[i] = ahead",
    ]


def test_a_race_is_found_through_helpers_rows_and_aliases():
    @pk.function
    def put(row, j):
        row[j] = 1

    @pk.workunit
    def fill(i, j, a, b):
        put(a[i], j)
        b[i][j] = 2

    a = np.zeros((2, 2))
    with pytest.raises(pk.DataRaceError, match=r"(?s)item \(0, 1\) writes.*item \(1, 0\) writes"):
        pk.parallel_for(pk.MDRangePolicy([0, 0], [2, 2]), fill, a=a, b=a.T)


def test_a_race_is_found_in_a_loop_over_a_view():
    @pk.workunit
    def total(i, x):
        s = 0.0
        for value in x:
            s += value
        x[i] = s

    with pytest.raises(pk.DataRaceError, match="for value in x"):
        pk.parallel_for(2, total, x=np.ones(2))


def test_shared_reads_atomics_and_locks_are_no_race():
    @pk.workunit
    def tally(i, x, counts, lock, guarded):
        pk.atomic_add(counts, [0], x[0])
        while pk.atomic_compare_exchange(lock, [0], 0, 1):
            pass
        guarded[0] += 1
        pk.atomic_exchange(lock, [0], 0)

    counts, guarded = np.zeros(1), np.zeros(1)
    for _ in range(2):
        pk.parallel_for(
            3, tally, x=np.ones(1), counts=counts, lock=np.zeros(1, int), guarded=guarded
        )
    assert (counts[0], guarded[0]) == (6, 6)
