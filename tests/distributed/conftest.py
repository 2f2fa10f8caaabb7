"""Real jobs under mpiexec. MPI never starts in pytest's own process."""

import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from mpi_probe import ENVIRONMENT, obstacle
from support import PREAMBLE

_numbers = itertools.count()


@pytest.fixture
def mpiexec(tmp_path, monkeypatch):
    """Runs a script: a Path, or its text below the usual imports. A variable of None is unset."""
    if reason := obstacle():
        pytest.skip(reason)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)

    def run(ranks, script, *arguments, options=(), runner=(), succeeds=True, **environment):
        if not isinstance(script, Path):
            text = f"{PREAMBLE}from pkport import distributed as dist\n{textwrap.dedent(script)}"
            (script := tmp_path / f"job_{next(_numbers)}.py").write_text(text)
        variables = {
            **os.environ,
            "OMP_NUM_THREADS": None,
            "OPENBLAS_NUM_THREADS": 1,
            **environment,
        }
        with subprocess.Popen(
            ["mpiexec", *options, "-n", str(ranks), sys.executable, *runner, script, *arguments],
            cwd=tmp_path,
            env={name: str(value) for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as job:
            try:
                output, errors = job.communicate(timeout=240)
            finally:
                job.terminate()  # unlike a kill, this lets mpiexec end its ranks
        assert (job.returncode == 0) == succeeds, output + errors
        return output if succeeds else (job.returncode, errors)

    return run
