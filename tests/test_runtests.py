import os
import subprocess
import sys

import pytest
from support import ROOT

SAMPLE = """
import time

import pkport as pk

def test_slow():
    time.sleep(0.2)

def test_quick():
    print("default space:", pk.get_default_space().name)

def test_broken():
    assert False
"""


@pytest.fixture
def runtests(tmp_path):
    """Runs runtests.py in a folder outside the checkout, which holds SAMPLE."""
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    dropped = "PKPORT_SPACE", "PYTEST_ADDOPTS"
    environment = {name: value for name, value in os.environ.items() if name not in dropped}

    def run(*options, **variables):
        return subprocess.run(
            [sys.executable, ROOT / "runtests.py", "-p", "no:cacheprovider", *options],
            cwd=tmp_path,
            env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def test_t_takes_any_path_and_a_failure_sets_the_exit_status(runtests):
    done = runtests("-t", "test_sample.py")
    assert "1 failed, 2 passed" in done.stdout
    assert done.returncode == 1


def test_t_may_be_repeated_and_name_single_tests(runtests):
    done = runtests("-t", "test_sample.py::test_slow", "-t", "test_sample.py::test_quick")
    assert "2 passed" in done.stdout
    assert done.returncode == 0


def test_d_reports_the_slowest_tests_and_other_options_go_to_pytest(runtests):
    done = runtests("-d", "1", "-t", "test_sample.py", "-k", "not broken")
    heading, slowest, *_ = done.stdout[done.stdout.index("slowest") :].splitlines()
    assert heading.startswith("slowest 1 durations")
    assert slowest.endswith("test_slow")
    assert "1 deselected" in done.stdout


def test_tests_run_on_workers_unless_n0_is_given(runtests):
    options, plugins = ("-t", "test_sample.py::test_quick"), {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
    shared = runtests(*options, PYTEST_XDIST_AUTO_NUM_WORKERS="2", **plugins).stdout
    alone = runtests(*options, "-n0", **plugins).stdout
    assert "2 workers" in shared and "1 passed" in shared
    assert " workers [" not in alone and "1 passed" in alone


def test_space_sets_the_default_space(runtests):
    done = runtests("--space", "Serial", "-t", "test_sample.py::test_quick", "-s")
    assert "default space: Serial" in done.stdout


def test_space_narrows_the_space_fixture(runtests):
    path = ROOT / "tests" / "parallel" / "test_policies.py"
    listed = runtests("--space", "Serial", "-t", path, "--collect-only", "-q").stdout
    assert "[Serial" in listed
    assert "[OpenMP" not in listed


def test_an_unknown_space_fails_and_lists_the_choices(runtests):
    done = runtests("--space", "Abacus", "-t", ROOT / "tests" / "test_examples.py")
    assert done.returncode != 0
    assert "'Abacus' is not an execution space; choose from" in done.stdout + done.stderr
