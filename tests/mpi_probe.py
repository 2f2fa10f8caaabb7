"""What an MPI job needs of its environment, and why this machine cannot run one, if it cannot."""

import functools
import shutil
import subprocess
import sys

ENVIRONMENT = {
    # Open MPI asks before it runs as root, as in a container, or with more ranks than cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",  # version 4
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # version 5
    # UCX warns of a message that reaches a rank which has stopped waiting for the others.
    "UCX_LOG_LEVEL": "error",
}


@functools.cache
def obstacle():
    if not shutil.which("mpiexec"):
        return "there is no mpiexec on the PATH"
    probe = (
        "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
        "print(end=MPI.get_vendor()[0])"
    )
    done = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        return f"mpi4py cannot load MPI, which docs/distributed.md explains: {cause}"
    banner = subprocess.run(["mpiexec", "--version"], capture_output=True, text=True).stdout
    if ("open-mpi.org" in banner) != (done.stdout == "Open MPI"):
        return f"mpi4py loads {done.stdout}, and the first mpiexec on the PATH is another MPI's"
    return None
