import os
import sys

import numpy as np
import pytest
from support import run_script, start_script

import pkport as pk

SETTINGS = "print(pk.get_default_space().name, pk.get_num_threads())"


def test_a_policy_takes_the_default_space_of_the_time_it_is_made():
    pk.set_default_space(pk.Serial)
    policies = [pk.RangePolicy(0, 1), pk.RangePolicy(pk.Default, 0, 1), pk.MDRangePolicy([0], [1])]
    pk.set_default_space(pk.OpenMP)
    assert [policy.space for policy in policies] == [pk.Serial] * 3


def test_a_policys_own_space_wins_over_the_default():
    @pk.workunit
    def work(i, out):
        out[i] = 1

    def runs_in_python(policy):
        called = []
        sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
        try:
            pk.parallel_for(policy, work, out=np.zeros(1))
        finally:
            sys.setprofile(None)
        return "work" in called

    pk.set_default_space(pk.Debug)
    assert runs_in_python(1)
    assert not runs_in_python(pk.RangePolicy(pk.Serial, 0, 1))
    pk.set_default_space(pk.Serial)
    assert not runs_in_python(1)
    assert runs_in_python(pk.RangePolicy(pk.Debug, 0, 1))


def test_spaces_are_known_by_name_and_threads_is_openmp():
    assert pk.ExecutionSpace("OpenMP") is pk.ExecutionSpace(pk.OpenMP) is pk.OpenMP
    assert pk.RangePolicy(pk.Threads, 0, 1).space is pk.OpenMP


@pytest.mark.parametrize("choose", [pk.set_default_space, lambda s: pk.RangePolicy(s, 0, 1)])
def test_a_space_that_pkport_lacks_is_refused_by_name(choose):
    before = pk.get_default_space()
    with pytest.raises(RuntimeError, match="HIP"):
        choose(pk.HIP)
    with pytest.raises(ValueError, match=r"'Abacus'.*OpenMP"):
        choose("Abacus")
    assert pk.get_default_space() is before


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-1, ValueError), (10**9, ValueError), (2.0, TypeError)]
)
def test_a_bad_thread_count_is_refused(count, error):
    pk.set_num_threads(np.int32(2))
    with pytest.raises(error):
        pk.set_num_threads(count)
    assert pk.get_num_threads() == 2


def test_the_default_is_openmp_on_the_cores_that_the_process_may_use(tmp_path):
    cores = os.sched_getaffinity(0)
    unset = {"PKPORT_SPACE": None, "OMP_NUM_THREADS": None}
    assert run_script(tmp_path, SETTINGS, **unset) == f"OpenMP {len(cores)}\n"
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert run_script(tmp_path, SETTINGS, **unset) == "OpenMP 1\n"
    finally:
        os.sched_setaffinity(0, cores)


def test_binding_threads_to_cores_does_not_reduce_their_number(tmp_path):
    environment = {"PKPORT_SPACE": None, "OMP_NUM_THREADS": None, "OMP_PROC_BIND": "true"}
    cores = len(os.sched_getaffinity(0))
    assert run_script(tmp_path, SETTINGS, **environment) == f"OpenMP {cores}\n"


@pytest.mark.parametrize("threads", ["5", "5,2"])
def test_the_environment_chooses_the_space_and_threads(tmp_path, threads):
    output = run_script(tmp_path, SETTINGS, PKPORT_SPACE="Serial", OMP_NUM_THREADS=threads)
    assert output == "Serial 5\n"


@pytest.mark.parametrize("name", ["PKPORT_SPACE", "OMP_NUM_THREADS", "PKPORT_CACHE_MB"])
def test_a_bad_setting_is_named(tmp_path, name):
    _, errors = start_script(tmp_path, SETTINGS, **{name: "plenty"}).communicate(timeout=120)
    assert name in errors.splitlines()[-1]
    assert "plenty" in errors.splitlines()[-1]


def test_a_launch_starts_as_many_threads_as_were_asked_for(tmp_path):
    script = """
        import os

        @pk.workunit
        def add(i, acc):
            acc += math.sin(i)

        before = len(os.listdir("/proc/self/task"))
        for space, threads in (pk.Serial, 3), (pk.OpenMP, 1), (pk.OpenMP, 3), (pk.OpenMP, 5):
            pk.set_num_threads(threads)
            pk.parallel_reduce(pk.RangePolicy(space, 0, 1_000_000), add)
            print(1 + len(os.listdir("/proc/self/task")) - before)
        """
    assert run_script(tmp_path, script, PKPORT_SPACE="OpenMP").split() == ["1", "1", "3", "5"]


def test_importing_leaves_the_root_logger_alone(tmp_path):
    script = "import logging; print(logging.root.handlers, logging.root.level == logging.WARNING)"
    assert run_script(tmp_path, script) == "[] True\n"
