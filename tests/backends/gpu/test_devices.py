"""Several GPUs."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends.gpu.kit import (
    FIRST,
    KIND,
    MEMORY,
    SECOND,
    SPACE,
    count_up,
    double,
    on,
    overrun,
    total,
)
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.gpu


def instance_on(device):
    return pk.ExecutionSpaceInstance(SPACE, "new" if SPACE is pk.Cuda else None, device=device)


@pytest.mark.parametrize("number", [-1, 99, 2**40])
def test_a_device_number_out_of_range_is_refused(number):
    for use in pk.set_device, pk.set_device_id, instance_on, pk.View([1]).to_device:
        with pytest.raises(pk.DeviceError, match=rf"no (GPU|OpenCL device) {number}.*device_count"):
            use(number)
    assert pk.get_device() == 0


@pytest.mark.parametrize("number", [0.0, "0", None, True])
def test_a_device_is_named_by_an_integer(number):
    with pytest.raises(TypeError, match="named by its number"):
        pk.set_device(number)


def test_every_device_fills_its_own_view():
    views = []
    for device in range(pk.device_count()):
        pk.set_device(device)
        views.append(x := pk.View([100], pk.float64, space=MEMORY))
        pk.parallel_for(pk.RangePolicy(SPACE, 0, 100), count_up, x=x)
    for device, view in enumerate(views):
        assert view.device == pk.Device(device, KIND)
        assert_same(view, np.arange(100.0))


@pytest.mark.two_gpus
def test_each_thread_has_its_own_current_device():
    def work(device):
        at_first = pk.get_device()
        pk.set_device(device)
        x = pk.ones(50)
        return at_first, x.device.index, pk.parallel_reduce(50, total, x=x)

    pk.set_device(1)
    for device in 1, 0:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(work, device).result() == (0, device, 50)
    assert pk.get_device() == 1


@pytest.mark.two_gpus
def test_a_view_on_another_device_is_refused_with_the_remedy():
    here, there = pk.ones(4), pk.ones(4, device=1)
    pk.parallel_for(4, double, y=here, x=pk.ones(4))
    with pytest.raises(
        pk.DeviceError, match=rf"'x' is on {SECOND.title}.*set_device\(1\).*to_device\('{FIRST}'\)"
    ):
        pk.parallel_for(4, double, y=here, x=there)
    with pytest.raises(pk.DeviceError, match=f"{FIRST} and {SECOND}"):
        here + there


@pytest.mark.two_gpus
def test_copies_between_devices_follow_the_work_before_them():
    source, target = pk.View([4, 6]), pk.zeros((4, 6), dtype=pk.float32, device=SECOND)
    source[...] = np.arange(24.0).reshape(4, 6)
    source += 1
    pk.deep_copy(target[::-1, ::2], source[:, 3:])
    target[0, 1::2] = source[0, :3]
    expected = np.zeros((4, 6), np.float32)
    expected[::-1, ::2], expected[0, 1::2] = source.data[:, 3:], [1, 2, 3]
    assert_same(target, expected)
    with pk.profile() as profile:
        moved = source.to_device(1)
    assert (profile.copies, profile.by_label["copy between devices"].bytes) == (1, 192)
    assert_same(moved, source)


@pytest.mark.two_gpus
def test_what_is_made_from_a_view_stays_on_its_device():
    x = pk.ones(4, device=1)
    x.resize(0, 5)
    made = x, x + 1, x[[0, 1]], pk.ones_like(x), pickle.loads(pickle.dumps(x))
    assert ({view.device.index for view in made}, pk.get_device()) == ({1}, 0)


@pytest.mark.two_gpus
def test_a_fault_stops_only_its_own_device_and_does_not_spread():
    here, there = pk.ones(4), pk.ones(4, device=1)
    pk.parallel_for(on(instance_on(1), 4), overrun, x=there)
    assert pk.parallel_reduce(4, total, x=here) == 4
    with pytest.raises(IndexError, match=f"on {SECOND.title}"):
        pk.deep_copy(here, there)


@pytest.mark.two_gpus
def test_a_fence_reports_the_faults_of_all_devices():
    for device in 0, 1:
        pk.set_device(device)
        pk.parallel_for(4, overrun, x=pk.View([4]))
    with pytest.raises(IndexError, match=f"{SECOND.title} failed too"):
        pk.fence()
