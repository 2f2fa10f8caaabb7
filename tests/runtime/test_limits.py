"""Limits on memory, threads and CPU time end in an exception or in fewer threads."""

import pytest
import sanitizers
import threadpoolctl
from support import run_script

import pkport as pk
from pkport import cgroups

needs_plain_memory = pytest.mark.skipif(
    sanitizers.ACTIVE or not pk.get_default_space().is_host,
    reason="AddressSanitizer and the GPU's driver cannot run under a limit on memory",
)

LIMITS = """
import resource

def leave_room(megabytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    limit = resource.RLIM_INFINITY if megabytes is None else used + megabytes * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

def fill_the_pool():
    leave_room(None)
    pk.empty(400 * 2**20, dtype=pk.uint8)
"""

THREADED = """
from pkport.parallel.replay import Replay

@pk.workunit
def count(i, x):
    x[i] += 1

x, square = np.zeros(10**6), pk.asarray(np.ones((400, 400)))
replay = Replay([pk.prepare(pk.parallel_for, len(x), count, x=x)])
calls = {
    "launch": lambda: pk.parallel_for(len(x), count, x=x),
    "replay": replay.run,
    "background": lambda: (replay.run(non_blocking=True), replay.wait()),
    "product": lambda: square @ square,
}
"""


def run(tmp_path, script, **environment):
    return run_script(tmp_path, LIMITS + script, PKPORT_SPACE="OpenMP", **environment).split()


@needs_plain_memory
@pytest.mark.parametrize("stack", ["8M", "65536"])
def test_a_launch_with_no_room_for_its_threads_raises_and_runs_on_fewer(tmp_path, stack):
    script = """
pk.set_num_threads(1)
for call in calls.values():
    call()
leave_room(100 if "STACK" == "8M" else 300)
for name, call in calls.items():
    pk.set_num_threads(32)
    try:
        call()
    except RuntimeError as error:
        assert "cannot start" in str(error), error
        print(name)
pk.set_num_threads(2)
calls["launch"](), calls["replay"]()
print(set(x.tolist()))
"""
    output = run(tmp_path, THREADED + script.replace("STACK", stack), OMP_STACKSIZE=stack)
    assert output == ["launch", "replay", "background", "product", "{5.0}"]


@needs_plain_memory
def test_threads_take_the_pools_memory(tmp_path):
    script = """
pk.set_num_threads(1)
calls["launch"]()
fill_the_pool()
leave_room(10)
pk.set_num_threads(8)
calls["launch"]()
leave_room(None)  # the threads may take what is left for their heaps
print(set(x.tolist()))
"""
    assert run(tmp_path, THREADED + script, OMP_STACKSIZE="8M") == ["{2.0}"]


@needs_plain_memory
def test_a_product_with_no_room_for_its_buffers_raises(tmp_path):
    from pkport.array.libraries import blas

    if not blas._library():
        pytest.skip("this NumPy has another BLAS")
    script = """
pk.set_num_threads(32)
calls["launch"]()
leave_room(20)
try:
    calls["product"]()
except MemoryError:
    leave_room(None)
    print(calls["product"]()[0, 0])
"""
    assert run(tmp_path, THREADED + script) == ["400.0"]


ALLOCATING = [
    "pk.ones(n)",
    "column @ column.T",
    "pk.stack([column, column]) @ column.T",
    "pk.sort(x)",
    "pk.argsort(x)",
    "pk.unique_values(x)",
    "pk.unique_inverse(x)",
    "pk.fft.rfft(x)",
    "pk.linalg.qr(pk.reshape(x, (-1, 2)))",
    "x.to_numpy()",
    "x.copy('F')",
    "np.cbrt(x, dtype=float)",
    "pk.asarray(swapped)",
    "x.__setitem__(..., swapped)",
    "pk.BinSort(x, pk.BinOp1D(x, 4, 0, 1)).create_permute_vector()",
    "pk.parallel_for(pk.TeamPolicy(1, 1).set_scratch_size(1, pk.PerTeam(8 * n)), use_scratch)",
]


@needs_plain_memory
def test_the_pool_gives_its_memory_back_before_any_function_fails(tmp_path):
    script = f"""
n = 5 * 10**6
x, column, swapped = pk.zeros(n), pk.ones((2200, 1)), np.zeros(n, ">f8")

@pk.workunit
def use_scratch(team):
    room = pk.ScratchView1D[float](team.team_scratch(1), n)
    room[0] = 1

for call in {ALLOCATING!r}:
    leave_room(None)
    eval(call)
    fill_the_pool()
    leave_room(10)
    try:
        eval(call)
    except MemoryError:
        print(call)
"""
    assert run(tmp_path, script, OMP_NUM_THREADS=2) == []


@needs_plain_memory
def test_under_a_limit_on_memory_the_pool_leaves_room_for_other_libraries(tmp_path):
    script = """
leave_room(500)
pk.empty(400 * 2**20, dtype=pk.uint8)
print(np.empty(400 * 2**20, np.uint8).size >> 20)
"""
    assert run(tmp_path, script) == ["400"]


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpoolctl_limits_the_threads_for_its_block(user_api):
    pk.set_num_threads(3)
    with threadpoolctl.threadpool_limits(1, user_api):
        assert pk.get_num_threads() == 1
    assert pk.get_num_threads() == 3


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/job", {"job/cpu.max": "5000 100000", "other/cpu.max": "200000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/outside",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("4:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": "3000", "cpu/cpu.cfs_period_us": "1000"}, 3),
        ("", {}, 16),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    assert cgroups.within_quota(16) == cores
