"""Drivers for CUDA 12, and the V100. Some of these need the cuda12 extra, and some the cuda one."""

import pytest
from backends.cuda import kit
from standin.build import LIBRARY, build

from pkport.backends.cuda import nvrtc

pytestmark = pytest.mark.simulated

# The stand-in's entry points that cuda.h of CUDA 12.0 lacks.
SINCE_12_0 = "cuGraphAddNode_v2", "cuGraphConditionalHandleCreate", "cuEventElapsedTime_v2"


def nvrtc_major():
    return int(nvrtc.version().partition(".")[0])


def driver_without(folder, *names):
    """Settings for a copy of the stand-in, in which `dlsym` does not find these."""
    image = (build() / LIBRARY).read_bytes()
    for name in names:
        assert name.encode() + b"\0" in image
        image = image.replace(name.encode() + b"\0", b"xx" + name[2:].encode() + b"\0")
    (folder / LIBRARY).write_bytes(image)
    return {"LD_LIBRARY_PATH": folder}


def test_launches_graphs_and_replays_need_only_the_entry_points_of_cuda_12_0(tmp_path):
    source = """
        from pkport.parallel.replay import Replay

        x, sums = pk.zeros(9000), pk.zeros(9000)
        launches = [
            pk.prepare(pk.parallel_for, 9000, kit.add_one, x=x),
            pk.prepare(pk.parallel_scan, 9000, kit.running, y=sums, x=x),
        ]
        for persistent in False, True:
            Replay(launches, persistent).run(iter=3)
            print(sums[-1])
        with pk.Graph() as graph:
            x += 1
        with graph.launch() as runtime:
            runtime.run(iter=2)
        print(pk.parallel_reduce(9000, kit.total, x=x))
    """
    settings = driver_without(tmp_path, *SINCE_12_0)
    status, output, errors = kit.outcome(
        tmp_path, source, STANDIN_VERSION=nvrtc_major() * 1000, **settings
    )
    assert (status, output.split()) == (0, ["27000.0", "54000.0", "72000.0"]), errors
    assert "takes a driver for CUDA 12.3 or later" in errors


def test_a_driver_from_before_cuda_12_is_refused(tmp_path):
    settings = driver_without(tmp_path, "cuGraphAddKernelNode_v2")
    _, _, errors = kit.outcome(tmp_path, "pk.View([1])", **settings)
    assert (
        "too old: it lacks cuGraphAddKernelNode_v2. Install an NVIDIA driver for CUDA 12" in errors
    )


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (
            {"STANDIN_VERSION": 12040},
            "the NVIDIA driver is for CUDA 12, and cannot run what NVRTC 13",
        ),
        ({"STANDIN_ARCHS": 70}, "cannot compile for 'sm_70'"),
    ],
    ids=["driver", "V100"],
)
def test_an_older_machine_works_with_nvrtc_12_and_asks_for_it_otherwise(tmp_path, machine, cause):
    source = "print(pk.parallel_reduce(9000, kit.total, x=pk.ones(9000)))"
    status, output, errors = kit.outcome(tmp_path, source, **machine)
    if nvrtc_major() == 12:
        assert (status, output) == (0, "9000.0\n"), errors
    else:
        assert cause in errors
        assert 'pip install ".[cuda12]"' in errors


@pytest.mark.parametrize("major", [12, 13])
def test_the_package_of_cupy_that_is_asked_for_fits_the_driver(tmp_path, major):
    source = """
        sys.modules["cupy"] = None
        device = pk.View([1]).device
        device.backend.call_array_library(device, "eigh", print, [])
    """
    _, _, errors = kit.outcome(tmp_path, source, STANDIN_VERSION=major * 1000)
    assert f"eigh on a GPU needs CuPy: `pip install cupy-cuda{major}x`" in errors


def test_the_peak_rates_of_a_v100_are_known(tmp_path):
    source = """
        device = pk.View([1]).device
        print(*(peak.rate for peak in device.backend.hardware(device, 1).flops.values()))
    """
    single, double = map(float, kit.run(tmp_path, source, STANDIN_ARCHS=70).split())
    assert single == 2 * double > 0
