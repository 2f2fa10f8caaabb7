"""Tuning leaves the user's data alone, and checks every candidate on faithful copies of it."""

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport import strided
from pkport.backends.interface import HOST
from pkport.ir.nodes import Array
from pkport.tuning.sandbox import Sandbox, copy_arrays

TALLY = np.zeros(50)


def tune(launch, caplog, trials=1):
    tuned = launch.tune(trials=trials, progress=False)
    assert not caplog.messages
    return tuned


def sandbox_of(launch):
    request = launch._request()
    sandbox = Sandbox(request, request.executable())
    return sandbox, sandbox.bind(pk.Schedule())


def test_arguments_globals_cells_members_and_pools_are_untouched(parallel_space, caplog):
    cell = np.zeros(50, np.int32)

    @pk.functor
    class Walk:
        def __init__(self):
            self.place: pk.View1D[float] = pk.View([50])
            self.pool = pk.RandomPool(3)

        @pk.workunit
        def step(self, i, pair, scale=2.0):
            self.place[i] += scale * self.pool.rand(pk.float64)
            pair[0][i] += pair[1]
            TALLY[i] += 1
            cell[i] += 1

    TALLY[:] = 0
    walk, twin, given = Walk(), Walk(), np.zeros(50)
    tuned = tune(pk.prepare(pk.parallel_for, 50, walk.step, pair=(given, 4)), caplog)
    assert walk.pool.launches == 0
    assert not any(each.any() for each in (walk.place.data, given, TALLY, cell))

    tuned()
    assert walk.pool.launches == 1
    assert (set(given), set(TALLY), set(cell)) == ({4}, {1}, {1})
    pk.parallel_for(50, twin.step, pair=(given, 4))
    assert_same(walk.place.data, twin.place.data)


def test_copies_keep_strides_and_aliasing(parallel_space):
    @pk.workunit
    def through_alias(i, j, x, same, out):
        x[i, j] += 10
        out[i, j] = same[j, i]

    base = np.arange(120.0).reshape(10, 12)
    x, out = base[::-2, 1::3], np.zeros((4, 5), np.float32).T
    policy = pk.MDRangePolicy([0, 0], [5, 4])
    sandbox, launch = sandbox_of(
        pk.prepare(pk.parallel_for, policy, through_alias, x=x, same=x.T, out=out)
    )
    answer = dict(sandbox.answer(launch))
    assert_same(answer["out"], (x + 10).astype(np.float32))
    assert (answer["x"].strides, answer["out"].strides) == (x.strides, out.strides)
    assert_same(base.ravel(), np.arange(120.0))


def test_only_what_is_written_or_overlaps_it_is_copied_and_alignment_is_kept():
    whole, apart = np.zeros(100), np.zeros(100)
    data = [whole[3:40], whole[30:60].view(np.int32), whole[55:70], whole[80:], apart, apart[:0]]
    arrays = {Array(f"a{k}", pk.float64, 1): each for k, each in enumerate(data)}
    first, *_, empty = arrays
    (block,) = copy_arrays(arrays, {first, empty}, set(arrays), HOST)
    assert [array.name for array in block.arrays] == ["a0", "a1", "a2"]
    shifts = {strided.address(new) - strided.address(arrays[k]) for k, new in block.arrays.items()}
    assert len(shifts) == 1 and shifts != {0} and shifts.pop() % 4096 == 0


def test_each_run_starts_from_the_users_data(parallel_space, caplog):
    @pk.workunit
    def once(i, seen):
        assert seen[i] == 0
        seen[i] = 1

    seen = pk.View([40], pk.uint8)
    tune(pk.prepare(pk.parallel_for, 40, once, seen=seen), caplog)
    assert not seen.data.any()


def test_an_output_that_holds_the_answer_cannot_hide_skipped_items():
    @pk.workunit
    def ones(i, out):
        out[i] = 1

    sandbox, launch = sandbox_of(pk.prepare(pk.parallel_for, 3, ones, out=np.ones(4)))
    assert (dict(sandbox.answer(launch))["out"] == 1).tolist() == [True, True, True, False]


def test_reductions_scans_and_teams_keep_their_answers(compiled_space, caplog):
    @pk.workunit
    def total(i, acc, x):
        acc += x[i]

    @pk.workunit
    def running(i, acc, final, x):
        acc += x[i]
        if final:
            x[i] = acc

    @pk.workunit
    def rows(team, out):
        out[team.league_rank()] += 1

    x, result = pk.array(np.arange(20)), pk.View([1], pk.int64)
    assert tune(pk.prepare(pk.parallel_reduce, 20, total, 5, x=x), caplog)() == 195
    tune(pk.prepare(pk.parallel_reduce, 20, total, result, x=x), caplog)
    tune(pk.prepare(pk.parallel_for, pk.TeamPolicy(1, 1), rows, out=result), caplog)
    assert result.data.tolist() == [0]
    assert tune(pk.prepare(pk.parallel_scan, 20, running, x=x), caplog)() == 190
    assert_same(x.data, np.cumsum(np.arange(20)))


def test_atomic_sums_may_round_differently_and_nothing_else_may(parallel_space):
    @pk.workunit
    def gather(i, sums, plain):
        sums[i % 2] += 0.1 * i
        plain[i] = 0.0 if i else np.nan

    sums = pk.View([2], trait=pk.Atomic)
    sandbox, launch = sandbox_of(
        pk.prepare(pk.parallel_for, 30, gather, sums=sums, plain=np.ones(30))
    )
    expected = sandbox.answer(launch)

    def difference(name, change):
        changed = [(key, change(data) if key == name else data) for key, data in expected]
        return sandbox.difference(changed, expected)

    assert difference("sums", lambda data: data * (1 + 1e-14)) is None
    assert difference("sums", lambda data: data + 0.1) == "'sums'"
    assert difference("plain", lambda data: np.where(data == 0, data, -data)) is None  # -NaN
    assert difference("plain", np.negative) == "'plain'"  # -0.0
    assert difference("plain", np.nan_to_num) == "'plain'"


def test_a_kernel_prints_nothing_while_it_is_tuned(parallel_space, caplog, capsys):
    @pk.workunit
    def speak(i):
        print("item", i)

    tune(pk.prepare(pk.parallel_for, 1, speak), caplog)()
    pk.fence()
    assert capsys.readouterr().out == "item 0\n"


def test_a_fault_under_the_default_is_raised_and_changes_nothing(parallel_space, data_dir):
    @pk.workunit
    def shift(i, x):
        x[i + 1] = 1

    x = pk.View([10])
    with pytest.raises(IndexError, match="index 10 is out of bounds for axis 0 of 'x'"):
        pk.prepare(pk.parallel_for, 10, shift, x=x).tune(progress=False)
    assert not x.data.any() and not data_dir.exists()


@pytest.mark.two_gpus
def test_tuning_follows_the_policys_gpu(caplog):
    @pk.workunit
    def count(i, x):
        x[i] += 1

    x = pk.to_device(np.zeros(40), 1)
    stream = "new" if pk.get_default_space() is pk.Cuda else None
    policy = pk.RangePolicy(pk.ExecutionSpaceInstance(pk.Default, stream, device=1), 0, 40)
    tune(pk.prepare(pk.parallel_for, policy, count, x=x), caplog)()
    pk.fence()
    assert set(x.data) == {1}
    with pytest.raises(pk.DeviceError, match=r"'x' is on .* 1, and this launch is on .* 0"):
        pk.prepare(pk.parallel_for, 40, count, x=x).tune(progress=False)
