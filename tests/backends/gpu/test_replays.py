"""What is particular to a replay on a GPU. tests/parallel/test_replay.py has the rest."""

import numpy as np
import pytest
from backends.cuda.kit import is_simulated
from backends.gpu import kit
from backends.gpu.kit import FIRST, SECOND, SPACE, add_one, on, running, total
from support import assert_same

import pkport as pk
from pkport.errors import DeviceError
from pkport.parallel.replay import Replay

pytestmark = pytest.mark.gpu
KINDS = pytest.mark.parametrize("persistent", [False, True], ids=["graph", "persistent"])


def counter(x, where=SPACE):
    return pk.prepare(pk.parallel_for, on(where, 64), add_one, x=x)


@pk.workunit
def mix(i, y, x):
    y[i] = 0.5 * x[len(x) - 1 - i] + 0.25 * x[i * 7919 % len(x)] + 0.1


@KINDS
def test_each_step_sees_all_that_other_blocks_wrote(persistent):
    """With more virtual blocks than the card can hold, and as few as stay in its caches."""
    large, iterations = (20_011, 2) if SPACE is not pk.Cuda or is_simulated() else (3_000_017, 200)

    def build(size):
        x, y, sums = kit.on_gpu(np.linspace(0, 1, size)), pk.zeros((size,)), pk.zeros((size,))
        whole = pk.zeros(())
        launches = [
            pk.prepare(pk.parallel_for, size, mix, y=y, x=x),
            pk.prepare(pk.parallel_scan, size, running, y=sums, x=y),
            pk.prepare(pk.parallel_for, size, mix, y=x, x=y),
            pk.prepare(pk.parallel_reduce, size, total, whole, x=sums),
        ]
        return launches, [x, sums, whole]

    for size in large, large // 9:
        launches, expected = build(size)
        for launch in launches * iterations:
            launch()
        launches, actual = build(size)
        Replay(launches, persistent).run(iterations)
        for mine, theirs in zip(actual, expected, strict=True):
            assert_same(mine.to_numpy(), theirs.to_numpy())


def test_places_do_not_mix():
    x, on_host = pk.zeros((64,)), np.zeros(64)
    with pytest.raises(
        DeviceError, match=rf"is on {FIRST.title} and step 1 \('add_one'\) is on the host"
    ):
        Replay([counter(x), counter(on_host, pk.OpenMP)])
    with pytest.raises(
        DeviceError, match=rf"'x' is on the host, and step 1 .* is on {FIRST.title}"
    ):
        Replay([counter(x), counter(on_host)])
    with pytest.raises(
        DeviceError, match=f"'x' is on {FIRST.title}, which the Serial space cannot reach"
    ):
        Replay([counter(x, pk.Serial)])


@pytest.mark.two_gpus
@KINDS
def test_a_replay_stays_on_its_gpu(persistent):
    first = pk.zeros((64,))
    second, there = first.to_device(1), pk.ExecutionSpaceInstance(SPACE, device=1)
    with pytest.raises(
        DeviceError, match=rf"is on {FIRST.title} and step 1 .* is on {SECOND.title}"
    ):
        Replay([counter(first), counter(second, there)], persistent)
    with pytest.raises(
        DeviceError, match=rf"'x' is on {FIRST.title}, and step 0 .* is on {SECOND.title}"
    ):
        Replay([counter(first, there)], persistent)
    Replay([counter(second, there)], persistent).run(iter=3)
    assert set(second.to_numpy()) == {3}
