"""What a rank takes of its node, how ranks share a cache, and how a job ends."""

import fcntl
import os
import shutil
import subprocess
import sys

import pytest
from support import finish, run_script, start_script

import pkport as pk
from pkport import cgroups
from pkport.backends.cpu import processor
from pkport.runtime import cache, launcher

on_cpu = pytest.mark.skipif(not pk.get_default_space().is_host, reason="no GPU takes part")
CORES = len(cgroups.affinity())


@on_cpu
def test_sixteen_ranks_on_a_cold_cache_compile_each_kernel_once(mpiexec, tmp_path):
    real = shutil.which("g++") or shutil.which("clang++")
    compiler = tmp_path / "cxx"
    compiler.write_text(f'#!/bin/sh\necho >> "{tmp_path}/runs"\nsleep 0.3\nexec "{real}" "$@"\n')
    compiler.chmod(0o700)
    script = """
        import time
        from pathlib import Path

        # MPI's own barrier would keep every core busy while the last ranks start.
        Path(f"ready-{__import__('os').getpid()}").touch()
        while len(list(Path().glob("ready-*"))) < 16:
            time.sleep(0.05)
        assert pk.parallel_reduce(4, lambda i, acc: acc + i) == 6
        assert pk.parallel_reduce(4, lambda i, acc: max(acc, i)) == 3
        """
    mpiexec(16, script, PKPORT_CXX=compiler, PKPORT_CACHE_DIR="cache", PKPORT_SPACE="Serial")
    assert (tmp_path / "runs").read_text() == "\n\n"


@on_cpu
def test_a_compile_that_is_stuck_or_killed_holds_nobody_up(tmp_path):
    script = """
        import sys
        from pkport.runtime import cache

        cache._LONGEST_WAIT = {}
        print(cache.compiled("{}" * 64, lambda: {}).decode())
        """
    stuck = "print(flush=True) or __import__('time').sleep(100)"
    for key, patience in ("a", 0.05), ("b", 100):
        holder = start_script(tmp_path, script.format(0, key, stuck), PKPORT_CACHE_DIR="cache")
        holder.stdout.readline()
        waiter = start_script(
            tmp_path, script.format(patience, key, b"x"), PKPORT_CACHE_DIR="cache"
        )
        if patience > 1:
            holder.kill()
        assert finish(waiter) == "x\n"
        holder.kill()
        holder.communicate()


def test_a_file_system_with_no_locks_still_compiles(monkeypatch):
    def refuse(*arguments):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert cache.compiled(cache.key(repr(os.urandom(8)), "compiler"), lambda: b"code") == b"code"


RUNNER = "-m", "mpi4py"
FAULT = "pk.parallel_for(3, lambda i: 1 // i, np.zeros(3))"
ENDINGS = {
    "exception": ((), FAULT, 1, "ZeroDivisionError"),
    "exception under mpi4py": (RUNNER, FAULT, 1, "ZeroDivisionError"),
    "sys.exit": (RUNNER, "sys.exit(3)", 3, ""),
    "SystemExit": (RUNNER, "raise SystemExit('no input')", 1, "no input"),
}


@on_cpu
@pytest.mark.parametrize("start", ["", "from pkport import distributed; distributed.View([4])"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_rank_that_ends_badly_ends_the_job(mpiexec, tmp_path, ending, start):
    runner, statement, status, text = ENDINGS[ending]
    (tmp_path / "job.py").write_text(
        f"import sys\nimport numpy as np\nfrom mpi4py import MPI\nimport pkport as pk; {start}\n"
        f"if MPI.COMM_WORLD.rank == 1:\n    log = open('log', 'w'); log.write('kept')\n"
        f"    {statement}\nMPI.COMM_WORLD.Barrier()\n"
    )
    found, errors = mpiexec(2, tmp_path / "job.py", runner=runner, succeeds=False)
    assert found == status and text in errors
    assert ("Traceback" in errors and "line 7" in errors) == (statement == FAULT)
    assert (tmp_path / "log").read_text() == "kept"


@on_cpu
@pytest.mark.parametrize("slow_rank", [0, 1])
def test_under_mpi4pys_runner_ranks_end_apart_and_a_missed_launch_is_found(mpiexec, slow_rank):
    script = f"""
        import sys, time

        u = dist.View([9])
        if dist.rank() == 0 and sys.argv[1:]:
            dist.parallel_for(9, lambda i: pk.atomic_add(u, [i], 1))
        time.sleep(0.6 * (dist.rank() == {slow_rank}))
        """
    assert mpiexec(2, script, runner=RUNNER) == ""
    _, errors = mpiexec(2, script, "launch", runner=RUNNER, succeeds=False)
    assert "rank 1 has ended after 1 distributed call(s)" in errors


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "2"},
        {"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"},
    ],
    ids=["srun", "mpiexec"],
)
def test_importing_under_a_launcher_replaces_nothing_of_pythons(variables):
    script = """
import builtins, sys

spaces = builtins, sys, SystemExit, BaseException
before = [dict(vars(space)) for space in spaces]
import pkport, pkport.distributed
for space, names in zip(spaces, before):
    assert all(vars(space)[name] is value for name, value in names.items()), space
"""
    subprocess.run([sys.executable, "-P", "-c", script], env=os.environ | variables, check=True)


@on_cpu
@pytest.mark.parametrize(
    "mistake",
    [
        "if dist.rank() == 0: u.gather()",
        "if dist.rank() != 1: dist.parallel_reduce(9, lambda i, acc: acc + u[i])",
        "if dist.rank() == 2: u.start_exchange().wait()\nfrom mpi4py import MPI; MPI.Finalize()",
    ],
    ids=["gather", "reduce", "exchange"],
)
def test_a_call_that_some_ranks_leave_out_ends_the_job(mpiexec, mistake):
    _, errors = mpiexec(3, f"u = dist.View([9])\n{mistake}", succeeds=False)
    assert "has ended after 1 distributed call(s)" in errors


@on_cpu
def test_a_launch_that_some_ranks_leave_out_ends_the_job_although_nobody_waits(mpiexec):
    script = """
        @pk.workunit
        def number(i, u):
            u[i] = i

        u = dist.View([9])
        if dist.rank() == 0:
            dist.parallel_for(9, number, u=u)
        """
    _, errors = mpiexec(2, script, succeeds=False)
    assert "has ended after 1 distributed call(s)" in errors


STEPS = """
@pk.workunit
def step(i, new, u, c=1.0):
    new[i] = c * (u[i - 1] + u[i + 1])

u, v, is_odd_one = dist.View([9], periodic=True), dist.View([9], periodic=True), dist.rank() == 1
"""


@on_cpu
@pytest.mark.parametrize(
    "mistake",
    [
        "dist.parallel_reduce(8 + is_odd_one, lambda i, acc: acc + i)",
        "dist.parallel_for(8 + is_odd_one, step, new=v, u=u); v.gather()",
        "dist.parallel_for(8 + is_odd_one, step, new=v, u=u)",
        "dist.parallel_for(9, step, new=(v, u)[is_odd_one], u=(u, v)[is_odd_one])",
        "u.gather() if is_odd_one else dist.parallel_for(9, step, new=v, u=u)",
    ],
    ids=["reduction", "then gather", "then exit", "swap", "another call"],
)
def test_ranks_that_differ_in_a_launch_end_the_job(mpiexec, mistake):
    _, errors = mpiexec(3, STEPS + mistake, succeeds=False)
    assert "have not made the same distributed calls" in errors


@on_cpu
@pytest.mark.parametrize(
    "call",
    [
        "dist.parallel_for(9, step, new=v, u=u, c=c); found = float(v.local[0]) / 2",
        "found = dist.parallel_reduce(9, lambda i, acc: acc + c * u[i]) / 9",
    ],
    ids=["for", "reduce"],
)
def test_a_launch_that_only_one_rank_refuses_never_pairs_with_its_next(mpiexec, call):
    script = f"""
import sys
for number, c in enumerate(["all", 1.0, "one" if is_odd_one else 1.0, 1.0, 1.0]):
    u.fill(number)
    try:
        {call}
    except pk.TranslationError:
        continue
    assert found == number
    print("right at", number, file=sys.stderr, flush=True)
"""
    _, errors = mpiexec(3, STEPS + script, succeeds=False)
    assert "have not made the same distributed calls" in errors
    assert "right at" in errors and "AssertionError" not in errors


@on_cpu
def test_a_program_may_free_communicators_and_finalize_by_itself(mpiexec):
    script = """
        from mpi4py import MPI

        copy = MPI.COMM_WORLD.Dup()
        view = dist.View([4], comm=copy)
        view.gather()
        copy.Free()
        try:
            dist.parallel_reduce(4, lambda i, acc: acc + view[i])
        except RuntimeError as error:
            assert "communicator has been freed" in str(error)
        else:
            raise AssertionError
        with pk.profile() as profile:
            whole = dist.View([4]).gather()
        assert profile.by_label["wait for ranks"].calls
        if whole is not None:
            MPI.Finalize()
            print(whole)
        """
    assert mpiexec(2, script) == "[0. 0. 0. 0.]\n"


@on_cpu
def test_an_exit_handler_may_gather(mpiexec):
    script = """
        import atexit

        # Registered before the first View, so it runs after pkport's own handlers.
        atexit.register(lambda: (whole := view.gather()) is None or print(whole))
        view = dist.View([4])
        """
    assert mpiexec(2, script) == "[0. 0. 0. 0.]\n"


@on_cpu
def test_a_dropped_view_frees_its_requests_once_none_is_in_flight(mpiexec):
    script = """
        import gc

        from pkport.distributed import halo
        from mpi4py import MPI

        view = dist.View([4], periodic=True)
        requests = [x for x in gc.get_objects() if isinstance(x, MPI.Prequest)]
        view.start_exchange()
        del view
        assert len(requests) == 3 and all(requests)
        halo._in_flight.popitem()[1]()
        assert not any(requests)
        """
    mpiexec(2, script)


@on_cpu
def test_ranks_share_the_cores_and_may_end_well_at_different_times(mpiexec):
    script = """
        import sys
        import time

        try:
            sys.exit(2)
        except SystemExit as error:
            assert error.code == 2
        if dist.rank() == 1:
            raise SystemExit(0)
        time.sleep(0.2)
        print(pk.get_num_threads())
        """
    assert int(mpiexec(2, script, options=["--bind-to", "none"])) == max(1, CORES // 2)


@pytest.mark.two_gpus
def test_ranks_take_the_gpus_in_turn_on_every_thread(mpiexec):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        from mpi4py import MPI

        # Open MPI need not number a node's ranks in the order of COMM_WORLD.
        mine = pk.View([1]).device.index
        in_turn = [rank % pk.device_count() for rank in range(3)]
        assert sorted(MPI.COMM_WORLD.allgather(mine)) == sorted(in_turn)
        assert ThreadPoolExecutor().submit(pk.get_device).result() == mine
        pk.set_device(0)
        assert pk.get_device() == 0
        """
    mpiexec(3, script)


@pytest.fixture
def launch(monkeypatch):
    """Takes part as a rank would, on a node whose launcher has 16 cores."""

    def threads(own_cores, **variables):
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(launcher, "settings", type("Settings", (), {"threads": own_cores}))
        monkeypatch.setattr(launcher, "_cores_of_launcher", lambda variable: 16)
        monkeypatch.setattr(launcher, "abort_on_failure", lambda: None)
        pk.set_num_threads(own_cores)
        launcher.take_share_of_node()
        monkeypatch.undo()
        return pk.get_num_threads()

    yield threads
    pk._core.set_node_rank(0)


def test_a_share_respects_binding_and_omp_num_threads(launch):
    hydra = {"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}
    assert [launch(cores, **hydra) for cores in (16, 8, 4, 1)] == [4, 4, 4, 1]
    assert launch(16, **hydra, OMP_NUM_THREADS="16") == 16
    assert launch(16, OMPI_COMM_WORLD_LOCAL_RANK="0", OMPI_COMM_WORLD_LOCAL_SIZE="32") == 1
    slurm = {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "4(x2),2"}
    assert [launch(16, **slurm, SLURM_NODEID=node) for node in "012"] == [4, 4, 8]
    # A batch script is no rank, and nor is a process with damaged variables.
    assert launch(16, SLURM_LOCALID="0") == launch(16, **hydra | {"MPI_LOCALRANKID": "x"}) == 16


@on_cpu
@pytest.mark.skipif(CORES < 2 or not shutil.which("taskset"), reason="needs 2 cores and taskset")
def test_a_rank_that_is_bound_through_a_wrapper_finds_its_launcher():
    probe = "from pkport.runtime import launcher as l; print(l._cores_of_launcher('RANK'))"
    core = str(min(os.sched_getaffinity(0)))
    wrapper = ["taskset", "-c", core, "sh", "-c", '"$@"; true', "sh", sys.executable, "-Pc", probe]
    assert int(subprocess.check_output(wrapper, env=os.environ | {"RANK": "0"})) == CORES


@on_cpu
def test_a_missing_or_mismatched_mpi_is_explained(tmp_path):
    script = """
        import os, sys, types
        from pkport import distributed as dist

        def explain():
            try:
                dist.rank()
            except (ImportError, RuntimeError) as error:
                print(error)

        def unloadable(name):
            raise ImportError("libmpi.so.12: cannot open shared object file")

        sys.modules["mpi4py"] = None
        explain()
        package = sys.modules["mpi4py"] = types.ModuleType("mpi4py")
        package.__getattr__ = unloadable
        explain()
        del package.__getattr__
        alone = types.SimpleNamespace(size=1)
        package.MPI = types.SimpleNamespace(COMM_WORLD=alone, get_vendor=lambda: ["MPICH"])
        os.environ |= {"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}
        explain()
        """
    missing, unloadable, mismatched = run_script(tmp_path, script).splitlines()
    assert "pkport[mpi]" in missing
    assert "libmpi.so.12" in unloadable and "--no-binary mpi4py" in unloadable
    assert "started 4 ranks" in mismatched


def test_the_ranks_on_a_node_share_its_last_level_cache(monkeypatch):
    alone = processor.cached_bytes()
    monkeypatch.setenv("MPI_LOCALRANKID", "1")
    monkeypatch.setenv("MPI_LOCALNRANKS", "2")
    assert processor.cached_bytes.__wrapped__() == max(alone // 2, 16 * 2**20)
