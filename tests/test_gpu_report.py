"""benchmarks/gpu_report.py."""

import subprocess
import sys

import pytest
from support import ROOT

SAMPLE = """
import ctypes

def test_stuck():
    ctypes.PyDLL(None).pause()  # with the GIL held, as a call into a driver may be

def test_fine():
    pass
"""


@pytest.mark.simulated
def test_a_stuck_test_fails_by_name_and_the_others_still_run(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # a second -q would hide the counts
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    script = f"""
import sys
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
import gpu_report

gpu_report.MOST_WORKERS, run_step = 1, gpu_report.run_step
gpu_report.run_step = lambda name, *rest: run_step(name, *rest) if name == "tests" else None
sys.exit(gpu_report.main())
"""
    options = "--test-seconds", "3", "-t", tmp_path / "test_sample.py"
    done = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "crashed while running" in done.stdout and "test_stuck" in done.stdout
    assert "1 failed, 1 passed" in done.stdout
