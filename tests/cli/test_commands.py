"""`info`, `cache` and `tuned`."""

import json
import os
import subprocess
import sys
from importlib import metadata

import pytest
from support import run_script

import pkport as pk
from pkport.cli.main import main
from pkport.runtime import stored_schedules


def store(workunit, size_class=5):
    key = stored_schedules.Key(workunit.encode().hex(), size_class, "a device", workunit, "OpenMP")
    entry = stored_schedules.Entry(key, pk.Schedule(width=4), 2, 1e-6, 3e-6)
    stored_schedules.record(entry)
    return key.path


def in_new_process(folder, *arguments, **environment):
    printed = subprocess.check_output(
        [sys.executable, "-m", "pkport", *arguments, "--json"],
        cwd=folder,
        env=os.environ | environment,
    )
    return json.loads(printed)


def test_the_installed_script_is_the_command():
    (script,) = metadata.entry_points(group="console_scripts", name="pkport")
    assert script.load() is main


def test_info_lists_spaces_devices_compiler_and_folders(command, data_dir):
    store("add")
    fields, text = command("info", "--json"), command("info")
    assert fields["spaces"]["OpenMP"] == {"available": True, "problem": None}
    devices = ["cpu"]
    for space in pk.Cuda, pk.OpenCL:
        assert fields["spaces"][space.name]["available"] == bool(pk.device_count(space))
        devices += [f"{space.kind}:{k}" for k in range(pk.device_count(space))]
    assert [device["device"] for device in fields["devices"]] == devices
    assert fields["tuned"] == {"folder": str(data_dir / "schedules"), "schedules": 1}
    shown = fields["compilers"]["C++"]["version"], os.environ["PKPORT_CACHE_DIR"], *devices
    assert all(each in text for each in shown)


def test_info_narrows_to_a_space(command):
    fields = command("info", "--space", "Serial", "--json")
    assert (list(fields["spaces"]), list(fields["compilers"])) == (["Serial"], ["C++"])
    assert [device["threads"] for device in fields["devices"]] == [1]


@pytest.mark.two_gpus
def test_info_narrows_to_a_device(command):
    (device,) = command("info", "--device", "1", "--json")["devices"]
    assert device["device"] == f"{pk.get_default_space().kind}:1"
    assert pk.get_default_space() is pk.OpenCL or device["peak_gb_per_s"] > 0


def test_info_says_when_there_is_no_compiler(tmp_path):
    fields = in_new_process(tmp_path, "info", "--space", "OpenMP", PKPORT_CXX="no-such-compiler")
    assert not fields["spaces"]["OpenMP"]["available"]
    assert "cannot find 'no-such-compiler'" in fields["spaces"]["OpenMP"]["problem"]


def test_cache_clear_removes_kernels_and_nothing_else(tmp_path, data_dir):
    shared = {"PKPORT_CACHE_DIR": str(data_dir)}
    data_dir.mkdir(mode=0o700)
    run_script(tmp_path, "pk.ones((10**6,))", **shared)
    (kernel,) = data_dir.glob("kernels-*/*")
    (notes := kernel.with_name("notes.txt")).write_text("mine")
    tuned, size = store("add"), kernel.stat().st_size
    fields = in_new_process(tmp_path, "cache", "clear", **shared)
    assert fields == {"folder": str(data_dir), "kernels": 1, "bytes": size}
    assert {path for path in data_dir.rglob("*") if path.is_file()} == {notes, tuned}


def test_tuned_list_shows_entries_and_names_unusable_files(command):
    assert command("tuned", "list").startswith("0 schedules in ")
    good, bad = store("../größe"), store("other")
    bad.write_text("{")
    text = command("tuned", "list")
    row = next(line for line in text.splitlines() if line.startswith(good.stem))
    assert row.split()[1:] == "../größe OpenMP a device 1,024 3.00 1.00 Schedule(width=4)".split()
    assert f"{bad} is unusable: it is damaged" in text
    found = {each["id"]: each for each in command("tuned", "list", "--json")["schedules"]}
    assert found[good.stem]["schedule"] == {"width": 4} and found[bad.stem]["problem"]


def test_tuned_drop_takes_workunits_ids_or_all(command):
    first, second, other, damaged = store("add"), store("add", 6), store("mul"), store("div")
    damaged.write_text("")
    assert "'sub', so none was dropped" in command("tuned", "drop", "add", "sub", status=1)
    assert "--all" in command("tuned", "drop", status=2)
    assert set(command("tuned", "drop", "add", "--json")["dropped"]) == {first.stem, second.stem}
    assert command("tuned", "drop", damaged.stem) == "Dropped 1 schedule\n"
    assert stored_schedules.ids() == [other.stem]
    command("tuned", "drop", "--all")
    assert not stored_schedules.ids()


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "pkport", "info"]
    with open(writing) as pipe:
        finished = subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE)
    assert (finished.returncode, finished.stderr) == (0, b"")


def test_text_that_the_locale_lacks_is_escaped(tmp_path):
    store("größe")
    source = "from pkport.cli.main import main; main(['tuned', 'list'])"
    assert r"gr\xf6\xdfe" in run_script(tmp_path, source, PYTHONIOENCODING="ascii")
