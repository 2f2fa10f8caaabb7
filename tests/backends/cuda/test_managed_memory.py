import copy

import numpy as np
import pytest

import pkport as pk

pytestmark = pytest.mark.cuda


@pk.workunit
def double(i, x):
    x[i] *= 2


def test_data_is_shared_and_writable_once_the_launches_are_done():
    view = pk.View([3], space=pk.CudaUVMSpace)
    view.data[:2] = 1, 2
    view[2] = 3
    pk.parallel_for(3, double, x=view)
    view.data += 1
    view[1:].data[0] = 0
    assert (view.data.tolist(), float(view[2])) == ([3, 0, 7], 7)


def test_data_keeps_the_memory_alive():
    data = pk.full((2,), 5, device=pk.CudaUVMSpace).data
    assert data.tolist() == [5, 5] and data.flags.writeable


def test_a_view_stays_managed_through_changes():
    view = pk.to_device(pk.asarray([1.0, 2.0]), pk.CudaUVMSpace)
    view.resize(0, 3)
    view.set_precision(pk.int32)
    assert view.space is copy.deepcopy(view).space is pk.CudaUVMSpace
    np.testing.assert_array_equal(view.to_numpy(), [1, 2, 0])


def test_enable_uvm_changes_only_the_default():
    pk.enable_uvm()
    try:
        views = pk.View([1]), pk.zeros((1,)), pk.View([1], space=pk.CudaSpace)
    finally:
        pk.disable_uvm()
    spaces = [each.space for each in (*views, pk.View([1]))]
    assert spaces == [pk.CudaUVMSpace] * 2 + [pk.CudaSpace] * 2


def test_more_than_the_card_has_is_refused():
    with pytest.raises(MemoryError, match="GPU 0 is out of memory"):
        pk.View([2**42], pk.uint8, pk.CudaUVMSpace)
