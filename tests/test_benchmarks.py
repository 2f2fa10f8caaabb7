"""The benchmark runs, and its contenders agree. Nothing here depends on a time."""

import json
import os
import subprocess
import sys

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


def test_pkport_and_cpp_agree_on_the_cpu(run_benchmark):
    printed, results = run_benchmark("--contenders pkport,cpp --sections speed")
    assert "All answers agree." in printed
    assert len(results["speed"]["speedups"]["pkport:cpp"]) == KERNELS


def test_the_applications_agree_with_cpp(run_benchmark):
    printed, results = run_benchmark("--contenders pkport,cpp --sections applications")
    assert "All answers agree." in printed
    assert len(results["applications"]["targets"]) == 4


@pytest.mark.gpu
def test_pkport_and_cuda_agree_on_a_gpu(run_benchmark):
    printed, results = run_benchmark(
        "--space Cuda --contenders pkport,cuda --sections speed,bandwidth,launch"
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
