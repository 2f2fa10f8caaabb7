"""The disk cache and the compiler, as seen by separate processes."""

import os
import platform
import shutil
import signal

import pytest
from support import finish, run_script, start_script

from pkport.config import settings
from pkport.runtime.cache import _trim

SUM = """
@pk.workunit
def add(i, acc, x):
    acc += 3 * x[i]

with pk.profile() as profile:
    assert pk.parallel_reduce(100, add, x=np.arange(100)) == 14850
print(profile.compiles)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The cache folder of the scripts that a test starts. It does not exist yet."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("PKPORT_SPACE", "OpenMP")
    monkeypatch.setenv("PKPORT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(tmp_path, cache):
    return lambda script=SUM, **environment: int(run_script(tmp_path, script, **environment))


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def shell_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return path


def test_a_second_process_runs_no_compiler(tmp_path, compiles):
    log, real = tmp_path / "runs", shutil.which("g++") or shutil.which("clang++")
    logging_compiler = shell_script(tmp_path / "cxx", f'echo >> "{log}"; exec "{real}" "$@"')
    assert compiles(PKPORT_CXX=logging_compiler) == 1
    log.unlink()
    assert compiles("\n\n" + SUM, PKPORT_CXX=logging_compiler) == 0
    assert not log.exists()


def test_an_edited_kernel_or_another_compiler_gets_its_own_entry(tmp_path, compiles):
    real = shutil.which("g++") or shutil.which("clang++")
    assert compiles() == 1
    assert compiles(SUM.replace("3 *", "2 *").replace("14850", "9900")) == 1
    assert compiles(PKPORT_CXX=shell_script(tmp_path / "cxx", f'exec "{real}" "$@"')) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="PKPORT_CPU names x86 levels")
def test_cpu_types_that_share_a_cache_keep_their_own_entries(compiles):
    kinds = ["native", "x86-64-v2"] * 2
    assert [compiles(PKPORT_CPU=kind) for kind in kinds] == [1, 1, 0, 0]


def test_the_default_folder_is_the_users_own_and_private(tmp_path, compiles):
    compiles(PKPORT_CACHE_DIR=None, XDG_CACHE_HOME=tmp_path / "home")
    folder = tmp_path / "home" / "pkport"
    assert len(files(folder)) == 1
    assert not folder.stat().st_mode & 0o077


def test_many_processes_share_one_cold_cache(tmp_path, cache, compiles):
    processes = [start_script(tmp_path, SUM) for _ in range(5)]
    assert sum(int(finish(process)) for process in processes) >= 1
    assert len(files(cache)) == 1
    assert compiles() == 0


def test_a_damaged_entry_is_rebuilt(cache, compiles):
    compiles()
    (entry,) = files(cache)
    good = entry.read_bytes()
    for damaged in b"", good[: len(good) // 2], good[:4096] + b"\xff" * 64 + good[4160:]:
        entry.write_bytes(damaged)
        assert compiles() == 1
    assert compiles() == 0


def test_a_process_killed_while_it_writes_leaves_no_entry(tmp_path, cache, compiles):
    die_before_renaming = """
import os
import signal

def die(temporary, _):
    os.truncate(temporary, 1000)
    os.kill(os.getpid(), signal.SIGKILL)

os.replace = die
"""
    process = start_script(tmp_path, die_before_renaming + SUM, PYTHONDONTWRITEBYTECODE=1)
    process.communicate(timeout=120)
    assert process.returncode == -signal.SIGKILL
    assert [compiles(), compiles()] == [1, 0]


def test_the_cache_may_be_damaged_or_deleted_under_a_running_process(tmp_path, cache):
    afterwards = f"""
import pathlib
import shutil

for entry in pathlib.Path({str(cache)!r}).rglob("*.kernel"):
    entry.write_bytes(b"")
shutil.rmtree({str(cache)!r})
print(pk.parallel_reduce(2, add, x=np.arange(2)), pk.parallel_reduce(2, add, x=np.ones(2)))
"""
    assert run_script(tmp_path, SUM + afterwards).split() == ["1", "3", "6.0"]


NO_ROOM = """
import resource

resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""


def test_with_every_disk_full_cached_kernels_run_and_new_ones_say_why_not(tmp_path, cache):
    assert run_script(tmp_path, SUM) == "1\n"
    before = files(cache)
    afterwards = """
try:
    pk.parallel_reduce(2, add, x=np.ones(2, np.float32))
except pk.CompilerError as error:
    print(error)
"""
    output = run_script(tmp_path, NO_ROOM + SUM + afterwards, PYTHONDONTWRITEBYTECODE=1)
    assert output.startswith("0\npkport has no room for a kernel in")
    assert files(cache) == before


def test_with_the_cache_full_new_kernels_compile_in_the_temporary_folder(tmp_path, cache):
    full = f"""
import os

def refusing(function):
    def call(path, *arguments, **keywords):
        if str(path).startswith({str(cache)!r} + "/"):
            raise OSError(28, "No space left on device")
        return function(path, *arguments, **keywords)

    return call

os.mkdir, os.open = refusing(os.mkdir), refusing(os.open)
"""
    assert run_script(tmp_path, full + SUM) == "1\n"
    assert not files(cache) and not os.listdir(tmp_path / "temporary")


def test_a_folder_that_cannot_be_made_gives_way_to_a_temporary_one(tmp_path, cache):
    cache.write_text("a file, below which not even root can make a folder")
    process = start_script(tmp_path, SUM, PKPORT_CACHE_DIR=cache / "below")
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, output) == (0, "1\n")
    assert "temporary kernel cache" in errors
    assert not os.listdir(tmp_path / "temporary")


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_is_neither_read_nor_written(cache, compiles, mode):
    compiles()
    cache.chmod(mode)
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    assert compiles() == 1
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == before


def test_the_cap_drops_old_entries_and_nothing_else(tmp_path, cache):
    script = """
        import hashlib

        from pkport.runtime import cache

        keys = [hashlib.sha256(bytes([k])).hexdigest() for k in range(250)]
        for key in keys:
            cache.write(key, bytes(15_000))
        print(cache.read(keys[0]) is None, cache.read(keys[-1]) == bytes(15_000))
        """
    cache.mkdir(mode=0o700)
    (cache / "notes.txt").write_text("mine")
    assert run_script(tmp_path, script, PKPORT_CACHE_MB=1) == "True True\n"
    assert sum(path.stat().st_size for path in files(cache)) <= 2**20
    assert (cache / "notes.txt").exists()


def compiler_error(tmp_path, **environment):
    _, errors = start_script(tmp_path, SUM, **environment).communicate(timeout=120)
    return errors.partition("CompilerError: ")[2]


def test_the_debug_space_needs_no_compiler(tmp_path, cache):
    assert run_script(tmp_path, SUM, PKPORT_CXX="absent++", PKPORT_SPACE="Debug") == "0\n"


def test_a_failing_compiler_is_quoted_and_nothing_is_cached(tmp_path, cache):
    broken = shell_script(tmp_path / "cxx", "echo licence expired >&2; exit 1")
    assert "licence expired" in compiler_error(tmp_path, PKPORT_CXX=broken)
    assert not files(cache)


@pytest.mark.filterwarnings("error")
def test_trimming_goes_on_past_an_entry_that_another_process_dropped(tmp_path):
    dropped, oversized = tmp_path / f"{0:064}.kernel", tmp_path / f"{1:064}.kernel"
    dropped.symlink_to(tmp_path / "gone")  # it is listed, and then not found
    with oversized.open("wb") as file:
        file.truncate(settings.cache_bytes + 1)
    _trim(tmp_path)
    assert not oversized.exists()
