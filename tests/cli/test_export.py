import numpy as np
import pytest

import pkport as pk

ADD = "export", "--ir", "add[N] = a[N] + b[N]", "-i", "a=float32[N:4096]", "-i", "b=float32[N]"


def test_export_retune_list_and_remove(command, data_dir):
    assert "add(a: float32[N], b: float32[N]) -> float32[N]" in command(*ADD)
    assert pk.ops.add(*np.ones((2, 1), "f")) == 2
    assert "in 1 trial" in command("export", "--retune", "add", "-c", "tune:1")
    assert command("export", "--retune", "add", "--json")["schedules"][0]["trials"] == 1
    (data_dir / "operators" / "broken.json").write_text("{")
    add, broken = command("export", "--list", "--json")["operators"]
    assert (add["ir"], add["problem"]) == (ADD[2], None) and broken["file"] in broken["problem"]
    assert "broken is unusable" in command("export", "--list")
    assert command("export", "--remove", "broken") == "Removed broken\n"
    assert list(pk.ops) == ["add"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--ir", "y[N] = q[N]"], "column 8"),
        (["--ir", "add[] = 1"], "--replace"),
        (["--ir", "y[] = 1", "-c", "fast"], "'tune:N'"),
        (["--retune", "sub"], "no operator 'sub'"),
        (["--retune", "add", "-c", "tune:0"], "at least one trial"),
        (["--remove", "sub"], "no operator 'sub'"),
        (["--remove", "add", "--name", "other"], "--name does not go with --remove"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(command, arguments, problem):
    command(*ADD)
    assert problem in command("export", *arguments, status=1)
    assert list(pk.ops) == ["add"] and pk.ops.add.record.ir == ADD[2]


def test_name_outputs_and_replace(command):
    command(*ADD)
    options = "--name", "add", "-o", "p", "-o", "q", "--replace"
    command("export", "--ir", "p[] = 1; q[] = p[] + 1", *options)
    assert [int(each) for each in pk.ops.add()] == [1, 2]
