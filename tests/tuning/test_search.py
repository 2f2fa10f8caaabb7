"""The search's decisions. A made-up clock says how long each schedule takes."""

import itertools
import threading

import numpy as np
import pytest

import pkport as pk
from pkport.runtime import loading, stored_schedules
from pkport.tuning import timing
from pkport.tuning.sandbox import Sandbox


@pk.workunit
def double(i, y, x):
    y[i] = 2 * x[i]


@pytest.fixture
def launch(parallel_space):
    pk.set_num_threads(2)
    return pk.prepare(pk.parallel_for, 300, double, y=pk.View([300]), x=pk.ones((300,)))


@pytest.fixture
def clock(monkeypatch):
    """Call it with a function from a schedule to seconds. It returns the schedules timed."""

    def install(seconds):
        def fake(sandbox, launch, estimate):
            timed.append(schedule := launch.schedule())
            return seconds(schedule)

        timed = []
        monkeypatch.setattr(Sandbox, "seconds", fake)
        return timed

    return install


def first_candidates(launch, count):
    return list(itertools.islice(launch.candidates(), count))


def test_a_clear_winner_is_returned_stored_and_used_by_later_launches(launch, clock):
    default, (_, fast) = launch.schedule(), first_candidates(launch, 2)
    timed = clock(lambda schedule: 0.5 if schedule == fast else 1.0)
    tuned = launch.tune(trials=3, progress=False)
    assert len(set(timed)) == 1 + 3
    assert tuned.schedule() == launch.schedule() == fast
    assert launch.with_schedule(pk.Schedule()).schedule() == default
    (entry,) = map(stored_schedules.read, stored_schedules.ids())
    assert (entry.key.workunit, entry.seconds, entry.default_seconds) == ("double", 0.5, 1.0)
    larger = pk.prepare(pk.parallel_for, 2000, double, y=pk.View([2000]), x=pk.ones((2000,)))
    assert larger.schedule() == default
    launch()
    assert set(launch.keywords["y"].data) == {2}


def test_later_trials_step_on_from_the_best_so_far(launch, clock):
    default, (good,) = launch.schedule(), first_candidates(launch, 1)
    better = next(each for each in launch.candidates(near=good) if each != default)
    clock(lambda schedule: {good: 0.5, better: 0.25}.get(schedule, 1.0))
    assert launch.tune(trials=2, progress=False).schedule() == better


def test_a_lucky_sample_does_not_unseat_the_default(launch, clock):
    default, luck = launch.schedule(), itertools.chain([0.5], itertools.cycle([0.9, 1.1, 0.95]))
    clock(lambda schedule: 1.0 if schedule == default else next(luck))
    assert launch.tune(trials=1, progress=False).schedule() == default
    assert not stored_schedules.ids()


def test_tuning_again_defends_the_stored_schedule_and_drops_it_once_beaten(launch, clock):
    default, fast = launch.schedule(), first_candidates(launch, 3)[-1]
    clock(lambda schedule: 0.5 if schedule == fast else 1.0)
    launch.with_schedule(fast).tune(trials=1, progress=False)
    assert launch.tune(trials=1, progress=False).schedule() == fast
    clock(lambda schedule: 1.0)
    assert launch.tune(trials=1, progress=False).schedule() == launch.schedule() == default
    assert not stored_schedules.ids()


@pytest.mark.parametrize("fault", ["'y' differs from the default's", "RuntimeError: planted"])
def test_a_wrong_or_failing_candidate_is_rejected(launch, clock, monkeypatch, caplog, fault):
    default, real = launch.schedule(), Sandbox.answer

    def planted(sandbox, launch):
        answer = real(sandbox, launch)
        if launch.schedule() != default:
            if "planted" in fault:
                raise RuntimeError("planted")
            answer[0][1][-1] = np.nextafter(2, 3)
        return answer

    monkeypatch.setattr(Sandbox, "answer", planted)
    clock(lambda schedule: 1.0 if schedule == default else 0.1)
    assert launch.tune(trials=1, progress=False).schedule() == default
    assert len(caplog.messages) == 1 and caplog.messages[0].endswith(f"for 'double': {fault}")


def test_a_kernel_that_cannot_repeat_its_answer_is_left_alone(launch, monkeypatch, caplog):
    runs = itertools.count()
    monkeypatch.setattr(Sandbox, "answer", lambda *_: [("y", np.array(next(runs)))])
    assert launch.tune(progress=False).schedule() == launch.schedule()
    assert "did not tune 'double': 'y' differs from run to run" in caplog.text


def test_candidates_compile_at_the_same_time(monkeypatch, clock):
    pk.set_default_space(pk.OpenMP)
    both, real, met = threading.Barrier(2, timeout=60), loading.binary, []

    def binary(backend, source, target):
        if threading.current_thread() is not threading.main_thread() and len(met) < 2:
            both.wait()
            met.append(source)
        return real(backend, source, target)

    monkeypatch.setattr(loading, "binary", binary)
    clock(lambda schedule: 1.0)
    pk.prepare(pk.parallel_for, 300, double, y=np.ones(300), x=np.ones(300)).tune(3, progress=False)
    assert len(met) >= 2


def test_progress_goes_to_standard_error(launch, capsys):
    launch.tune(trials=2)
    printed = capsys.readouterr()
    assert "tuning double" in printed.err and "2/2" in printed.err and not printed.out


def test_the_search_ends_when_the_candidates_do(clock):
    policy = pk.RangePolicy(pk.Serial, 0, 0)
    launch = pk.prepare(pk.parallel_for, policy, double, y=np.ones(0), x=np.ones(0))
    timed = clock(lambda schedule: 1.0)
    launch.tune(trials=10**6, progress=False)
    assert set(timed) == {launch.schedule(), *launch.candidates()}


@pytest.mark.parametrize(
    ("trials", "error"), [(0, ValueError), (2.0, TypeError), (True, TypeError), ("3", TypeError)]
)
def test_trials_must_be_a_positive_integer(launch, trials, error):
    with pytest.raises(error, match="trials"):
        launch.tune(trials=trials)


def test_the_debug_space_is_refused():
    policy = pk.RangePolicy(pk.Debug, 0, 1)
    with pytest.raises(ValueError, match="Debug space has no schedules"):
        pk.prepare(pk.parallel_for, policy, double, y=np.ones(1), x=np.ones(1)).tune()


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([0.9, 0.9, 0.9, 0.9, 5.0], True),
        ([0.98] * 5, False),
        ([0.5, 0.6, 0.7, 1.0, 1.1], False),
    ],
)
def test_faster_means_beyond_the_noise(samples, expected):
    assert timing.is_faster(samples, [0.1, 1.0, 1.0, 1.05, 1.1]) is expected
