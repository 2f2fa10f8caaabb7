"""A DLPack export, and its end, leave the host free and still lose no order and no fault."""

import contextlib

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import Plain, add_one, on, on_gpu

import pkport as pk
from pkport.parallel.replay import Replay

pytestmark = pytest.mark.cuda

WAITS = "cuStreamQuery", "cuStreamSynchronize", "cuEventQuery", "cuCtxSynchronize", "cuMemFree_v2"


@pytest.fixture
def library():
    found = kit.Library()
    yield found
    pk.fence()
    found.close()


@contextlib.contextmanager
def no_waiting():
    counts = (lambda: [*map(kit.count, WAITS)]) if kit.is_simulated() else list
    before = counts()
    yield
    assert counts() == before


@pytest.mark.parametrize("producer", ["default stream", "instance", "replay"])
@pytest.mark.parametrize("consumer", ["own", None, 1, 2, -1])
def test_the_consumers_stream_comes_after_the_launches(library, producer, consumer):
    x = pk.View([64], pk.uint8)
    where = pk.ExecutionSpaceInstance(pk.Cuda, "new" if producer == "instance" else None)
    launch = pk.prepare(pk.parallel_for, on(where, 64), add_one, x=x)
    replay, stream = Replay([launch]), library.stream if consumer == "own" else consumer
    pk.fence()
    replay.run(non_blocking=True) if producer == "replay" else launch()
    # A non-blocking run is waited for by whatever touches its arrays.
    with contextlib.nullcontext() if producer == "replay" else no_waiting():
        capsule = x.__dlpack__(stream=stream)
    address = kit.opened(capsule, Plain).tensor.data
    assert set(library.read(address, 64, stream=abs(stream or 1))) == {1}


def test_the_results_of_array_functions_are_exported_with_no_wait(library):
    x = on_gpu(np.arange(6.0))
    pk.fence()
    result = pk.sqrt(x * x) + 1
    with no_waiting():
        capsule = result.__dlpack__(stream=library.stream)
    assert list(library.read(kit.opened(capsule, Plain).tensor.data, 6, float)) == [*range(1, 7)]


@pk.workunit
def scatter(i, y, at):
    y[at[i]] = 1


def test_an_export_waits_only_while_a_launch_may_still_fault(library):
    y, good, bad = pk.View([4]), on_gpu([0, 1]), on_gpu([0, 9])
    pk.parallel_for(2, scatter, y=y, at=bad)
    pk.parallel_for(4, add_one, x=y)
    with pytest.raises(IndexError, match="index 9"):
        y.__dlpack__(stream=library.stream)
    pk.parallel_for(2, scatter, y=y, at=good)
    y.__dlpack__(stream=library.stream)
    pk.parallel_for(4, add_one, x=y)
    with no_waiting():
        y.__dlpack__(stream=library.stream)


@pytest.mark.parametrize("named", ["its own", "another", "a destroyed one"])
def test_memory_outlasts_the_consumers_work_on_any_stream(library, named):
    view, other = pk.View([4096], pk.uint8), kit.Library()
    capsule = view.__dlpack__(stream=library.stream if named == "its own" else other.stream)
    other.precede(library.stream)
    if named == "a destroyed one":
        other.close()
    library.set_bytes(kit.opened(capsule, Plain).tensor.data, 9, 4096)
    with no_waiting():
        del view, capsule
        fresh = pk.View([4096], pk.uint8)
    assert not fresh.data.any()
    library.inside(kit.call, "cuStreamSynchronize", library.stream)
    if named != "a destroyed one":
        other.close()


@pytest.mark.simulated
def test_exported_memory_comes_back_though_nothing_waits(tmp_path):
    source = """
        for size, count in (1 << 20, 200), (16, 3000):
            most = 0
            for _ in range(count):
                pk.View([size], pk.uint8).__dlpack__()
                most = max(most, kit.count("live_allocations"))
            print(most)
        print(kit.count("cuCtxSynchronize"), kit.count("cuCtxSynchronize_with_gil"))
    """
    large, small, waits, with_gil = map(
        int, kit.run(tmp_path, source, STANDIN_MEMORY_MB=64).split()
    )
    assert (large, small, waits, with_gil) == (1 + 4, 1 + 1023, 200 // 5 + 3000 // 1024, 0)


@pytest.mark.simulated
def test_exported_memory_is_given_up_before_an_allocation_fails(tmp_path):
    source = """
        pk.View([4 << 20], pk.uint8).__dlpack__()
        print(pk.View([61 << 20], pk.uint8)[-1])
    """
    assert kit.run(tmp_path, source, STANDIN_MEMORY_MB=64) == "0\n"
