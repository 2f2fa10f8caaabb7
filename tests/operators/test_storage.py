import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, run_script

import pkport as pk
from pkport.operators import registry

SAMPLE = Path(__file__).with_name("version_1.json")
DOUBLE = "double[N] = 2 * x[N]", ["x=float32[N:4096]"]
TRIPLE = "double[N] = 3 * x[N]", DOUBLE[1]
X = np.arange(5, dtype="f")


@pytest.fixture
def file(data_dir):
    return data_dir / "operators" / "double.json"


def edit(file, change):
    fields = json.loads(file.read_text())
    change(fields)
    file.write_text(json.dumps(fields))


def test_a_later_process_loads_it_lazily_and_after_clearing_the_cache(tmp_path, data_dir):
    pk.export(*DOUBLE)
    source = """
        import sys
        print("lark" in sys.modules, "pkport.operators.calls" in sys.modules, list(pk.ops))
        pk.ops.double(np.ones(2, "f"))
        from pkport.cli.main import main
        main(["cache", "clear"])
        print(pk.ops.double(np.ones(2, "f")))
    """
    data_dir.chmod(0o700)
    first, cleared, last = run_script(tmp_path, source, PKPORT_CACHE_DIR=data_dir).splitlines()
    assert (first, last) == ("False False ['double']", "[2. 2.]")
    assert cleared.startswith("Removed 1 kernel")


def test_a_file_of_version_1_opens(file):
    file.parent.mkdir(parents=True)
    shutil.copy(SAMPLE, file.with_name("row_mean.json"))
    total, mean = pk.ops.row_mean(np.float32([[1, 2], [3, 5]]))
    assert (total.tolist(), mean.tolist()) == ([3, 8], [1.5, 4])
    (tuned,) = pk.ops.row_mean.record.schedules.values()
    assert tuned == (pk.Schedule(tile=[1024], width=8), 5)


def test_a_schedule_of_version_1_is_used_and_survives_the_first_write(file, put, parallel_space):
    device = pk.export(*DOUBLE).launches(put(X))[0].schedule_key().device
    field, value = ("items", 2) if not parallel_space.is_host else ("unroll", 3)
    here = {"result": "double", "space": parallel_space.name, "trials": 5, "kernel": "cf5a774a"}
    here |= {"device": device, "schedule": {field: value}}
    elsewhere = here | {"device": "another"}
    schedules = [elsewhere, here, elsewhere | {"kernel": "0b", "trials": 6}]
    edit(file, lambda fields: fields.update(version=1, schedules=schedules))
    written = file.read_bytes()
    operator = pk.export(*DOUBLE, config="tune:5")
    assert getattr(operator.launches(put(X))[0].schedule(), field) == value
    assert file.read_bytes() == written

    registry.retune("double", 1)
    fields = json.loads(file.read_text())
    kept = [(x["position"], x["trials"], x["schedule"]) for x in fields["schedules"][::2]]
    assert fields["version"] == 2 and kept == [(0, 5, {field: value}), (1, 6, {field: value})]


def test_a_schedule_serves_only_the_layout_that_it_was_tuned_for(file):
    pk.set_default_space(pk.OpenMP)
    pk.export(*DOUBLE, config="tune:1")
    edit(file, lambda fields: fields["schedules"][0].update(schedule={"unroll": 3}))
    assert [pk.ops.double.launches(x)[0].schedule().unroll for x in (X, X[::2])] == [3, 1]


def test_a_different_operator_takes_a_name_only_when_told_to(file):
    first = pk.export(*DOUBLE)
    written = file.read_bytes()
    assert pk.export("double[N]=2*x[N]\n", ["x = float32[N: 4096]"]) is first
    for other in TRIPLE, (DOUBLE[0], ["x=float64[N:4096]"]):
        with pytest.raises(pk.OperatorError, match=r"(?s)already exported.*replace=True"):
            pk.export(*other)
    assert file.read_bytes() == written
    pk.export(*TRIPLE, replace=True)
    assert_same([first(X), pk.ops.double(X)], [2 * X, 3 * X])


def test_of_several_at_once_exactly_one_gets_the_name():
    def attempt(k):
        try:
            return pk.export(f"y[] = {k}").record.ir
        except pk.OperatorError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert [*filter(None, pool.map(attempt, range(8)))] == [pk.ops.y.record.ir]


def test_a_failed_write_leaves_the_old_operator(file, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    pk.export(*DOUBLE)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        pk.export(*TRIPLE, replace=True)
    assert list(file.parent.iterdir()) == [file]
    assert_same(pk.ops.double(X), 2 * X)


def test_listing_and_removing():
    pk.export(*DOUBLE), pk.export(*TRIPLE, name="triple")
    assert list(pk.ops) == dir(pk.ops) == ["double", "triple"]
    del pk.ops.double
    assert "double" not in pk.ops and not hasattr(pk.ops, "double")
    with pytest.raises(AttributeError, match="Did you mean 'triple'"):
        pk.ops.tripel
    with pytest.raises(KeyError, match="no operator"):
        del pk.ops["../operators/triple"]
    assert repr(pk.ops) == "<pkport.ops: triple>"


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda text: text[:40], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[]", '"version" is missing'),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3 of the format"),
        (lambda text: text.replace('"outputs": []', '"outputs": [1]'), "only strings"),
        (lambda text: text.replace('"schedules": []', '"schedules": [3]'), '"result" is missing'),
        (lambda text: text.replace("2 * x", "2 * * x"), "column 17"),
    ],
)
def test_a_damaged_file_is_named_and_kept_and_harms_no_other(file, damage, problem):
    pk.export(*DOUBLE), pk.export(*TRIPLE, name="triple")
    file.write_text(text := damage(file.read_text()))
    for attempt in lambda: pk.ops.double, lambda: pk.export(*DOUBLE):
        with pytest.raises(pk.OperatorError, match=problem) as caught:
            attempt()
        assert str(file) in str(caught.value)
    assert file.read_text() == text
    assert_same(pk.ops.triple(X), 3 * X)
    assert_same(pk.export(*DOUBLE, replace=True)(X), 2 * X)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_opens(file, encoding):
    pk.export(*DOUBLE)
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert_same(pk.ops.double(X), 2 * X)


def test_a_tuned_schedule_is_kept_in_the_file_and_serves_every_size(file, put, run, caplog):
    pk.export(*DOUBLE, config="tune:1")
    assert [each.name for each in file.parent.parent.iterdir()] == ["operators"]
    field, value = ("items", 2) if not pk.get_default_space().is_host else ("unroll", 3)
    edit(file, lambda fields: fields["schedules"][0].update(schedule={field: value}))
    written = file.read_bytes()
    for config in None, "tune:1":
        operator = pk.export(*DOUBLE, config=config)
    assert file.read_bytes() == written
    assert getattr(operator.launches(put(X))[0].schedule(), field) == value
    assert_same(run(operator, X), 2 * X)
    with pk.profile() as profile:
        assert_same(run(operator, np.ones(9000, "f")), np.full(9000, 2, "f"))
    assert profile.compiles == 0

    edit(file, lambda fields: fields["schedules"][0].update(schedule={"order": [1, 0]}))
    assert_same(run(pk.ops.double, X), 2 * X)
    assert "--retune double" in caplog.text


def test_retuning_covers_each_kernel_and_keeps_other_devices_schedules(file, parallel_space):
    file.parent.mkdir(parents=True)
    shutil.copy(SAMPLE, file)
    edit(file, lambda fields: fields.update(inputs=["x=float32[N:256, K:8]"]))
    schedules = registry.retune("double", 1).record.schedules
    assert [(key.result, tuned.trials) for key, tuned in schedules.items()] == [
        ("mean", 5),
        ("total", 1),
        ("mean", 1),
    ]
    assert [*schedules][-1].space == parallel_space.name


def test_a_fault_in_tuning_stores_nothing(data_dir):
    with pytest.raises(IndexError, match="out of bounds") as caught:
        pk.export("y[N] = x[N + 1]", DOUBLE[1], "tune:1")
    assert "Nothing was stored" in caught.value.__notes__[-1] and not data_dir.exists()
