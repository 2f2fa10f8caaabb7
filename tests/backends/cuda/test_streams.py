"""Streams, contexts and modules, on one GPU or several."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import add_one, count_up, double, on, on_gpu, overrun, total
from support import ROOT, assert_same

import pkport as pk

pytestmark = pytest.mark.cuda


def new_stream(device=None):
    return pk.ExecutionSpaceInstance(pk.Cuda, "new", device=device)


@pytest.mark.simulated
def test_one_compile_for_each_architecture_and_one_module_for_each_gpu(tmp_path):
    source = """
        for device in 0, 1, 2, 0, 1, 2:
            pk.set_device(device)
            with pk.profile() as profile:
                pk.parallel_for(4, kit.add_one, x=pk.View([4]))
            print(profile.compiles, kit.count("live_modules"))
    """
    settings = {
        "STANDIN_DEVICES": 3,
        "STANDIN_ARCHS": "80,90,80",
        "PKPORT_CACHE_DIR": tmp_path / "cache",
    }
    assert kit.run(tmp_path, source, **settings).splitlines() == ["1 1", "1 2", *["0 3"] * 4]


def test_the_callers_context_is_put_back():
    library = kit.Library(pk.device_count() - 1)

    def context_after_a_launch():
        assert pk.parallel_reduce(4, total, x=pk.ones(4)) == 4
        return kit.get("cuCtxGetCurrent")

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(context_after_a_launch).result() == 0
    assert library.inside(context_after_a_launch) == library.context
    library.close()


@pytest.mark.parametrize("stream", ["new", None, 0, 1, 2])
def test_every_stream_is_ordered_with_the_default_one(stream):
    instance, x = pk.ExecutionSpaceInstance(pk.Cuda, stream), pk.View([500])
    for _ in range(3):
        x *= 2
        pk.parallel_for(on(instance, 500), add_one, x=x)
        pk.parallel_for(on(instance, 500), add_one, x=x)
    assert pk.parallel_reduce(on(instance, 500), total, x=x) == 7000
    pk.parallel_for(on(instance, 500), add_one, x=x)
    assert_same(x, np.full(500, 15.0))


@pytest.mark.parametrize(
    "wrap",
    [
        int,
        lambda handle: SimpleNamespace(ptr=handle),
        lambda handle: SimpleNamespace(cuda_stream=handle),
        lambda handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ],
    ids=["handle", "cupy", "torch", "protocol"],
)
def test_a_launch_goes_to_another_librarys_stream(wrap):
    library, x = kit.Library(), pk.View([64], pk.uint8)
    address = x.__cuda_array_interface__["data"][0]
    library.set_bytes(address, 6, 64)
    pk.parallel_for(on(pk.ExecutionSpaceInstance(pk.Cuda, wrap(library.stream)), 64), add_one, x=x)
    assert set(library.read(address, 64)) == {7}
    library.close()


def test_a_fence_passes_results_from_one_instance_to_another():
    first, second, x, y = new_stream(), new_stream(), pk.View([300]), np.zeros(300)
    pk.parallel_for(on(first, 300), count_up, x=x)
    first.fence()
    pk.parallel_for(on(second, 300), add_one, x=x)
    pk.parallel_for(on(second, 300), double, y=y, x=x)
    assert_same(y, 2 * np.arange(1.0, 301))
    pk.parallel_for(on(second, 300), overrun, x=x)
    with pytest.raises(IndexError):
        second.fence()


def test_work_outlives_its_stream_and_its_arguments():
    results = [pk.View([40]) for _ in range(300)]
    for number, y in enumerate(results):
        pk.parallel_for(on(new_stream(), 40), double, y=y, x=pk.full(40, float(number)))
    assert [y[39] for y in results] == list(range(0, 600, 2))


@pytest.mark.simulated
def test_launches_do_not_wait_and_an_instance_waits_only_for_its_own_stream():
    @pk.workunit
    def spin(i, flag):
        while pk.atomic_fetch_add(flag, [0], 0) == 0:
            pass

    first, second, x = new_stream(), new_stream(), on_gpu([0.0])
    library, flag = kit.Library(), pk.View([1], pk.int32)
    address = flag.__cuda_array_interface__["data"][0]
    pk.parallel_for(on(first, 1), spin, flag=flag)
    pk.parallel_for(on(second, 1), add_one, x=x)
    second.fence()
    library.set_bytes(address, 1, 4)
    library.inside(kit.call, "cuStreamSynchronize", library.stream)
    assert x[0] == 1
    library.close()


@pytest.mark.two_gpus
def test_an_instance_fixes_its_device():
    there, x = new_stream(1), pk.ones(4, device=1)
    assert (pk.parallel_reduce(on(there, 4), total, x=x), pk.get_device()) == (4, 0)
    with pytest.raises(pk.DeviceError, match="stream is not on GPU 0"):
        pk.ExecutionSpaceInstance(pk.Cuda, there.stream)


@pytest.mark.parametrize("stream", ["old", 1.0, -1, 7, object()], ids=lambda s: type(s).__name__)
def test_what_is_no_stream_is_refused(stream):
    with pytest.raises(TypeError, match="CuPy or PyTorch stream"):
        pk.ExecutionSpaceInstance(pk.Cuda, stream)


def run_example(*options, **environment):
    return subprocess.run(
        [sys.executable, ROOT / "examples" / "multi_gpu.py", *options],
        env=os.environ | {"PKPORT_SPACE": "OpenMP"} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_the_example_agrees_with_one_device():
    done = run_example()
    assert done.stdout.endswith(f" {pk.device_count()} GPU(s) and one: 0.0\n"), done.stderr


@pytest.mark.simulated
def test_the_example_shares_rows_out_unevenly():
    done = run_example("--size", "12", STANDIN_DEVICES="3")
    assert done.stdout.endswith(" 3 GPU(s) and one: 0.0\n"), done.stderr


def test_the_example_says_that_it_needs_a_gpu():
    done = run_example(STANDIN_DEVICES="0", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("This example needs an NVIDIA GPU")
