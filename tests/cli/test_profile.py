import codecs
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from mpi_probe import ENVIRONMENT, obstacle
from trace_format import events, slices

import pkport as pk

PROFILE = "-m", "pkport", "profile"
OPENING = """\
import os
import sys

import pkport as pk


@pk.workunit
def bump(i, x):
    x[i] += 1


x = pk.View([100])
pk.parallel_for("first", 100, bump, x=x)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(body="", name="app.py", before=""):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(before + OPENING + textwrap.dedent(body), encoding="utf-8")
        return path

    return write


def python(*arguments, launcher=(), **options):
    command = [*launcher, sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def calls(output):
    report = json.loads(output.splitlines()[-1])
    return {row["label"]: row["calls"] for row in report["labels"]}


def kernels(path):
    return [each["path"] for each in slices(path) if each["cat"] == "kernel"]


def test_a_script_sees_what_it_sees_under_python(script, tmp_path):
    path = script(
        """
        import neighbour, __main__
        print(sys.argv, sys.path, __name__, __file__, __spec__, __main__.bump is bump, "é")
        print(input(), pk.get_num_threads(), os.sched_getaffinity(0), sorted(os.environ))
        print(pk._core.usable_cores())
        os.chdir("my app")
        sys.stdout = None
        """,
        name="my app/profile.py",
        before="import os; os.environ['OMP_NUM_THREADS'] = '3'\n",
    )
    (path.parent / "neighbour.py").touch()
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    line = "my app/profile.py", "--", "--json", "-m", "two words", "--help"
    options = {"input": "typed\n", "env": os.environ | {"OMP_PROC_BIND": "true"}}
    plain, profiled = python(*line, **options), python(*PROFILE, *line, **options)
    assert plain.returncode == profiled.returncode == 0, profiled.stderr
    assert profiled.stdout.startswith(plain.stdout) and "typed 3" in plain.stdout
    rows = [each.split() for each in profiled.stdout.removeprefix(plain.stdout).splitlines()]
    assert ["first", "1"] in [row[:2] for row in rows]
    assert rows[-1] == ["trace:", str(tmp_path / "profile.trace.json")]
    assert kernels(tmp_path / "profile.trace.json") == [("first",)]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(7)", 7),
        ("pk.parallel_for(101, bump, x=x)", 1),
        ("os.kill(os.getpid(), 2); import time; time.sleep(60)", -signal.SIGINT),
    ],
)
def test_it_ends_as_under_python_and_still_reports(script, tmp_path, ending, status):
    # A background job ignores SIGINT.
    listening = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script(f"{listening}with pk.region('last'):\n    {ending}\n")
    profiled = python(*PROFILE, "--json", "app.py")
    assert profiled.returncode == status
    if status == 1:
        assert "IndexError" in profiled.stderr
        # On a GPU, a profiled launch waits, and so it raises earlier.
        assert profiled.stderr == python("app.py").stderr or not pk.get_default_space().is_host
    assert calls(profiled.stdout)["first"] == 1
    assert ("last",) in [each["path"] for each in slices(tmp_path / "app.trace.json")]


def test_threads_and_exit_handlers_count_and_children_do_not(script, tmp_path):
    script("""
        import atexit, subprocess, threading

        def late():
            threading.main_thread().join()
            pk.parallel_for("thread", 1, bump, x=x)

        if not os.fork():
            pk.parallel_for("child", pk.RangePolicy(pk.Serial, 0, 1), lambda i: None)
            sys.exit()
        os.wait()
        subprocess.run([sys.executable, "-c", "import pkport"], check=True)
        atexit.register(pk.parallel_for, "exit", 1, bump, x=x)
        threading.Thread(target=late, name="helper").start()
    """)
    profiled = python(*PROFILE, "--json", "-m", "app")
    assert len(profiled.stdout.strip().splitlines()) == 1, profiled.stderr
    assert calls(profiled.stdout) == {"first": 1, "thread": 1, "exit": 1}
    assert kernels(trace := tmp_path / "app.trace.json") == [("first",), ("thread",), ("exit",)]
    assert {"name": "helper"} in [each["args"] for each in events(trace)]


LOOP = "with pk.region('loop'):\n    for _ in range(5000): pk.parallel_for(1, bump, x=x)\n"


def test_a_full_trace_keeps_its_start_and_the_table_keeps_counting(script, tmp_path):
    script(LOOP)
    profiled = python(*PROFILE, "--json", "--events", "50", "--trace", "t.json", "app.py")
    found = kernels(tmp_path / "t.json")
    assert len(slices(tmp_path / "t.json")) == 51 and found[-1] == ("loop", "bump")
    assert calls(profiled.stdout)["bump"] == 5000
    assert json.loads(profiled.stdout)["events_left_out"] == 5001 - len(found)


def test_a_killed_script_leaves_a_whole_trace(script, tmp_path):
    script(LOOP + "os.kill(os.getpid(), 9)")
    assert python(*PROFILE, "app.py").returncode == -signal.SIGKILL
    assert len(kernels(tmp_path / "app.trace.json")) > 3000


def test_a_full_disk_cuts_the_trace_short_and_not_the_script(script, tmp_path):
    script("import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (400_000, -1))\n" + LOOP)
    profiled = python(*PROFILE, "app.py")
    assert profiled.returncode == 0 and "the trace is cut short" in profiled.stdout
    assert "launches: 5001" in profiled.stdout
    assert 0 < len(kernels(tmp_path / "app.trace.json")) < 5000


def test_each_rank_has_its_own_report_and_trace(script, tmp_path):
    if reason := obstacle():
        pytest.skip(reason)
    script("""
        from mpi4py import MPI
        pk.parallel_for(f"of {MPI.COMM_WORLD.rank}", 1, bump, x=x)
    """)
    profiled = python(
        *PROFILE, "app.py", launcher=("mpiexec", "-n", "2"), env=os.environ | ENVIRONMENT
    )
    assert profiled.returncode == 0, profiled.stderr
    for rank in 0, 1:
        assert f"pkport profile of rank {rank}" in profiled.stdout
        assert kernels(tmp_path / f"app.trace.rank{rank}.json") == [("first",), (f"of {rank}",)]


@pytest.mark.parametrize(
    ("trace", "complaint"),
    [
        ("app.py", "is the script itself"),
        ("link.json", "is the script itself"),
        ("data.json", "is not a trace of pkport's"),
        ("missing/t.json", "there is no folder"),
        (".", "is a folder"),
    ],
)
def test_only_a_trace_is_ever_overwritten(script, command, tmp_path, monkeypatch, trace, complaint):
    monkeypatch.delattr(os, "execve")  # a mistake here must not replace the test's own process
    (tmp_path / "link.json").symlink_to(script())
    (tmp_path / "data.json").write_text('{"traceEvents": []}')
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert complaint in command("profile", "--trace", trace, "app.py", status=1)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.*")}


def test_a_missing_script_is_named(command):
    assert "no script" in command("profile", "nowhere.py", status=1)
    assert "name the script" in command("profile", status=2)
