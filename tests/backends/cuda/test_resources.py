"""Memory, the pool, forks, and a driver with no GPU."""

import contextlib

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import add_one, double, on, overrun, running, total

import pkport as pk

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("shape", [[2**40], [2**31, 2**31], [2**70]])
def test_a_view_larger_than_the_card_raises_memory_error(shape):
    with pytest.raises(MemoryError, match=r"GPU.*memory"):
        pk.View(shape)
    assert pk.parallel_reduce(4, total, x=pk.ones(4)) == 4


def test_reused_memory_is_zeroed_again():
    for _ in range(3):
        view = pk.View([1000])
        assert not view.data.any()
        view.fill(7)
        del view


@pytest.mark.simulated
def test_exhausted_memory_names_the_remedy_and_the_remedy_works(tmp_path):
    source = """
        def megabytes(count):
            return pk.View([count << 20], pk.uint8)

        kept = megabytes(10)
        staged = pk.prepare(pk.parallel_for, 1, kit.add_one, x=np.zeros(2**20))
        for attempt in lambda: megabytes(10), staged:
            try:
                attempt()
            except MemoryError as error:
                print(error)
        kept.cycle = kept
        del kept
        print(megabytes(14)[-1])
    """
    *errors, last = kit.run(tmp_path, source, STANDIN_MEMORY_MB=16).splitlines()
    assert (len(errors), last) == (2, "0")
    assert errors[0].startswith("GPU 0 is out of memory: 10,485,760 bytes are wanted")
    assert all("Delete Views" in error for error in errors)


@pytest.mark.simulated
def test_the_pool_keeps_up_to_a_quarter_of_the_card(tmp_path):
    source = """
        library = kit.Library()
        for megabytes in 8, 48:
            pk.View([megabytes << 20], pk.uint8)
            pk.fence()
            print(64 - round(library.free_memory() / 2**20))
    """
    small, large = map(int, kit.run(tmp_path, source, STANDIN_MEMORY_MB=64).split())
    assert small == 8
    assert large <= 16


@pytest.mark.simulated
def test_nothing_leaks():
    def exercise():
        x, stream = pk.ones(100), pk.ExecutionSpaceInstance(pk.Cuda, "new")
        pk.parallel_for(on(stream, 100), add_one, x=x)
        pk.parallel_for(50, double, y=np.zeros(50), x=x[::2])
        pk.parallel_scan(100, running, y=pk.View([100]), x=x)
        x.to_device(1).__dlpack__(), x.__cuda_array_interface__, x[::-1].data
        pk.parallel_for(100, overrun, x=x)
        with contextlib.suppress(IndexError):
            pk.parallel_reduce(on(stream, 100), total, x=x)

    def census():
        kinds = "allocations", "host_allocations", "modules", "streams", "events"
        return {kind: kit.settled_count(f"live_{kind}") for kind in kinds}

    exercise(), exercise()
    before = census()
    for _ in range(20):
        exercise()
    assert census() == before


@pytest.mark.simulated
def test_a_warm_launch_asks_the_driver_for_nothing_but_the_launch():
    x = pk.View([4])
    pk.parallel_for(4, add_one, x=x)
    names = (
        "cuLaunchKernel",
        "cuStreamQuery",
        "cuStreamSynchronize",
        "cuEventRecord",
        "cuMemAllocFromPoolAsync",
        "cuModuleLoadData",
    )
    before = np.array([kit.count(name) for name in names])
    pk.parallel_for(4, add_one, x=x)
    assert list([kit.count(name) for name in names] - before) == [1, 0, 0, 0, 0, 0]


def test_a_child_can_use_the_gpu_only_if_it_was_forked_before_its_parent_did(tmp_path):
    source = """
        def in_a_child():
            if os.fork():
                assert os.wait()[1] == 0
                return
            try:
                print(pk.parallel_reduce(4, kit.total, x=pk.ones(4)))
            except pk.CudaError as error:
                print("'spawn'" in str(error))
            print(pk.parallel_reduce(kit.on(pk.Serial, 2), kit.total, x=np.ones(2)))
            pk.fence()
            sys.exit()

        in_a_child()
        x, stream = pk.ones(4), pk.ExecutionSpaceInstance(pk.Cuda, "new")
        in_a_child()
        print(pk.parallel_reduce(kit.on(stream, 4), kit.total, x=x))
    """
    assert kit.run(tmp_path, source).split() == ["4.0", "2.0", "True", "2.0", "4.0"]


def test_a_driver_with_no_gpu_is_an_error_and_not_a_reason_to_use_the_cpu(tmp_path):
    source = """
        print(pk.device_count())
        pk.parallel_for(4, kit.add_one, x=np.zeros(4))
    """
    status, output, errors = kit.outcome(
        tmp_path, source, STANDIN_DEVICES=0, CUDA_VISIBLE_DEVICES=""
    )
    assert (status, output) == (1, "0\n")
    assert "CudaError: the NVIDIA driver offers no GPU" in errors
    assert "CUDA_VISIBLE_DEVICES" in errors
