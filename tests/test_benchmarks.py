"""The benchmark runs, and its contenders agree. Nothing here depends on a time."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import ROOT

KERNELS = 10


@pytest.fixture
def run_benchmark(tmp_path):
    """Runs the benchmark at tiny sizes, and returns what it printed and its results."""

    def run(options, **environment):
        results = tmp_path / "results.json"
        script = [sys.executable, ROOT / "benchmarks" / "run.py", "--json", results]
        finished = subprocess.run(
            [*script, "--quick", "--rounds", "1", *options.split()],
            env=os.environ | {"OMP_NUM_THREADS": "2"} | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout, json.loads(results.read_text())

    return run


@pytest.mark.host
def test_pkport_and_cpp_agree_on_the_cpu(run_benchmark, tmp_path):
    printed, results = run_benchmark("--contenders pkport,cpp,serial --sections speed,matmul")
    assert printed.count("All answers agree.") == 2
    assert len(results["speed"]["speedups"]["pkport:best"]) == KERNELS
    bounds = [each["bound"] for name in ("speed", "matmul") for each in results[name]["targets"]]
    assert bounds == [2.0, 0.9, 0.95, 0.6]

    paths = ROOT / "benchmarks" / "chart.py", tmp_path / "results.json", tmp_path / "chart.svg"
    subprocess.run([sys.executable, *paths], check=True)
    assert {"triad", "geometric mean"} <= set(ElementTree.parse(paths[-1]).getroot().itertext())


@pytest.mark.host
def test_the_applications_agree_with_cpp(run_benchmark):
    printed, results = run_benchmark("--contenders pkport,cpp --sections applications")
    assert "All answers agree." in printed
    assert len(results["applications"]["targets"]) == 4


@pytest.mark.host
def test_the_melt_keeps_the_energy_that_lammps_finds(run_benchmark):
    printed, results = run_benchmark("--contenders pkport --sections lammps")
    assert "LAMMPS was skipped" in printed
    assert results["lammps"]["energy"] == pytest.approx(-4.18, abs=0.2)


@pytest.mark.host
def test_array_functions_and_fusion_agree_with_numpy(run_benchmark):
    printed, results = run_benchmark("--contenders pkport --sections arrays,elements,fusion")
    assert printed.count("All answers agree.") == 2
    assert results["fusion"]["targets"][0]["value"] == 1


@pytest.mark.host
def test_array_expressions_agree_with_their_scalar_twins(run_benchmark):
    printed, results = run_benchmark("--contenders pkport --sections small_arrays")
    assert "All answers agree." in printed
    assert len(results["small_arrays"]["seconds"]) == 5


@pytest.mark.host
def test_a_replay_agrees_with_a_python_loop(run_benchmark):
    _, results = run_benchmark("--contenders pkport --sections replay")
    assert len(results["replay"]["seconds"]) == 3


@pytest.mark.host
def test_the_sections_with_other_processes_run(run_benchmark):
    _, results = run_benchmark("--contenders pkport --sections sharing,second_process")
    assert len(results["sharing"]["targets"]) == 2
    assert len(results["second_process"]["seconds"]) == 1


@pytest.mark.host
def test_updates_with_distinct_indexes_agree_with_their_unchecked_twins(run_benchmark):
    _, results = run_benchmark("--contenders pkport --sections races")
    assert len(results["races"]["costs"]) == 8


@pytest.mark.host
def test_stencils_with_edges_agree_with_numba(run_benchmark):
    pytest.importorskip("numba")
    printed, results = run_benchmark("--contenders pkport,numba --sections edges")
    assert "All answers agree." in printed
    assert len(results["edges"]["seconds"]) == 4


@pytest.mark.host
def test_everyday_kernels_agree_with_numba(run_benchmark):
    pytest.importorskip("numba")
    printed, results = run_benchmark("--contenders pkport,numba --sections wide --calls coulomb")
    assert "All answers agree." in printed
    assert list(results["wide"]["speedups"]) == ["coulomb_pairs"]


@pytest.mark.host
def test_a_training_step_agrees_with_pytorch(run_benchmark):
    pytest.importorskip("torch")
    printed, results = run_benchmark("--contenders pkport --sections training")
    assert "All answers agree." in printed
    assert len(results["training"]["targets"]) == 1


@pytest.mark.opencl
def test_pkport_and_opencl_c_agree(run_benchmark):
    _, results = run_benchmark("--space OpenCL --sections speed,launch")
    assert len(results["speed"]["speedups"]["pkport:opencl"]) == KERNELS
    assert results["launch"]["seconds"].keys() == {"pkport", "opencl"}


@pytest.mark.opencl
def test_the_ten_kernels_spill_nothing_on_an_amd_gpu(run_benchmark):
    printed, results = run_benchmark("--space OpenCL --sections registers")
    if "Skipped" in printed:
        pytest.skip("this needs clang-15 and rocm-device-libs")
    assert len(results["registers"]["usage"]) == KERNELS
    assert results["registers"]["targets"][0]["value"] == 0


@pytest.mark.cuda
def test_pkport_and_cuda_agree_on_a_gpu(run_benchmark):
    printed, results = run_benchmark(
        "--space Cuda --contenders pkport,cuda --sections speed,bandwidth,launch,replay"
    )
    assert "All answers agree." in printed
    assert len(results["speed"]["speedups"]["pkport:cuda"]) == KERNELS


@pytest.mark.simulated
def test_a_simulated_gpu_gets_no_verdicts(run_benchmark):
    printed, results = run_benchmark("--space Cuda --kernels dot --sections speed,bandwidth,launch")
    assert "times mean nothing" in printed
    for section in "speed", "bandwidth", "launch":
        assert {target["met"] for target in results[section]["targets"]} == {None}


def test_without_a_gpu_only_the_compiler_is_measured(run_benchmark):
    pytest.importorskip("cuda.bindings.nvrtc")
    printed, results = run_benchmark(
        "--space Cuda --kernels dot", CUDA_VISIBLE_DEVICES="", STANDIN_DEVICES="0"
    )
    assert "unmeasured, since there is no GPU" in printed
    for section in "speed", "bandwidth", "launch":
        assert {target["value"] for target in results[section]["targets"]} == {None}
    assert list(results["cold"]["seconds"]["own_process"]) == ["dot"]


def test_the_kernels_have_no_spills_and_no_local_memory(run_benchmark):
    pytest.importorskip("cuda.bindings.nvrtc")
    _, results = run_benchmark("--space Cuda --contenders pkport --sections registers")
    usage = results["registers"]["usage"]
    assert len(usage) == KERNELS
    assert {name: each for name, each in usage.items() if each["spills"] or each["local"]} == {}
