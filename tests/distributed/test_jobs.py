"""The checks in jobs/, the example and the benchmark, each under mpiexec."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import pkport as pk

JOBS = Path(__file__).parent / "jobs"


@pytest.mark.parametrize("job", ["views", "launches", "reductions"])
def test_four_ranks_pass_their_checks(mpiexec, parallel_space, job):
    assert mpiexec(4, JOBS / f"{job}.py", PKPORT_SPACE=parallel_space.name) == "passed\n"


@pytest.mark.parametrize("job", ["launches", "reductions"])
def test_the_debug_space_follows_the_same_rules(mpiexec, job):
    if not pk.get_default_space().is_host:
        pytest.skip("the run on the CPU covers it")
    assert mpiexec(4, JOBS / f"{job}.py", PKPORT_SPACE="Debug") == "passed\n"


def test_the_heat_examples_checksum_does_not_depend_on_the_ranks(mpiexec, parallel_space):
    example, options = ROOT / "examples" / "heat_mpi.py", ("--size", "23", "--steps", "6")
    last_lines = {
        mpiexec(ranks, example, *options, PKPORT_SPACE=parallel_space.name).splitlines()[-1]
        for ranks in (1, 3)
    }
    ((word, value),) = map(str.split, last_lines)
    assert word == "checksum:" and 100 < float(value) < 200


def test_a_stencil_keeps_its_lanes_and_has_no_checks_left(mpiexec):
    script = """
        from pkport.distributed import kernels
        from pkport.parallel.request import REWRITE

        @pk.workunit
        def diffuse(i, j, new, u):
            new[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]

        views = {name: dist.View([64, 64], periodic=(False, True)) for name in ("new", "u")}
        policy = pk.MDRangePolicy([1, 0], [63, 64])
        rewrite = {REWRITE: kernels.run_items}
        launch = pk.prepare(pk.parallel_for, policy, diffuse, **views, **rewrite)
        assert launch.schedule().width > 1 and "checked" not in launch.loop_tree()
        with pk.profile() as profile:
            dist.parallel_for(policy, diffuse, **views)
        # A second compile would be the version with checks. The interior, then the row by the cut.
        assert profile.compiles <= 1 and profile.by_label["diffuse"].calls == 2
        """
    mpiexec(2, script, PKPORT_SPACE="OpenMP", PKPORT_CACHE_DIR="cache")


@pytest.mark.simulated
def test_a_cuda_aware_mpi_is_handed_device_memory(mpiexec):
    assert mpiexec(2, JOBS / "cuda_aware.py", PKPORT_CUDA_AWARE_MPI=1) == "passed\n"


def test_ranks_and_threads_agree_in_the_benchmark(mpiexec, tmp_path):
    if not pk.get_default_space().is_host:
        pytest.skip("it measures the CPU")
    options = "--quick --rounds 1 --contenders pkport --sections ranks --json results.json"
    command = [sys.executable, ROOT / "benchmarks" / "run.py", *options.split()]
    assert "All answers agree." in subprocess.check_output(command, cwd=tmp_path, text=True)
    (target,) = json.loads((tmp_path / "results.json").read_text())["ranks"]["targets"]
    assert target["bound"] == 0.9
