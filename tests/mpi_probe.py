"""Why this machine cannot run an MPI job, if it cannot."""

import functools
import shutil
import subprocess
import sys


@functools.cache
def obstacle():
    if not shutil.which("mpiexec"):
        return "there is no mpiexec on the PATH"
    probe = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI"
    done = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        return f"mpi4py cannot load MPI, which docs/distributed.md explains: {cause}"
    return None
