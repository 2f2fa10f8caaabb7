"""Tuned schedules on disk: they last, and no file can break a launch."""

import hashlib
import json
import os

import pytest
from support import run_script

import pkport as pk
from pkport.cli.main import main
from pkport.runtime import stored_schedules

pytestmark = pytest.mark.usefixtures("data_dir")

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
    stored_schedules.record(stored_schedules.Entry(key, schedule, 2, 1, 2))
    return schedule, key.path


def keep_the_default(launch):
    entry = stored_schedules.Entry(launch.schedule_key(), launch.schedule(), 2, 1, 1)
    stored_schedules.record(entry, is_default=True)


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
record(Entry(key, schedule, 2, 1, 2))
print(schedule)
"""
    loading = """
import sys
launch()
assert "pkport.tuning.search" not in sys.modules and "tqdm" not in sys.modules
print(launch.schedule())
"""
    place = {"PKPORT_SPACE": parallel_space.name}
    saved = run_script(tmp_path, KERNEL + saving, PYTHONHASHSEED=1, **place)
    (moved := tmp_path / "elsewhere").mkdir()
    source = "# Lower down.\n\n" + KERNEL + loading
    assert run_script(moved, source, PYTHONHASHSEED=2, **place) == saved


def test_the_default_folder_is_the_users_data_folder(tmp_path):
    source = "print(pk.runtime.stored_schedules.STORE.folder)"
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
        (lambda content: b'{"version": 2}', '"kernel" is missing'),
        (edited(version=3), "version 3, and this pkport reads up to 2"),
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
    rewrite(path, newer := edited(version=3)(good))
    store(launch)
    assert path.read_bytes() == newer and "holds only in this process" in caplog.text
    assert launch.schedule() == schedule
    keep_the_default(launch)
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


def store_version_1(launch, schedule, kernel="4162f231", **changes):
    """Writes a file as the first release did. Its `kernel` was a hash of printed IR."""
    key = launch.schedule_key()
    fields = {"version": 1, "workunit": "double", "space": key.space, "threads": 2}
    fields |= {"seconds": 1e-5, "default_seconds": 2e-5, "kernel": kernel}
    fields |= {"size_class": key.size_class, "device": key.device, "schedule": schedule.to_dict()}
    fields |= changes
    name = "{kernel}\n{size_class}\n{device}".format(**fields)
    path = key.path.with_stem(hashlib.sha256(name.encode()).hexdigest()[:16])
    path.parent.mkdir(parents=True, exist_ok=True)
    rewrite(path, json.dumps(fields, indent=2).encode())
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_file_of_version_1_is_used_and_nothing_is_written(launch, monkeypatch, caplog):
    schedule = next(launch.candidates())
    folder = store_version_1(launch, schedule).parent
    before, asked = (contents(folder), folder.stat().st_mtime_ns), []
    find = stored_schedules.find
    monkeypatch.setattr(stored_schedules, "find", lambda *a: asked.append(find(*a)) or asked[-1])
    launch()
    assert [executable.schedule() for executable in asked] == [schedule]
    assert launch.keywords["y"].data.tolist() == [*range(0, 200, 2)]
    assert (contents(folder), folder.stat().st_mtime_ns) == before and not caplog.messages


@pytest.mark.parametrize(
    "other", [{"workunit": "halve"}, {"space": "Serial"}, {"size_class": 9}, {"device": "cpu-0"}]
)
def test_a_file_of_version_1_serves_no_other_name_space_size_or_device(launch, other):
    default = launch.schedule()
    store_version_1(launch, next(launch.candidates()), **other)
    assert launch.schedule() == default


def test_of_old_files_with_one_name_the_legal_one_that_saved_most_is_used(launch, caplog):
    lesser, greater, *_ = launch.candidates()
    store_version_1(launch, lesser, "a", default_seconds=1.0)
    store_version_1(launch, greater, "b", default_seconds=2.0)
    store_version_1(launch, pk.Schedule(order=[1, 0]), "c", default_seconds=3.0)
    assert launch.schedule() == greater and not caplog.messages


def test_tuning_again_overrides_an_old_file_and_leaves_it_to_its_namesakes(launch):
    default, (new, old, *_) = launch.schedule(), launch.candidates()
    namesake = pk.prepare(pk.parallel_for, 100, double, y=pk.View([100], pk.int64))
    path = store_version_1(launch, old)
    content, namesakes_schedule = path.read_bytes(), namesake.schedule()
    store(launch)
    assert launch.schedule() == new
    keep_the_default(launch)
    assert launch.schedule() == default
    assert path.read_bytes() == content and namesake.schedule() == namesakes_schedule


def test_the_command_lists_and_drops_files_of_both_versions(launch, capsys):
    default = launch.schedule()
    paths = store_version_1(launch, next(launch.candidates())), store(launch)[1]
    main(["tuned", "list"])
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[2:]]
    assert sorted(rows) == sorted([path.stem, "double"] for path in paths)
    main(["tuned", "drop", "double"])
    assert not contents(paths[0].parent) and launch.schedule() == default


def test_a_damaged_file_of_version_1_is_named_and_hides_no_other(launch, caplog):
    schedule = next(launch.candidates())
    store_version_1(launch, schedule)
    damaged = store_version_1(launch, schedule, "b", seconds="soon")
    assert launch.schedule() == launch.schedule() == schedule
    (message,) = caplog.messages
    assert str(damaged) in message and '"seconds" must be a number' in message


@pytest.mark.parametrize("door", ["fuse", "Graph"])
def test_a_recorded_launch_uses_its_workunits_schedule(launch, monkeypatch, door):
    schedule, _ = store(launch)
    used, find = [], stored_schedules.find
    monkeypatch.setattr(stored_schedules, "find", lambda *a: used.append(find(*a)) or used[-1])
    if door == "fuse":
        pk.fuse(lambda y: pk.parallel_for(100, double, y=y))(launch.keywords["y"])
    else:
        with pk.Graph() as graph:
            launch()
        with graph.launch() as runtime:
            runtime.run()
    assert launch.keywords["y"].data.tolist() == [*range(0, 200, 2)]
    assert {executable and executable.schedule() for executable in used} == {schedule}
