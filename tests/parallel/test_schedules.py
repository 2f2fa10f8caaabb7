import pickle

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.runtime import stored_schedules


@pytest.fixture(autouse=True)
def on_openmp():
    pk.set_default_space(pk.OpenMP)


@pk.workunit
def mark(i, j, seen):
    seen[i, j] += 100 * i + j


@pk.workunit
def add_up(i, acc, x):
    acc += x[i]


def marking(rows=37, columns=53):
    seen = np.zeros((rows, columns))
    return pk.prepare(pk.parallel_for, pk.MDRangePolicy([0, 0], seen.shape), mark, seen=seen), seen


def test_a_schedule_is_a_value():
    schedule = pk.Schedule(tile=[8, np.int64(0)], threads=[1, 0], pack=["b"], stream="never")
    assert schedule == pk.Schedule(tile=(8, 0), threads=(0, 1), pack=("b",), stream="never")
    assert len({schedule, pk.Schedule.from_json(schedule.to_json())}) == 1
    assert eval(repr(schedule), {"Schedule": pk.Schedule}) == schedule
    with pytest.raises(AttributeError):
        schedule.width = 4


@pytest.mark.parametrize(
    "text, reason",
    [
        ('{"width": 0}', "width must be a whole number from 1"),
        ('{"unroll": 2.0}', "unroll must be a whole number"),
        ('{"tile": 8}', r"tile must be a list, as in tile=\[8\]"),
        ('{"jam": [1, -1]}', "each entry of jam"),
        ('{"pack": "b"}', "pack must be a list"),
        ('{"pack": [1]}', "names of arrays"),
        ('{"stream": true}', "'auto', 'always' or 'never'"),
        ('{"vector": 4}', "has no 'vector'"),
        ("[1]", "come as an object"),
        ("{", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deeply nested"),
    ],
)
def test_a_malformed_schedule_is_refused(text, reason):
    with pytest.raises(pk.ScheduleError, match=reason):
        pk.Schedule.from_json(text)


@pytest.mark.parametrize("field", ["width", "tile"])
@pytest.mark.parametrize("value", [np.array(4.0), np.array([4.0, 8.0]), np.array([[4, 8]])])
def test_an_array_of_the_wrong_shape_or_dtype_is_refused(field, value):
    with pytest.raises(pk.ScheduleError, match=f"{field} must be"):
        pk.Schedule(**{field: value})


def test_candidates_are_near_a_schedule_only():
    with pytest.raises(TypeError, match="near must be a"):
        marking()[0].candidates(near={"width": 4})


def test_a_pickled_launch_keeps_its_schedule():
    launch, seen = marking()
    scheduled = launch.with_schedule(pk.Schedule(tile=[5, 7]))
    restored = pickle.loads(pickle.dumps(scheduled))
    assert restored.schedule() == scheduled.schedule()
    scheduled(), restored()
    assert_same(restored.keywords["seen"], seen)


@pytest.mark.parametrize(
    "fields, reason",
    [
        ({"tile": [8]}, "one entry for each axis"),
        ({"order": [1, 1]}, "each axis from 0 to 1 once"),
        ({"threads": [2]}, "past the last"),
        ({"block": 64}, "for a GPU"),
        ({"tile": [2**20, 2**20]}, "Ctrl-C"),
    ],
)
def test_a_schedule_that_does_not_fit_is_refused(fields, reason):
    with pytest.raises(pk.ScheduleError, match=reason):
        marking()[0].with_schedule(pk.Schedule(**fields))


def test_a_float_reduction_keeps_its_tiles():
    launch = pk.prepare(pk.parallel_reduce, 100, add_up, x=np.ones(100))
    with pytest.raises(pk.ScheduleError, match="round differently"):
        launch.with_schedule(pk.Schedule(tile=[7]))
    exact = pk.prepare(pk.parallel_reduce, 100_000, add_up, x=np.arange(100_000))
    assert exact.with_schedule(pk.Schedule(tile=[7]))() == sum(range(100_000))


@pytest.mark.parametrize("threads", [[], [0], [1], [0, 1]])
@pytest.mark.parametrize("tile", [[0, 0], [5, 0], [0, 7], [16, 1000]])
def test_every_item_runs_once(tile, threads):
    pk.set_num_threads(3)
    launch, seen = marking(237, 153)
    launch.with_schedule(pk.Schedule(tile=tile, threads=threads))()
    assert_same(seen, np.add.outer(100.0 * np.arange(237), np.arange(153)))


def test_the_schedule_in_force_is_legal_and_settled(compiled_space):
    for launch in marking()[0], pk.prepare(pk.parallel_reduce, 9, add_up, x=np.ones(9)):
        again = launch.with_schedule(launch.schedule())
        assert again.schedule() == launch.schedule()
        assert again.source() == launch.source()


def test_candidates_are_legal_and_distinct():
    launch, _ = marking()
    for near in None, pk.Schedule(tile=[4, 16]):
        found = list(launch.candidates(near))
        assert len(set(found)) == len(found) > 4
        assert all(launch.with_schedule(each).schedule() == each for each in found)


def test_a_stored_schedule_is_looked_up_once_for_each_size_class(monkeypatch, data_dir):
    asked, find = [], stored_schedules.find
    monkeypatch.setattr(
        stored_schedules, "find", lambda key, apply: asked.append(key) or find(key, apply)
    )
    pk._core.forget_stored_schedules()
    for rows in 17, 18, 64, 65, 17:
        marking(rows, 1)[0]()
    assert [key.size_class for key in asked] == [3, 4]

    launch, seen = marking()
    entry = stored_schedules.Entry(launch.schedule_key(), pk.Schedule(order=[1, 0]), 2, 1, 2)
    stored_schedules.record(entry)
    assert launch.schedule().order == (1, 0)
    assert launch.with_schedule(pk.Schedule()).schedule().order == (0, 1)
    launch()
    assert_same(seen, np.add.outer(100.0 * np.arange(37), np.arange(53)))

    stored_schedules.record(entry._replace(schedule=pk.Schedule(order=[0])))
    assert launch.schedule().order == (0, 1)
