"""The skeletons on Oclgrind, which reports races, divergent barriers and stray accesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.opencl,
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed"),
]


def simulate(*arguments, schedules="gpu"):
    command = "oclgrind", "--data-races", "--max-errors", "5", sys.executable
    settings = {"PKPORT_OPENCL_DEVICES": "Oclgrind", "PKPORT_OPENCL_SCHEDULES": schedules}
    return subprocess.run(
        [*command, Path(__file__).with_name("skeletons.py"), *arguments],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=200,
    )


@pytest.mark.parametrize("schedules", ["gpu", "cpu"])
def test_no_skeleton_races(schedules):
    skeletons = ["grid", "reduce", "scan", "bins", "team"]
    done = simulate(*skeletons, schedules=schedules)
    assert (done.stdout.split(), done.stderr, done.returncode) == (skeletons, "", 0)


@pytest.mark.parametrize(
    ("skeleton", "barrier"),
    [
        ("reduce", "reduce.cl.jinja:0"),
        *(("scan", f"scan.cl.jinja:{number}") for number in range(3)),
        *(("bins", f"kernel.cl.jinja:{number}") for number in range(2)),
        ("team", "team.cl.jinja:0"),
    ],
)
def test_a_missing_barrier_is_caught(skeleton, barrier):
    assert "data race at local memory" in simulate(barrier, skeleton).stderr
