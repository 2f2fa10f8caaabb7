"""Tuned schedules on disk: they last, and no file can break a launch."""

import json
import os

import pytest
from support import run_script

import pkport as pk
from pkport.runtime import stored_schedules

KERNEL = """
@pk.workunit
def scale(i, y, x):
    total = 0.0
    for k in range(3):
        if x[i] > k:
            total += x[i]
    y[i] = total

launch = pk.prepare(pk.parallel_for, 100, scale, y=pk.View([100]), x=pk.ones((100,)))
"""


@pk.workunit
def double(i, y):
    y[i] = 2 * i


def store(launch):
    schedule, key = next(launch.candidates()), launch.schedule_key()
    stored_schedules.record(key, stored_schedules.Entry(key, schedule, "double", "any", 2, 1, 2))
    return schedule, key.path


@pytest.fixture
def launch(parallel_space):
    return pk.prepare(pk.parallel_for, 100, double, y=pk.View([100]))


def rewrite(path, content):
    path.write_bytes(content)
    pk._core.forget_stored_schedules()


def edited(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


def test_another_process_finds_it_after_the_file_has_moved(tmp_path, parallel_space):
    saving = """
from pkport.runtime.stored_schedules import Entry, record
key, schedule = launch.schedule_key(), next(launch.candidates())
record(key, Entry(key, schedule, "scale", "any", 2, 1, 2))
print(schedule)
"""
    loading = """
import sys
launch()
assert "pkport.tuning" not in sys.modules and "tqdm" not in sys.modules
print(launch.schedule())
"""
    place = {"PKPORT_SPACE": parallel_space.name}
    saved = run_script(tmp_path, KERNEL + saving, PYTHONHASHSEED=1, **place)
    (moved := tmp_path / "elsewhere").mkdir()
    source = "# Lower down.\n\n" + KERNEL + loading
    assert run_script(moved, source, PYTHONHASHSEED=2, **place) == saved


def test_the_default_folder_is_the_users_data_folder(tmp_path):
    source = "print(pk.runtime.stored_schedules.folder())"
    printed = run_script(tmp_path, source, PKPORT_DATA_DIR=None, XDG_DATA_HOME=tmp_path)
    assert printed == f"{tmp_path}/pkport/schedules\n"


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:50], "it is damaged"),
        (lambda content: b"", "it is damaged"),
        (lambda content: b"\xff\x00\xfe" * 9, "it is damaged"),
        (lambda content: b"[" * 100_000, "it is damaged"),
        (lambda content: b"[]", "holds no JSON object"),
        (lambda content: b'{"version": 1}', '"kernel" is missing'),
        (edited(version=2), "version 2, and this pkport reads up to 1"),
        (edited(version="1"), '"version" must be a whole number, not "1"'),
        (edited(size_class=9), "do not match its file name"),
        (edited(schedule={"width": "wide"}), "width must be a whole number"),
        (edited(schedule={"colour": 1}), "a schedule has no 'colour'"),
        (edited(schedule={"order": [1, 0]}), "order=(1, 0)"),
    ],
)
def test_an_unusable_file_is_named_once_and_the_default_runs(launch, caplog, damage, reason):
    default, (_, path) = launch.schedule(), store(launch)
    rewrite(path, content := damage(path.read_bytes()))
    launch()
    assert launch.keywords["y"].data.tolist() == [*range(0, 200, 2)]
    assert launch.schedule() == default
    (message,) = caplog.messages
    assert str(path) in message and reason in message
    assert path.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_is_read(launch, encoding):
    schedule, path = store(launch)
    rewrite(path, path.read_text().replace("\n", "\r\n").encode(encoding))
    assert launch.schedule() == schedule


def test_a_damaged_file_is_replaced_and_a_newer_one_is_not(launch, caplog):
    schedule, path = store(launch)
    good = path.read_bytes()
    rewrite(path, b"{")
    store(launch)
    assert path.read_bytes() == good
    rewrite(path, newer := edited(version=2)(good))
    store(launch)
    assert path.read_bytes() == newer and "holds only in this process" in caplog.text
    assert launch.schedule() == schedule
    stored_schedules.record(launch.schedule_key(), None)
    assert path.read_bytes() == newer


def test_a_failed_write_keeps_the_old_file_and_the_new_result(launch, monkeypatch, caplog):
    _, path = store(launch)
    rewrite(path, old := edited(schedule={})(path.read_bytes()))

    def full(handle):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    schedule, _ = store(launch)
    assert os.listdir(path.parent) == [path.name] and path.read_bytes() == old
    assert launch.schedule() == schedule and "No space left" in caplog.text


def test_a_data_folder_that_is_a_file_breaks_nothing(launch, data_dir, caplog):
    data_dir.write_text("mine")
    launch()
    assert not caplog.messages
    schedule, path = store(launch)
    assert launch.schedule() == schedule and str(path) in caplog.text
    assert data_dir.read_text() == "mine"
